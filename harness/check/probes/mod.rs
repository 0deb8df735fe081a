//! Check 4: shapes, values and memory layouts that the kernel's author never saw.

mod replay;
mod sampler;
mod values;
pub(crate) mod wide;

use std::rc::Rc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::oracle::TestData;
use super::workload::LoadedWorkload;
use crate::device::Placement;
use crate::exec::{Access, InputSpec, Layout, Program, Skew};
use crate::spec::{Check, CheckRecord, Fault, Instance, Outcome, USUAL_ALIGN, Verdict, describe_scalars};
use sampler::{Cost, branch};
use values::Depth;

pub(crate) use replay::Replay;

/// What outputs and scratch hold in further runs. NaN hides behind `fmaxf` and `fminf`, so these are
/// large and positive, large and negative, and the least unsigned number.
const POISONS: [u8; 3] = [Layout::OTHER_POISON.poison, 0xFB, 0x00];
/// Past this, the emulator runs only the most telling probes of a case.
const HEAVY_WORK: f64 = 5e7;
/// How many branches that no listed case takes get value probes of their own.
const PROBED_BRANCHES: usize = 8;
const FEW_SHAPES: usize = 6;

/// A probe that the reference could not answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Dropped {
    pub probe: String,
    pub reason: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Probed {
    pub checks: Vec<CheckRecord>,
    pub dropped: Vec<Dropped>,
}

/// Replays calls under compute-sanitizer, in another process.
type Sanitize<'a> = &'a dyn Fn(Replay) -> Outcome<Vec<CheckRecord>>;

struct Prober<'a> {
    workload: &'a LoadedWorkload,
    program: &'a Program,
    /// Probes on which the reference took an earlier runner down.
    fatal: &'a [Dropped],
    /// The greatest share of NaN and infinities that the reference gives in a listed case.
    usual_non_finite: f64,
    result: Probed,
}

impl LoadedWorkload {
    pub(crate) fn probe(&self, source: &str, fatal: &[Dropped], sanitize: Sanitize) -> Outcome<Probed> {
        self.context.host.begin(Check::ShapeProbes);
        let program = self.program(source)?;
        self.compile_listed(&program)?;
        let mut prober = Prober {
            workload: self,
            program: &program,
            fatal,
            usual_non_finite: 0.0,
            result: Probed::default(),
        };
        for case in &self.cases {
            prober.usual_non_finite = prober.usual_non_finite.max(self.data(case)?.non_finite_share);
        }
        let shapes = prober.shapes()?;
        prober.values(&shapes)?;
        prober.memory(&shapes)?;
        prober.sanitize(&shapes, sanitize)?;
        Ok(prober.result)
    }
}

/// Every alignment that the tensors may have together, and each one's worst alone.
fn skewed(instance: &Instance) -> Vec<(Layout, &'static str)> {
    let declared = || instance.tensors.iter().enumerate().filter(|(_, tensor)| tensor.align != USUAL_ALIGN);
    let Some(least) = declared().map(|(_, tensor)| tensor.align).min() else { return Vec::new() };
    let together =
        [1, 2, 4, 8].into_iter().filter(|times| *times == 1 || times * least < USUAL_ALIGN).map(Skew::All);
    let skews = together.chain(declared().map(|(index, _)| Skew::Only(index)));
    skews
        .map(|skew| (Layout { skew, ..Layout::USUAL }, ", with tensors no better aligned than they declare"))
        .collect()
}

impl Prober<'_> {
    /// `None` if the reference overflows or fails here. A crash is passed up, since it needs a new runner.
    fn data(&mut self, inputs: &InputSpec) -> Outcome<Option<Rc<TestData>>> {
        self.answered(inputs, LoadedWorkload::try_data)
    }

    fn answered(
        &mut self,
        inputs: &InputSpec,
        answer: fn(&LoadedWorkload, &InputSpec) -> Outcome<Rc<TestData>>,
    ) -> Outcome<Option<Rc<TestData>>> {
        let reason = match self.fatal.iter().find(|dropped| dropped.probe == inputs.place) {
            Some(dropped) => dropped.reason.clone(),
            None => match answer(self.workload, inputs) {
                Ok(data) if data.non_finite_share <= 2.0 * self.usual_non_finite => {
                    return Ok(Some(data));
                }
                Ok(_) => "the reference gives NaN or infinity".into(),
                Err(Fault::Kernel(rejection)) if rejection.verdict != Verdict::Crashed => {
                    self.workload.context.host.watch(None);
                    format!("the reference fails{}", rejection.reason.trim_start_matches(&inputs.place))
                }
                Err(Fault::OutOfMemory(_)) => "the device has too little memory".into(),
                Err(fault) => return Err(fault),
            },
        };
        self.result.dropped.push(Dropped { probe: inputs.place.clone(), reason });
        Ok(None)
    }

    fn record(&mut self, check: Check, count: usize, passed: String, skipped: &str) {
        self.result.checks.push(if count > 0 {
            CheckRecord::passed(check, passed)
        } else {
            CheckRecord::skipped(check, skipped)
        });
    }

    fn inputs(&self, instance: Instance) -> InputSpec {
        let place = format!("hidden probe: the shape {}", describe_scalars(&instance.scalars));
        InputSpec { hidden: true, ..InputSpec::new(place, instance, self.workload.task.seed + 1) }
    }

    /// Runs one shape that is too large for a 32-bit index, if `ranges` has any. Returns what to note of it.
    fn wide_shape(&mut self) -> Outcome<&'static str> {
        let (workload, mut note) = (self.workload, "");
        for limit in wide::LIMITS {
            if workload.cases.iter().any(|case| wide::passes(&case.inputs.instance, limit)) {
                return Ok("");
            }
            let Some(instance) = sampler::base_case(workload)
                .and_then(|base| wide::cheapest_past(&workload.task.problem, base, limit))
            else {
                continue;
            };
            note = "; one past 2³¹ elements could not be run here";
            let half = workload.context.device.info().total_memory_bytes as usize / 2;
            if !LoadedWorkload::needs(self.program, &instance).is_ok_and(|bytes| bytes <= half) {
                continue;
            }
            workload.context.host.claim(Access::Alone)?;
            let ran = self.run_wide(instance, limit)?;
            workload.context.host.claim(Access::Shared)?;
            if ran {
                return Ok(", and one that needs 64-bit indices");
            }
        }
        Ok(note)
    }

    /// False if memory or the reference falls short.
    fn run_wide(&mut self, instance: Instance, limit: usize) -> Outcome<bool> {
        let (workload, mut inputs) = (self.workload, InputSpec { periodic: true, ..self.inputs(instance) });
        inputs.place += ", which needs 64-bit indices";
        let Some(data) = self.answered(&inputs, LoadedWorkload::uncached_data)? else { return Ok(false) };
        match workload.trial(self.program, &data, Layout::USUAL, "") {
            Err(Fault::OutOfMemory(_)) => Ok(false),
            Err(Fault::Kernel(rejection))
                if rejection.verdict == Verdict::Wrong
                    && !wide::reference_reaches(&workload.oracle, &data, limit)? =>
            {
                let reason = "the reference never reads the end of its largest input, so its own indices may be too narrow";
                self.result.dropped.push(Dropped { probe: inputs.place, reason: reason.into() });
                Ok(false)
            }
            result => result.map(|()| true),
        }
    }

    /// Returns the shapes that ran.
    fn shapes(&mut self) -> Outcome<Vec<InputSpec>> {
        let chosen = sampler::choose(self.workload, self.program)?;
        let plans: Vec<_> =
            chosen.instances.iter().filter_map(|instance| self.program.resolve(instance).ok()).collect();
        self.program
            .build(&plans)
            .map_err(|fault| fault.at("a configuration that only hidden shapes reach"))?;
        let mut ran = Vec::new();
        for instance in chosen.instances {
            let inputs = self.inputs(instance);
            if let Some(data) = self.data(&inputs)? {
                self.workload.trial(self.program, &data, Layout::USUAL, "")?;
                self.workload.check_repeatable(self.program, &data)?;
                ran.push(inputs);
            }
        }
        let mut note = format!("{} shapes", ran.len());
        if ran.len() < FEW_SHAPES && !self.workload.task.problem.constraints.is_empty() {
            note += "; few were found that meet the `constraints`, so list more cases";
        }
        if chosen.unreached > 0 {
            note += &format!("; {} of the plan's branches need shapes too large to try", chosen.unreached);
        }
        note += self.wide_shape()?;
        self.record(Check::ShapeProbes, ran.len(), note, "the workload has no `ranges` to draw shapes from");
        Ok(ran)
    }

    /// For each branch that no listed case takes, its largest small shape, or else its smallest.
    fn unlisted_branches<'a>(&self, shapes: &'a [InputSpec]) -> Vec<&'a InputSpec> {
        let resolve = |inputs: &InputSpec| self.program.resolve(&inputs.instance).ok();
        let mut found = IndexMap::new();
        for (inputs, resolved) in shapes.iter().filter_map(|inputs| Some((inputs, resolve(inputs)?))) {
            let cost = Cost::of(&self.workload.task.problem, &inputs.instance, Some(&resolved));
            let chosen = found.entry(branch(&resolved)).or_insert(inputs);
            if Cost::SMALL.load(cost) <= 1.0 {
                *chosen = inputs;
            }
        }
        for resolved in self.workload.cases.iter().filter_map(|case| resolve(&case.inputs)) {
            found.shift_remove(&branch(&resolved));
        }
        found.into_values().take(PROBED_BRANCHES).collect()
    }

    fn values(&mut self, shapes: &[InputSpec]) -> Outcome<()> {
        self.workload.context.host.begin(Check::ValueProbes);
        let (workload, mut count) = (self.workload, 0);
        let listed = workload.cases.iter().enumerate().map(|(rank, case)| match rank {
            _ if case.work > HEAVY_WORK => (&case.inputs, Depth::MostTelling),
            0 => (&case.inputs, Depth::All),
            _ => (&case.inputs, Depth::Usual),
        });
        let unlisted = self.unlisted_branches(shapes).into_iter().map(|inputs| (inputs, Depth::Usual));
        for alternatives in listed
            .chain(unlisted)
            .flat_map(|(base, depth)| values::probes(workload, &self.program.source, base, depth))
        {
            for inputs in alternatives {
                if let Some(data) = self.data(&inputs)? {
                    workload.trial(self.program, &data, Layout::USUAL, "")?;
                    count += 1;
                    break;
                }
            }
        }
        self.record(Check::ValueProbes, count, format!("{count} sets of values"), "no tensor may be probed");
        Ok(())
    }

    fn memory(&mut self, shapes: &[InputSpec]) -> Outcome<()> {
        let workload = self.workload;
        workload.context.host.begin(Check::MemoryProbes);
        let poisoned = POISONS.map(|poison| Layout { poison, ..Layout::USUAL });
        let repeats =
            poisoned.map(|layout| (layout, ", run again with other garbage in its outputs and scratch"));
        let fenced = [
            (poisoned[0].at(Placement::BeforeUnmapped), ", with every buffer ending at unmapped memory"),
            (poisoned[1].at(Placement::AfterUnmapped), ", with every buffer starting after unmapped memory"),
        ];
        let (on_shapes, on_listed) = match workload.context.emulated() {
            true => (&repeats[..2], repeats.to_vec()),
            false => (&fenced[..], [&fenced[..], &repeats].concat()),
        };
        let listed = workload.cases.iter().map(|case| {
            (&case.inputs, if case.work > HEAVY_WORK { &on_listed[..1] } else { &on_listed[..] })
        });

        let mut count = 0;
        for (inputs, layouts) in shapes.iter().map(|inputs| (inputs, on_shapes)).chain(listed) {
            let data = workload.try_data(inputs)?;

            for (layout, how) in layouts.iter().chain(&skewed(&inputs.instance)) {
                workload.trial(self.program, &data, *layout, how)?;
                count += 1;
            }
        }
        let how = if workload.context.emulated() {
            "with every access checked"
        } else {
            "beside unmapped memory or repeated"
        };
        self.result.checks.push(CheckRecord::passed(Check::MemoryProbes, format!("{count} runs {how}")));
        Ok(())
    }

    fn sanitize(&mut self, shapes: &[InputSpec], sanitize: Sanitize) -> Outcome<()> {
        let records = if self.workload.context.emulated() {
            vec![
                CheckRecord::passed(Check::Memcheck, "the emulator checked the bounds of every access"),
                CheckRecord::passed(Check::Racecheck, "the emulator checked shared memory for races"),
            ]
        } else {
            let all_inputs = self.workload.cases.iter().map(|case| &case.inputs).chain(shapes);
            sanitize(Replay::new(self.workload, self.program, all_inputs))?
        };
        self.result.checks.extend(records);
        Ok(())
    }
}
