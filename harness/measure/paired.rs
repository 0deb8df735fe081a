//! Check 5: times kernels against each other, interleaved in random order.

use serde::{Deserialize, Serialize};

use super::statistics::{Ratio, median, weighted_mean};
use super::timing::time;
use crate::check::{Implementation, LoadedWorkload, TestData};
use crate::exec::Launchable;
use crate::spec::{Check, Outcome, Sampling};
use crate::support::random::{Random, fresh_seed};

/// With fewer, a bootstrap interval is too narrow to mean much.
const LEAST_LAUNCHES: usize = 7;

/// One standing for each kernel, in the order given.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Comparison(pub Vec<Standing>);

/// Scores are milliseconds on a GPU, and memory costs on the emulator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// The geometric mean over the performance cases.
    pub score: f64,
    pub case_scores: Vec<f64>,
    /// The launches that each case's score is the median of. Empty on the emulator.
    pub case_launches: Vec<usize>,
    /// How many times faster the first kernel is than this one.
    pub lead: Ratio,
}

pub(crate) fn compare(workload: &LoadedWorkload, implementations: &[Implementation]) -> Outcome<Comparison> {
    let held = implementations
        .iter()
        .filter(|implementation| !implementation.is_torch())
        .map(|implementation| workload.launchable(implementation))
        .collect::<Outcome<Vec<_>>>()?;
    let programs: Vec<&dyn Launchable> = held.iter().map(|launchable| &**launchable).collect();
    let mut random = Random::new(fresh_seed(), "comparison");
    workload.context.host.begin(Check::Timing);

    // By kernel, then by case.
    let mut samples = vec![vec![Vec::new(); workload.cases.len()]; implementations.len()];
    for case in &workload.cases {
        let found: Vec<Vec<f64>> = match workload.context.emulated() {
            true => programs
                .iter()
                .map(|program| Ok(vec![workload.survey(*program, case)?.memory_cost]))
                .collect::<Outcome<_>>()?,
            false => {
                interleave(workload, &programs, &*workload.data(case)?, workload.task.sampling, &mut random)?
            }
        };
        // PyTorch runs in another process, so its calls follow the others and are not among them.
        let mut found = found.into_iter();
        for (cases, implementation) in samples.iter_mut().zip(implementations) {
            cases[case.index] = match implementation {
                Implementation::Torch { compiled } => workload.time_torch(case, *compiled)?,
                _ => found.next().unwrap_or_default(),
            };
        }
    }

    let scored = |kernel: usize| -> Vec<(&[f64], f64)> {
        workload
            .task
            .problem
            .weights()
            .map(|(case, weight)| (samples[kernel][case].as_slice(), weight))
            .collect()
    };
    let score = |kernel: usize| {
        weighted_mean(scored(kernel).into_iter().map(|(samples, weight)| (median(samples), weight)))
    };
    let standing = |kernel: usize| Standing {
        score: score(kernel),
        case_scores: samples[kernel].iter().map(|samples| median(samples)).collect(),
        case_launches: samples[kernel]
            .iter()
            .filter(|_| !workload.context.emulated())
            .map(Vec::len)
            .collect(),
        lead: match workload.context.emulated() {
            true => Ratio { speedup: score(kernel) / score(0), interval: None },
            false => Ratio::of(&scored(0), &scored(kernel), &mut random),
        },
    };
    Ok(Comparison((0..implementations.len()).map(standing).collect()))
}

/// The kernels share their tensors' memory, so that none gains from where a buffer happens to lie.
pub(super) fn interleave(
    workload: &LoadedWorkload,
    programs: &[&dyn Launchable],
    data: &TestData,
    sampling: Sampling,
    random: &mut Random,
) -> Outcome<Vec<Vec<f64>>> {
    let first = workload.timed_workspace(programs[0], data)?;
    let others =
        programs[1..].iter().map(|program| first.shared_with(*program)).collect::<Outcome<Vec<_>>>()?;
    let calls: Vec<_> = [&first].into_iter().chain(&others).map(|workspace| &workspace.call).collect();
    let latencies = time(workload, data, &calls, 1e4)?;
    let plans: Vec<Sampling> =
        latencies.iter().map(|millis| sampling.for_latency(*millis, LEAST_LAUNCHES)).collect();

    let mut order: Vec<usize> =
        plans.iter().enumerate().flat_map(|(kernel, plan)| vec![kernel; plan.warmup]).collect();
    let warmup = order.len();
    let rounds = plans.iter().map(|plan| plan.launches).max().unwrap_or(0);
    for round in 0..rounds {
        // A slow kernel's few launches are spread evenly over the rounds.
        let due = |kernel: &usize| {
            (round + 1) * plans[*kernel].launches / rounds > round * plans[*kernel].launches / rounds
        };
        let mut turn: Vec<usize> = (0..calls.len()).filter(due).collect();
        random.shuffle(&mut turn);
        order.extend(turn);
    }
    let slowest = latencies.into_iter().fold(0.0, f64::max);
    let times =
        time(workload, data, &order.iter().map(|kernel| calls[*kernel]).collect::<Vec<_>>(), slowest)?;
    let mut samples = vec![Vec::new(); calls.len()];
    order.into_iter().zip(times).skip(warmup).for_each(|(kernel, millis)| samples[kernel].push(millis));
    Ok(samples)
}
