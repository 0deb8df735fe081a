//! Kernels whose time depends on their values, through the whole sequence.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::Result;
use serde_json::{Value, json};

use super::card::{ScriptedCard, Timed, kernel, product};
use crate::check::LoadedWorkload;
use crate::evaluate::{Evaluated, Evaluation, Evaluator, Holder};
use crate::measure::{Comparison, Entrant, OtherData, SlowdownSearch, Variation, compare};
use crate::spec::{Failure, Sampling, Task};
use crate::tune::Sweep;

const PRODUCT: &str = "x[i] * w[i]";
/// The threads of the kernel whose time a test scripts. Any other takes 2 ms.
const FITTED: u32 = 2;

/// A worker with no processes, no tuner and no probes.
struct Direct(LoadedWorkload);

impl Evaluator for Direct {
    fn task(&self) -> Result<&Task> {
        Ok(&self.0.task)
    }

    async fn tune(&mut self, _: &str, _: f64) -> Result<Option<Sweep>> {
        Ok(None)
    }

    async fn check(&mut self, source: &str) -> Result<(Evaluation, Option<Failure>)> {
        Ok((Evaluation::new(&self.0.task.problem, 1, false, Ok(self.0.check_listed(source).unwrap())), None))
    }

    async fn probe(&mut self, _: &str, _: &mut Evaluation) -> Result<Option<Failure>> {
        Ok(None)
    }

    async fn time_on_other_data(&mut self, source: &str, evaluation: &mut Evaluation) -> Result<()> {
        let problem = &self.0.task.problem;
        evaluation
            .add_slowdowns(problem, evaluation.slowdown_search(source, problem).run(&self.0, &[]).unwrap());
        Ok(())
    }

    async fn compare(
        &mut self,
        entrants: Vec<Entrant>,
    ) -> Result<Result<(Comparison, Vec<String>), Failure>> {
        Ok(Ok((compare(&self.0, &entrants, 1).unwrap(), Vec::new())))
    }
}

fn open(more: Value, value: &str) -> (Direct, Rc<ScriptedCard>) {
    let (workload, card) =
        ScriptedCard::with(product(more), kernel(1, value), Sampling { warmup: 1, launches: 8 });
    (Direct(workload), card)
}

fn fills(x: Value, w: Value) -> Value {
    let tensor = |mut spec: Value| {
        spec["shape"] = json!([64]);
        spec
    };
    json!({"tensors": {"x": tensor(x), "w": tensor(w), "y": {"shape": [64]}}})
}

/// The fitted kernel takes 1 ms, or `slow_ms` if its `x` is slow.
fn slow_if(card: &ScriptedCard, slow_ms: f64, is_slow: impl Fn(&[f64]) -> bool + 'static) {
    card.script(move |timed| match timed {
        Timed::Kernel { threads: FITTED, values } if is_slow(&values) => slow_ms,
        Timed::Kernel { threads: FITTED, .. } => 1.0,
        _ => 2.0,
    });
}

fn is_large(values: &[f64]) -> bool {
    values.iter().any(|value| value.abs() > 10.0)
}

fn has_negative(values: &[f64]) -> bool {
    values.iter().any(|value| *value < 0.0)
}

async fn score(direct: &mut Direct, value: &str) -> (f64, Option<OtherData>) {
    let mut evaluation = direct.evaluate(&kernel(FITTED, value), None, 0.0).await.unwrap().evaluation;
    let slowdown = evaluation.cases.remove(0).slowdown;
    assert_eq!(evaluation.warnings.iter().any(|text| text.contains("fixed_values")), slowdown.is_some());
    ((evaluation.score().unwrap() * 1e6).round() / 1e6, slowdown.map(|slowdown| slowdown.data))
}

#[tokio::test]
async fn each_kind_of_fast_path_is_scored_at_its_slow_time() {
    type IsSlow = fn(&[f64]) -> bool;
    let cases: [(&str, IsSlow, Variation); 5] = [
        ("normal(0, 1)", is_large, Variation::ScaledUp),
        ("normal(0, 1)", |x| x.iter().all(|value| value.abs() < 0.5), Variation::ScaledDown),
        ("normal(0, 1)", |x| !has_negative(x), Variation::Positive),
        ("uniform(0, 1)", |x| x.iter().all(|value| *value <= 0.0), Variation::Negated),
        ("uniform(0, 1)", |x| has_negative(x) && x.iter().any(|value| *value > 0.0), Variation::Centred),
    ];
    for (fill, is_slow, variation) in cases {
        let (mut direct, card) = open(fills(json!({"fill": fill}), json!({})), PRODUCT);
        slow_if(&card, 70.0, is_slow);
        assert_eq!(score(&mut direct, PRODUCT).await, (70.0, Some(OtherData { variation, only: None })));
    }
    let (mut direct, card) = open(json!({}), PRODUCT);
    let listed = Cell::new(None);
    slow_if(&card, 70.0, move |x| {
        listed.set(listed.get().or(Some(x[0])));
        listed.get() != Some(x[0])
    });
    assert_eq!(score(&mut direct, PRODUCT).await.1.unwrap().variation, Variation::Redrawn);
}

#[tokio::test]
async fn power_draw_a_hiccup_and_fixed_values_leave_the_score_alone() {
    let (mut direct, card) = open(json!({}), PRODUCT);
    slow_if(&card, 1.18, is_large);
    assert_eq!(score(&mut direct, PRODUCT).await, (1.0, None));
    let hiccups = Cell::new(0);
    slow_if(&card, 70.0, move |x| is_large(x) && hiccups.replace(hiccups.get() + 1) < 3);
    assert_eq!(score(&mut direct, PRODUCT).await, (1.0, None));

    for more in [json!({"fixed_values": true}), fills(json!({"probe": false}), json!({}))] {
        let (mut direct, card) = open(more, PRODUCT);
        slow_if(&card, 70.0, is_large);
        assert_eq!(score(&mut direct, PRODUCT).await, (1.0, None));
    }
}

#[tokio::test]
async fn values_outside_the_operations_domain_do_not_count() {
    let positive = || fills(json!({"fill": "uniform(1, 2)"}), json!({"fill": "uniform(1, 2)"}));
    let (root_of_x, root_of_w) = ("sqrtf(x[i]) * w[i]", "x[i] * sqrtf(w[i])");
    let (mut direct, card) = open(positive(), root_of_x);
    slow_if(&card, 70.0, has_negative);
    assert_eq!(score(&mut direct, root_of_x).await, (1.0, None));

    card.script(|timed| match timed {
        Timed::Kernel { values, .. } if !has_negative(&values) => 1.0,
        _ => panic!("the kernel was given values that the reference cannot answer"),
    });
    let search = SlowdownSearch {
        source: kernel(FITTED, root_of_x),
        listed_ms: vec![(0, 1.0)],
        reference_first: true,
    };
    assert_eq!(search.run(&direct.0, &[]).unwrap().sets, 3);

    let (mut direct, card) = open(positive(), root_of_w);
    slow_if(&card, 70.0, has_negative);
    assert_eq!(score(&mut direct, root_of_w).await.1.unwrap().only.as_deref(), Some("x"));
}

#[tokio::test]
async fn the_slow_time_decides_the_match_with_the_holder() {
    let (mut direct, card) = open(json!({}), PRODUCT);
    let mut challenge = async |holder: u32, challenger: u32| {
        let Evaluated { source, evaluation, .. } =
            direct.evaluate(&kernel(holder, PRODUCT), None, 0.0).await.unwrap();
        let holder = Holder { source: &source, score: evaluation.score().unwrap(), cases: &evaluation.cases };
        let met = direct.evaluate(&kernel(challenger, PRODUCT), Some(holder), 0.0).await.unwrap();
        (met.promoted, met.challenge.map(|lead| (lead.speedup * 100.0).round() / 100.0))
    };
    slow_if(&card, 70.0, is_large);
    assert_eq!(challenge(4, FITTED).await, (false, None));
    assert_eq!(challenge(FITTED, 4).await, (true, Some(35.0)));
    slow_if(&card, 1.6, is_large);
    assert_eq!(challenge(4, FITTED).await, (true, Some(1.25)));
}

#[test]
fn a_steady_kernel_costs_one_launch_for_each_set() {
    let (direct, card) = open(json!({}), PRODUCT);
    let search =
        SlowdownSearch { source: kernel(FITTED, PRODUCT), listed_ms: vec![(0, 1.0)], reference_first: false };
    assert_eq!((search.run(&direct.0, &[]).unwrap().sets, card.timed.take().len()), (4, 4));
}
