//! The search against a scripted device, whose times are a formula of the configuration.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::*;
use crate::lang::{Image, Unit};
use crate::spec::{Check, DeviceInfo, Fault, Limits, Number, Plan, Problem, Rejection, Scalars, Verdict};

fn problem() -> Problem {
    let cases = [100, 10_000, 40_000].map(|n| json!({"scalars": {"n": n}}));
    serde_json::from_value(
        json!({"signature": "void f(float* y, int n)", "tensors": {"y": {"shape": ["n"]}}, "cases": cases}),
    )
    .unwrap()
}

fn tuned_at(source: &str, n: i128) -> Tuned {
    let plan = Plan::parse(source, &problem().signature).unwrap();
    plan.resolve(&Scalars::from([("n".into(), Number::Int(n))]), &DeviceInfo::emulator())
        .unwrap()
        .configuration
        .tuned
}

struct Scripted<F> {
    /// `None` is a crash.
    time: F,
    screened: usize,
    raced_ms: f64,
    /// Before each screening.
    wait: Duration,
}

impl<F: Fn(&Tuned, usize) -> Option<f64>> Tester for Scripted<F> {
    fn screen(&mut self, source: &str, case: usize, _: Option<f64>) -> Result<Result<f64, Failure>> {
        self.screened += 1;
        std::thread::sleep(self.wait);
        let crash = Failure {
            check: Check::Compile,
            rejection: Rejection::new(Verdict::Crashed, "scripted"),
            tuned: Tuned::new(),
        };
        Ok((self.time)(&tuned_at(source, problem().cases[case].scalars["n"].as_f64() as i128), case)
            .ok_or(crash))
    }

    fn race(
        &mut self,
        sources: Vec<String>,
        case: usize,
        launches: usize,
    ) -> Result<Result<Vec<f64>, Failure>> {
        let screened = self.screened;
        let times: Result<Vec<f64>, _> =
            sources.iter().map(|source| self.screen(source, case, None).unwrap()).collect();
        self.screened = screened;
        self.raced_ms += launches as f64 * times.iter().flatten().sum::<f64>();
        Ok(times)
    }

    fn waited(&self) -> Duration {
        self.wait * self.screened as u32
    }

    fn progress(&mut self, _: String) {}
}

fn run(source: &str, seconds: u64, time: impl Fn(&Tuned, usize) -> Option<f64>) -> (Sweep, usize) {
    let mut tester = Scripted { time, screened: 0, raced_ms: 0.0, wait: Duration::ZERO };
    (run_on(source, seconds, &mut tester), tester.screened)
}

/// The code ignores the macro `UNUSED`, does not compile where `ITEMS` is 3, and runs out of time once where it is 2.
fn run_on(source: &str, seconds: u64, tester: &mut dyn Tester) -> Sweep {
    let seen = std::sync::Mutex::new(std::collections::HashSet::new());
    let compile = move |unit: &Unit, _| {
        if unit.source.text.contains("#define ITEMS 2") && seen.lock().unwrap().insert(unit.clone()) {
            return Err(Fault::kernel(Verdict::Timeout, "cut short"));
        }
        let code: String = unit.source.text.lines().filter(|line| !line.contains("UNUSED")).collect();
        let image = Image {
            bytes: format!("{code}{:?}", unit.max_registers).into(),
            kernels: Vec::new(),
            constants: Vec::new(),
            log: String::new(),
        };
        if code.contains("#define ITEMS 3") {
            Err(Fault::kernel(Verdict::CompileError, "three"))
        } else {
            Ok(image)
        }
    };
    let (problem, device, budget) = (&problem(), &DeviceInfo::emulator(), Duration::from_secs(seconds));
    let setup = Setup {
        problem,
        device,
        limits: Limits::default(),
        seed: 1,
        budget,
        compile: Arc::new(compile),
        cores: 4,
    };
    sweep(source, &setup, tester).unwrap().unwrap()
}

const KERNEL: &str = "// kopt: tune THREADS = 256, 64, 1024, 2048\n// kopt: tune ITEMS = 1, 2, 3, 4\n// kopt: tune UNUSED = 0, 1\n\
                      // kopt: launch f<<<1, THREADS>>>(y, n)\n";

/// The small case likes few threads and the others many. Four items would be fastest, but crash.
fn landscape(tuned: &Tuned, case: usize) -> Option<f64> {
    let threads = tuned["THREADS"] as f64;
    (tuned["ITEMS"] != 4).then_some(if case == 0 { threads } else { 1e6 / threads } / tuned["ITEMS"] as f64)
}

#[test]
fn each_case_gets_its_winner_and_shapes_between_get_the_nearest() {
    let (sweep, screened) = run(KERNEL, 600, landscape);
    let picked = sweep.picked_source(KERNEL, &problem());
    let choice = |n| (tuned_at(&picked, n)["THREADS"], tuned_at(&picked, n)["ITEMS"]);
    assert_eq!(
        [1, 100, 1000, 1001, 10_000, 40_000, 1 << 30].map(choice),
        [[(64, 2); 3].as_slice(), &[(1024, 2); 4]].concat()[..]
    );
    assert_eq!(picked.matches("kopt: pick").count(), 2, "{picked}");

    let findings = sweep.findings();
    assert_eq!((findings.tried, findings.unlaunchable, findings.faulty, findings.duplicates), (32, 14, 3, 9));
    assert_eq!(
        screened,
        6 * 3 + 3,
        "twins and unlaunchable configurations never reach the device, and a crash is not repeated"
    );
    let [threads, _, unused] = &findings.cases[0].parameters[..] else { panic!() };
    assert_eq!(
        (threads.effect(), threads.edge(), unused.effect(), unused.edge()),
        (16.0, Some("least"), 1.0, None)
    );
    assert_eq!((findings.cases[0].default_ms, findings.cases[0].picked_ms), (Some(256.0), 32.0));
}

#[test]
fn a_disqualified_winner_gives_way_to_the_next() {
    let (mut sweep, _) = run(KERNEL, 600, landscape);
    let tuned = tuned_at(&sweep.picked_source(KERNEL, &problem()), 100);
    let failure = Failure { check: Check::ShapeProbes, rejection: Rejection::new(Verdict::Wrong, ""), tuned };
    assert!(sweep.disqualify(&failure) && !sweep.disqualify(&failure));
    let next = tuned_at(&sweep.picked_source(KERNEL, &problem()), 100);
    assert_eq!((next["THREADS"], next["ITEMS"]), (64, 1));
}

#[test]
fn with_no_time_or_no_gain_the_source_stays_as_it_is() {
    let (shorter, _) = run(KERNEL, 0, landscape);
    assert_eq!((shorter.trials.len(), shorter.picked_source(KERNEL, &problem())), (1, KERNEL.into()));
    let (flat, _) = run(KERNEL, 600, |tuned, _| Some(if tuned["THREADS"] == 64 { 0.995 } else { 1.0 }));
    assert_eq!(flat.picked_source(KERNEL, &problem()), KERNEL);
}

#[test]
fn the_race_keeps_to_the_budget() {
    let mut tester =
        Scripted { time: |_: &Tuned, _| Some(3000.0), screened: 0, raced_ms: 0.0, wait: Duration::ZERO };
    run_on(KERNEL, 600, &mut tester);
    assert!((300e3..600e3).contains(&tester.raced_ms), "{}", tester.raced_ms);
}

#[test]
fn waiting_for_the_device_costs_no_tuning_time() {
    // The waits add up to twice the budget.
    let mut tester =
        Scripted { time: landscape, screened: 0, raced_ms: 0.0, wait: Duration::from_millis(200) };
    assert_eq!(run_on(KERNEL, 2, &mut tester).trials.len(), 32);
}

#[test]
fn a_kernel_that_always_fails_is_given_up_on() {
    let (sweep, _) = run(KERNEL, 600, |_, _| None);
    assert_eq!((sweep.trials.len(), sweep.failure().unwrap().tuned["THREADS"]), (16, 256));
}

#[test]
fn only_a_builtin_parameter_that_helps_is_left_in_the_source() {
    let plain = "// kopt: launch f<<<1, 32>>>(y, n)\nvoid f() {\n  for (;;) g();\n}\n";
    let (sweep, _) = run(plain, 600, |tuned, _| Some(if tuned["KOPT_REGISTERS"] == 64 { 1.0 } else { 2.0 }));
    let picked = sweep.picked_source(plain, &problem());
    assert_eq!((sweep.space, tuned_at(&picked, 7)["KOPT_REGISTERS"]), (48, 64));
    assert_eq!(
        picked,
        format!("// kopt: tune KOPT_REGISTERS = 0, 32, 64, 128\n// kopt: pick KOPT_REGISTERS = 64\n{plain}")
    );
}
