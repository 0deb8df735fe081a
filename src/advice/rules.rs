//! What can be found wrong with a kernel in one case, the weightiest first.

use kopt_harness::device::Waste;
use kopt_harness::evaluate::CaseResult;
use kopt_harness::measure::{Bound, Ceilings, Counters};
use kopt_harness::spec::{Code, DType, DeviceInfo, Geometry, Precision, Resources, Signature};

use super::Finding;
use super::units::Unit;
use crate::journal::{Bottleneck, Move};

const MOST_FINDINGS: usize = 5;
/// From this share of its ceiling on, whatever else is true of a kernel hardly matters.
const GOOD_PERCENT: f64 = 90.0;
/// Under this share of the memory ceiling, it takes more evidence to call a kernel memory-bound.
const FAR_PERCENT: f64 = 40.0;
/// Times the least that the same accesses could cost.
const WASTEFUL: f64 = 1.9;

/// A case, as the rules see it.
pub(super) struct Subject<'a> {
    case: &'a CaseResult,
    device: &'a DeviceInfo,
    ceilings: Option<&'a Ceilings>,
    /// Of the launch with the most threads.
    kernel: &'a str,
    geometry: Geometry,
    used: Resources,
    /// Of the pass that has more, since the two cannot be fused.
    launches: usize,
    /// Absent on the emulator.
    bound: Option<Bound>,
    percent: f64,
    has_float64: bool,
    suits_tensor_cores: bool,
}

/// A name, the evidence if it applies, the suggestion, and the move that it comes under.
pub(super) type Rule = (&'static str, fn(&Subject) -> Option<String>, &'static str, Move);

pub(super) const RULES: [Rule; 20] = [
    (
        "uncoalesced",
        uncoalesced,
        "Have neighbouring lanes touch neighbouring addresses, in pieces as wide as their stride.",
        Move::Coalesce,
    ),
    ("idle_sms", idle_sms, "Split the work over more blocks, along a summed axis if need be.", Move::Reshape),
    (
        "busy_integer_unit",
        |subject| subject.busy(Unit::Integer),
        "Share comparisons among neighbouring outputs, pack narrow values into one instruction, and hoist index arithmetic and division.",
        Move::Unroll,
    ),
    (
        "busy_special_unit",
        |subject| subject.busy(Unit::Special),
        "Compute each exponential or reciprocal once, put several over one divisor, and give some to the float units as polynomials.",
        Move::Unroll,
    ),
    (
        "no_tensor_cores",
        no_tensor_cores,
        "If the work can be put as matrix products, use mma.sync, or wgmma on Hopper.",
        Move::TensorCores,
    ),
    (
        "no_reuse",
        no_reuse,
        "Compute several outputs in each thread, from tiles in shared memory or registers.",
        Move::Tile,
    ),
    (
        "float64",
        float64,
        "Write literals as 0.5f and call the float functions, unless a sum needs double.",
        Move::Unroll,
    ),
    (
        "local_memory",
        local_memory,
        "Keep less in each thread, loosen __launch_bounds__, and index arrays only by unrolled constants.",
        Move::Unroll,
    ),
    ("bank_conflicts", bank_conflicts, "Pad or swizzle the tile's rows.", Move::Stage),
    (
        "extra_traffic",
        extra_traffic,
        "Keep what is used again on the chip, or use it again while it is in L2.",
        Move::FuseOrSplit,
    ),
    (
        "divergence",
        divergence,
        "Give the lanes of a warp the same path and the same amount of work.",
        Move::Reshape,
    ),
    (
        "many_instructions",
        many_instructions,
        "Do more elements in each thread, hoist index arithmetic, and use packed or approximate maths.",
        Move::Unroll,
    ),
    (
        "busy_l1",
        busy_l1,
        "Keep reused values in registers, and read shared memory 16 bytes at a time.",
        Move::Tile,
    ),
    (
        "barrier_waits",
        barrier_waits,
        "Use smaller blocks, warp shuffles or a second buffer, and share serial steps among all warps.",
        Move::WarpReduce,
    ),
    (
        "memory_latency",
        memory_latency,
        "Issue more loads before using the first, or fetch the next tile while working on this one.",
        Move::Prefetch,
    ),
    ("narrow_loads", narrow_loads, "Load 16 bytes at a time, with several loads in flight.", Move::Vectorize),
    (
        "low_occupancy",
        low_occupancy,
        "Use fewer registers or less shared memory for each thread, or fetch asynchronously.",
        Move::Reshape,
    ),
    (
        "last_wave",
        last_wave,
        "Choose tiles that fill whole waves, or one wave of blocks that loop.",
        Move::Reshape,
    ),
    ("many_launches", many_launches, "Fuse them.", Move::FuseOrSplit),
    (
        "unexplained",
        unexplained,
        "Count its instructions for each byte, and check that its accesses coalesce and that enough are in flight.",
        Move::Coalesce,
    ),
];

impl<'a> Subject<'a> {
    pub(super) fn new(
        case: &'a CaseResult,
        signature: &Signature,
        precision: Precision,
        device: &'a DeviceInfo,
        ceilings: Option<&'a Ceilings>,
    ) -> Option<Self> {
        let launches = &case.plan.as_ref()?.launches;
        let backward = launches.iter().filter(|launch| launch.backward).count();
        let main = launches.iter().max_by_key(|launch| {
            launch.geometry.blocks().saturating_mul(launch.geometry.threads_per_block())
        })?;
        let has = |test: fn(DType) -> bool| signature.tensors().any(|tensor| test(tensor.dtype));
        Some(Self {
            case,
            device,
            ceilings,
            kernel: &main.kernel,
            geometry: main.geometry,
            used: case.resources.get(&main.kernel).copied().unwrap_or_default(),
            launches: backward.max(launches.len() - backward),
            bound: case.roofline.map(|roofline| roofline.bound),
            percent: case.roofline.map_or(0.0, |roofline| roofline.percent_of_ceiling),
            has_float64: has(|dtype| dtype == DType::Float64),
            suits_tensor_cores: match device.compute_capability.major {
                8.. => precision != Precision::Full || has(|dtype| dtype.is_float() && dtype.size() <= 2),
                major => major == 7 && has(|dtype| dtype == DType::Float16),
            },
        })
    }

    pub(super) fn bottleneck(&self) -> Bottleneck {
        match self.bound {
            _ if idle_sms(self).is_some() => Bottleneck::Latency,
            None => Bottleneck::Memory,
            Some(Bound::Memory) if self.has_busy_unit() => Bottleneck::Arithmetic,
            Some(Bound::Memory) if self.percent >= FAR_PERCENT || self.has_busy_memory() => {
                Bottleneck::Memory
            }
            Some(Bound::Memory) if many_instructions(self).is_some() => Bottleneck::Arithmetic,
            Some(Bound::Memory) if memory_latency(self).or(barrier_waits(self)).is_some() => {
                Bottleneck::Latency
            }
            Some(Bound::Memory) => Bottleneck::Unknown,
            Some(Bound::Arithmetic | Bound::Float | Bound::Integer | Bound::Special) => {
                Bottleneck::Arithmetic
            }
            Some(Bound::Latency) => Bottleneck::Latency,
        }
    }

    fn busy(&self, unit: Unit) -> Option<String> {
        let in_code = || unit.in_code(self.kernel, self.used.code?, self.ceilings?);
        match self.counters() {
            _ if self.bound == Some(unit.bound()) => Some(unit.in_floor(self.percent)),
            Some(counters) => unit.in_counters(counters),
            None => in_code().filter(|_| self.bound == Some(Bound::Memory) && self.percent < FAR_PERCENT),
        }
    }

    fn has_busy_unit(&self) -> bool {
        self.percent < GOOD_PERCENT && self.busy(Unit::Integer).or(self.busy(Unit::Special)).is_some()
    }

    fn has_busy_memory(&self) -> bool {
        let is_busy = |counters: &Counters| counters.dram_percent.max(counters.l2_percent) >= 60.0;
        self.counters().is_some_and(is_busy)
            || [uncoalesced, bank_conflicts, extra_traffic, busy_l1].iter().any(|rule| rule(self).is_some())
    }

    pub(super) fn findings(&self) -> Vec<Finding> {
        if self.percent >= GOOD_PERCENT {
            let evidence = format!("It runs at {:.0}% of its ceiling", self.percent);
            let (rule, suggestion) = match self.case.roofline.is_some_and(|roofline| roofline.avoidable) {
                true => (
                    "less_work",
                    "That is for the reference's own steps, so only algebra that avoids some can gain much.",
                ),
                false => ("near_ceiling", "Little is left to gain in this case."),
            };
            return vec![Finding { rule, evidence, suggestion, remedy: None }];
        }
        let apply = |(rule, evidence, suggestion, remedy): Rule| {
            Some(Finding { rule, evidence: evidence(self)?, suggestion, remedy: Some(remedy) })
        };
        RULES.into_iter().filter_map(apply).take(MOST_FINDINGS).collect()
    }

    /// The compiled code, if this bounds the case.
    fn code_if(&self, bound: Bound) -> Option<Code> {
        self.used
            .code
            .filter(|_| self.bound == Some(bound) && !(bound == Bound::Memory && self.has_busy_unit()))
    }

    /// Unless launch latency bounds the case, when they say little.
    fn counters(&self) -> Option<&Counters> {
        self.case.counters.as_ref().filter(|_| self.bound != Some(Bound::Latency))
    }

    /// With where it comes from.
    fn waste(&self) -> Option<(Waste, &'static str)> {
        let counted = self.case.counters.as_ref().map(|counters| (counters.waste, "Nsight Compute"));
        counted.or(self.case.waste.map(|waste| (waste, "emulated")))
    }

    fn occupancy(&self) -> f64 {
        self.device.occupancy(self.used, self.geometry)
    }
}

fn uncoalesced(subject: &Subject) -> Option<String> {
    let (Waste { sectors: waste, .. }, source) = subject.waste()?;
    (waste >= WASTEFUL).then(|| {
        format!("Global accesses touch {waste:.1} times the sectors that their bytes need ({source})")
    })
}

fn bank_conflicts(subject: &Subject) -> Option<String> {
    let (Waste { banks: waste, .. }, source) = subject.waste()?;
    (waste >= WASTEFUL).then(|| {
        format!("Bank conflicts make shared accesses take {waste:.1} times as many turns ({source})")
    })
}

fn extra_traffic(subject: &Subject) -> Option<String> {
    let needed = subject.case.roofline?.gb_per_s * subject.case.latency_ms? * 1e6;
    let ratio = subject.counters()?.dram_bytes / needed;
    (subject.bound == Some(Bound::Memory) && ratio >= 1.3)
        .then(|| format!("It moves {ratio:.1} times its tensors' bytes to and from DRAM"))
}

fn divergence(subject: &Subject) -> Option<String> {
    let Counters { kernel, active_lanes, .. } = subject.counters()?;
    (1.0..20.0).contains(active_lanes).then(|| {
        format!("The average instruction of `{kernel}` runs on {active_lanes:.0} of a warp's 32 lanes")
    })
}

fn many_instructions(subject: &Subject) -> Option<String> {
    let Counters { kernel, issue_percent, .. } = subject.counters()?;
    (*issue_percent >= 70.0 && subject.percent < issue_percent - 10.0).then(|| {
        format!(
            "`{kernel}` fills {issue_percent:.0}% of the issue slots to reach {:.0}% of its ceiling",
            subject.percent
        )
    })
}

fn busy_l1(subject: &Subject) -> Option<String> {
    let Counters { kernel, l1_percent, .. } = subject.counters()?;
    (*l1_percent >= 75.0)
        .then(|| format!("`{kernel}` keeps the pipe to L1 and shared memory {l1_percent:.0}% busy"))
}

fn barrier_waits(subject: &Subject) -> Option<String> {
    let Counters { kernel, barrier_wait_percent: share, .. } = subject.counters()?;
    (*share >= 35.0).then(|| format!("The warps of `{kernel}` spend {share:.0}% of their time at barriers"))
}

/// Warps also wait for memory when it is saturated, which is no fault. So do those that wait on an mbarrier.
fn memory_latency(subject: &Subject) -> Option<String> {
    let counters =
        subject.counters().filter(|_| subject.used.code.is_none_or(|code| code.tensor_instructions == 0))?;
    let Counters { kernel, memory_wait_percent: share, dram_percent, .. } = counters;
    let busiest = dram_percent.max(counters.l2_percent).max(counters.l1_percent).max(counters.issue_percent);
    (*share >= 50.0 && busiest < 60.0).then(|| {
        format!("The warps of `{kernel}` spend {share:.0}% of their time waiting for loads, with DRAM only {dram_percent:.0}% busy")
    })
}

fn idle_sms(subject: &Subject) -> Option<String> {
    let (blocks, sms) = (subject.geometry.blocks(), u64::from(subject.device.multiprocessor_count));
    let matters = subject.bound.is_some_and(|bound| bound != Bound::Latency);
    (matters && 4 * blocks <= 3 * sms)
        .then(|| format!("`{}` has {blocks} blocks for {sms} SMs", subject.kernel))
}

fn no_tensor_cores(subject: &Subject) -> Option<String> {
    subject.code_if(Bound::Arithmetic).filter(|_| subject.suits_tensor_cores)?;
    let mut compiled = subject.case.resources.values().filter_map(|used| used.code);
    let none = compiled.all(|code| code.tensor_instructions == 0);
    none.then(|| {
        format!(
            "Arithmetic bounds it, at {:.0}% of a ceiling that assumes tensor cores, and it uses none",
            subject.percent
        )
    })
}

fn no_reuse(subject: &Subject) -> Option<String> {
    subject.code_if(Bound::Arithmetic).or(subject.code_if(Bound::Float))?;
    let shared = subject.used.static_shared_bytes + subject.geometry.shared_memory_bytes;
    (subject.percent < 40.0 && shared == 0).then(|| {
        format!("It reaches {:.0}% of the arithmetic ceiling, with no shared memory", subject.percent)
    })
}

fn float64(subject: &Subject) -> Option<String> {
    let count = subject.used.code?.float64_instructions;
    (count > 0 && !subject.has_float64).then(|| {
        format!("`{}` has {count} float64 instructions, though no tensor is float64", subject.kernel)
    })
}

fn local_memory(subject: &Subject) -> Option<String> {
    let (kernel, used) = subject.case.resources.iter().max_by_key(|(_, used)| used.stack_bytes)?;
    // The maths library keeps a small frame for a path that is rarely taken.
    (used.spill_store_bytes > 0 || used.stack_bytes > 32).then(|| {
        format!(
            "`{kernel}` keeps {} bytes in local memory and spills {}, at {} registers",
            used.stack_bytes, used.spill_store_bytes, used.registers
        )
    })
}

fn narrow_loads(subject: &Subject) -> Option<String> {
    let Code { widest_load_bytes, async_copies, .. } = subject.code_if(Bound::Memory)?;
    ((1..16).contains(&widest_load_bytes) && async_copies == 0).then(|| {
        format!("It reaches {:.0}% of the memory ceiling, and its widest global load is {widest_load_bytes} bytes", subject.percent)
    })
}

fn low_occupancy(subject: &Subject) -> Option<String> {
    let (code, occupancy) = (subject.code_if(Bound::Memory)?, 100.0 * subject.occupancy());
    let shared = subject.used.static_shared_bytes + subject.geometry.shared_memory_bytes;
    (occupancy <= 25.0 && code.async_copies == 0).then(|| {
        format!("Only {occupancy:.0}% of an SM's threads fit, with {} registers each and {shared} bytes of shared memory a block", subject.used.registers)
    })
}

fn last_wave(subject: &Subject) -> Option<String> {
    subject.bound.filter(|bound| *bound != Bound::Latency)?;
    let threads = subject.occupancy()
        * f64::from(subject.device.max_threads_per_multiprocessor * subject.device.multiprocessor_count);
    let waves = subject.geometry.blocks() as f64
        * subject.geometry.threads_per_block().next_multiple_of(32) as f64
        / threads;
    (waves > 1.0 && waves / waves.ceil() < 0.8).then(|| {
        format!("`{}` runs in {waves:.2} waves, so its last leaves much of the card idle", subject.kernel)
    })
}

fn unexplained(subject: &Subject) -> Option<String> {
    (subject.bottleneck() == Bottleneck::Unknown).then(|| {
        format!("It reaches only {:.0}% of the memory ceiling, and nothing shows that bandwidth is what limits it", subject.percent)
    })
}

fn many_launches(subject: &Subject) -> Option<String> {
    (subject.bound == Some(Bound::Latency) && subject.launches > 1)
        .then(|| format!("Launch latency bounds it, and it makes {} launches", subject.launches))
}
