//! Comparisons under a clock that drifts by 30%.

use std::f64::consts::TAU;

use serde_json::json;

use super::card::{ScriptedCard, Timed, kernel, product};
use crate::check::Implementation;
use crate::measure::{Entrant, compare};
use crate::spec::Sampling;
use crate::support::random::Random;

const DRIFT: f64 = 0.3;
const TRIALS: u64 = 100;
/// The kernel takes 1 ms at full speed, and its rival this long.
const TRUE_RATIO: f64 = 4.0;
/// About as long as one comparison takes.
const SPAN_MS: f64 = 700.0;

/// How much of the drift is there, from the share of the span that has passed and a number that each trial draws.
type Shape = fn(f64, f64) -> f64;

const SHAPES: [(&str, Shape); 5] = [
    ("slowing steadily", |at, _| at.min(1.0)),
    ("recovering", |at, drawn| (-at * (1.0 + 4.0 * drawn)).exp()),
    ("throttled all at once", |at, drawn| f64::from(at > drawn)),
    ("swinging", |at, drawn| 0.5 + 0.5 * (TAU * at * (0.5 + 8.0 * drawn)).sin()),
    ("steady", |_, _| 0.0),
];

/// Each launch also has 1% of noise.
fn clock(shape: Shape, trial: u64) -> impl FnMut(Timed) -> f64 {
    let mut random = Random::new(trial, "clock");
    let (drawn, mut now) = (random.unit(), 0.0);
    move |timed| {
        let work = if matches!(timed, Timed::Kernel { threads: 1, .. }) { 1.0 } else { TRUE_RATIO };
        let millis =
            work * (1.0 + DRIFT * shape(now / SPAN_MS, drawn)) * (1.0 + 0.01 * random.normal_pair()[0]);
        now += millis;
        millis
    }
}

fn assert_intervals_hold(rival: Implementation, shapes: &[(&str, Shape)]) {
    let sampling = Sampling { warmup: 10, launches: 100 };
    let (workload, card) = ScriptedCard::with(product(json!({})), "import torch".into(), sampling);
    let entrants = [Implementation::Candidate(kernel(1, "x[i] * w[i]")), rival].map(Entrant::from);
    card.runs.set(false);
    for &(name, shape) in shapes {
        let (mut covered, mut widths) = (0, Vec::new());
        for trial in 0..TRIALS {
            card.script(clock(shape, trial));
            let standings = compare(&workload, &entrants, trial).unwrap().0;
            let [low, high] = standings[1].lead.interval.unwrap();
            covered += usize::from((low..=high).contains(&TRUE_RATIO));
            widths.push(high / low - 1.0);
            assert_eq!([&standings[0].case_launches, &standings[1].case_launches], [&[100]; 2]);
        }
        widths.sort_by(f64::total_cmp);
        let width = widths[widths.len() / 2];
        println!("{name}: covered in {covered} of {TRIALS}, with a median width of {:.1}%", 100.0 * width);
        assert!(covered >= 90, "{name}: {covered}");
        assert!(width < DRIFT, "{name}: an interval {width} wide says too little");
    }
}

#[test]
fn the_interval_over_pytorch_covers_drift() {
    assert_intervals_hold(Implementation::Torch { compiled: true }, &SHAPES);
}

#[test]
fn the_interval_over_another_kernel_covers_drift() {
    assert_intervals_hold(Implementation::Kernel(kernel(2, "x[i] * w[i]")), &SHAPES[2..3]);
}

#[test]
fn each_form_of_pytorch_gets_its_own_times() {
    let sampling = Sampling { warmup: 0, launches: 1 };
    let (workload, card) = ScriptedCard::with(product(json!({})), "import torch".into(), sampling);
    card.script(|timed| if matches!(timed, Timed::Torch { compiled: true }) { 2.0 } else { 6.0 });
    let forms = [true, false].map(|compiled| Implementation::Torch { compiled }.into());
    let eager = compare(&workload, &forms, 1).unwrap().0.remove(1);
    assert!((eager.score - 6.0).abs() < 1e-9 && (eager.lead.speedup - 3.0).abs() < 1e-9, "{eager:?}");
}
