//! Check 4: shapes, values and memory layouts that the kernel's author never saw.

use std::rc::Rc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::fixture::{Fixture, Recipe};
use super::memory::Skew;
use super::shapes::{Budget, branch};
use super::values::Depth;
use super::{Access, Bench, Check, Layout, Program, Replay, shapes, values, wide};
use crate::device::Placement;
use crate::evaluation::CheckRecord;
use crate::spec::{Instance, USUAL_ALIGN, describe_scalars};
use crate::verdict::{Fault, Outcome, Verdict};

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

struct Prober<'a> {
    bench: &'a Bench,
    program: &'a Program,
    /// Probes on which the reference took an earlier runner down.
    fatal: &'a [Dropped],
    /// The greatest share of NaN and infinities that the reference gives in a listed case.
    usual_non_finite: f64,
    result: Probed,
}

impl Bench {
    pub(crate) fn probe(&self, source: &str, fatal: &[Dropped]) -> Outcome<Probed> {
        self.rig.host.begin(Check::ShapeProbes);
        let program = self.program(source)?;
        self.compile_listed(&program)?;
        let mut prober = Prober {
            bench: self,
            program: &program,
            fatal,
            usual_non_finite: 0.0,
            result: Probed::default(),
        };
        for case in &self.cases {
            prober.usual_non_finite = prober.usual_non_finite.max(self.fixture(case)?.non_finite_share);
        }
        let shapes = prober.shapes()?;
        prober.values(&shapes)?;
        prober.memory(&shapes)?;
        prober.sanitize(&shapes)?;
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
    fn fixture(&mut self, recipe: &Recipe) -> Outcome<Option<Rc<Fixture>>> {
        self.answered(recipe, Bench::try_fixture)
    }

    fn answered(
        &mut self,
        recipe: &Recipe,
        answer: fn(&Bench, &Recipe) -> Outcome<Rc<Fixture>>,
    ) -> Outcome<Option<Rc<Fixture>>> {
        let reason = match self.fatal.iter().find(|dropped| dropped.probe == recipe.place) {
            Some(dropped) => dropped.reason.clone(),
            None => match answer(self.bench, recipe) {
                Ok(fixture) if fixture.non_finite_share <= 2.0 * self.usual_non_finite => {
                    return Ok(Some(fixture));
                }
                Ok(_) => "the reference gives NaN or infinity".into(),
                Err(Fault::Kernel(rejection)) if rejection.verdict != Verdict::Crashed => {
                    self.bench.rig.host.watch(None);
                    format!("the reference fails{}", rejection.reason.trim_start_matches(&recipe.place))
                }
                Err(Fault::OutOfMemory(_)) => "the device has too little memory".into(),
                Err(fault) => return Err(fault),
            },
        };
        self.result.dropped.push(Dropped { probe: recipe.place.clone(), reason });
        Ok(None)
    }

    fn record(&mut self, check: Check, count: usize, passed: String, skipped: &str) {
        self.result.checks.push(if count > 0 {
            CheckRecord::passed(check, passed)
        } else {
            CheckRecord::skipped(check, skipped)
        });
    }

    fn recipe(&self, instance: Instance) -> Recipe {
        let place = format!("hidden probe: the shape {}", describe_scalars(&instance.scalars));
        Recipe { hidden: true, ..Recipe::new(place, instance, self.bench.task.seed + 1) }
    }

    /// Runs one shape that is too large for a 32-bit index, if `ranges` has any. Returns what to note of it.
    fn wide_shape(&mut self) -> Outcome<&'static str> {
        let (bench, mut note) = (self.bench, "");
        for limit in wide::LIMITS {
            if bench.cases.iter().any(|case| wide::passes(&case.recipe.instance, limit)) {
                return Ok("");
            }
            let Some(instance) = shapes::base_case(bench)
                .and_then(|base| wide::cheapest_past(&bench.task.problem, base, limit))
            else {
                continue;
            };
            note = "; one past 2³¹ elements could not be run here";
            let half = bench.rig.device.info().total_memory_bytes as usize / 2;
            if !Bench::needs(self.program, &instance).is_ok_and(|bytes| bytes <= half) {
                continue;
            }
            bench.rig.host.claim(Access::Alone)?;
            let ran = self.run_wide(instance, limit)?;
            bench.rig.host.claim(Access::Shared)?;
            if ran {
                return Ok(", and one that needs 64-bit indices");
            }
        }
        Ok(note)
    }

    /// False if memory or the reference falls short.
    fn run_wide(&mut self, instance: Instance, limit: usize) -> Outcome<bool> {
        let (bench, mut recipe) = (self.bench, Recipe { periodic: true, ..self.recipe(instance) });
        recipe.place += ", which needs 64-bit indices";
        let Some(fixture) = self.answered(&recipe, Bench::passing_fixture)? else { return Ok(false) };
        match bench.trial(self.program, &fixture, Layout::USUAL, "") {
            Err(Fault::OutOfMemory(_)) => Ok(false),
            Err(Fault::Kernel(rejection))
                if rejection.verdict == Verdict::Wrong
                    && !wide::reference_reaches(&bench.oracle, &fixture, limit)? =>
            {
                let reason = "the reference never reads the end of its largest input, so its own indices may be too narrow";
                self.result.dropped.push(Dropped { probe: recipe.place, reason: reason.into() });
                Ok(false)
            }
            result => result.map(|()| true),
        }
    }

    /// Returns the shapes that ran.
    fn shapes(&mut self) -> Outcome<Vec<Recipe>> {
        let chosen = shapes::choose(self.bench, self.program)?;
        let plans: Vec<_> =
            chosen.instances.iter().filter_map(|instance| self.program.resolve(instance).ok()).collect();
        self.program
            .build(&plans)
            .map_err(|fault| fault.at("a configuration that only hidden shapes reach"))?;
        let mut ran = Vec::new();
        for instance in chosen.instances {
            let recipe = self.recipe(instance);
            if let Some(fixture) = self.fixture(&recipe)? {
                self.bench.trial(self.program, &fixture, Layout::USUAL, "")?;
                self.bench.check_repeatable(self.program, &fixture)?;
                ran.push(recipe);
            }
        }
        let mut note = format!("{} shapes", ran.len());
        if ran.len() < FEW_SHAPES && !self.bench.task.problem.constraints.is_empty() {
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
    fn unlisted_branches<'a>(&self, shapes: &'a [Recipe]) -> Vec<&'a Recipe> {
        let resolve = |recipe: &Recipe| self.program.resolve(&recipe.instance).ok();
        let mut found = IndexMap::new();
        for (recipe, resolved) in shapes.iter().filter_map(|recipe| Some((recipe, resolve(recipe)?))) {
            let cost = Budget::of(&self.bench.task.problem, &recipe.instance, Some(&resolved));
            let chosen = found.entry(branch(&resolved)).or_insert(recipe);
            if Budget::SMALL.load(cost) <= 1.0 {
                *chosen = recipe;
            }
        }
        for resolved in self.bench.cases.iter().filter_map(|case| resolve(&case.recipe)) {
            found.shift_remove(&branch(&resolved));
        }
        found.into_values().take(PROBED_BRANCHES).collect()
    }

    fn values(&mut self, shapes: &[Recipe]) -> Outcome<()> {
        self.bench.rig.host.begin(Check::ValueProbes);
        let (bench, mut count) = (self.bench, 0);
        let listed = bench.cases.iter().enumerate().map(|(rank, case)| match rank {
            _ if case.work > HEAVY_WORK => (&case.recipe, Depth::MostTelling),
            0 => (&case.recipe, Depth::All),
            _ => (&case.recipe, Depth::Usual),
        });
        let unlisted = self.unlisted_branches(shapes).into_iter().map(|recipe| (recipe, Depth::Usual));
        for alternatives in listed
            .chain(unlisted)
            .flat_map(|(base, depth)| values::probes(bench, &self.program.source, base, depth))
        {
            for recipe in alternatives {
                if let Some(fixture) = self.fixture(&recipe)? {
                    bench.trial(self.program, &fixture, Layout::USUAL, "")?;
                    count += 1;
                    break;
                }
            }
        }
        self.record(Check::ValueProbes, count, format!("{count} sets of values"), "no tensor may be probed");
        Ok(())
    }

    fn memory(&mut self, shapes: &[Recipe]) -> Outcome<()> {
        let bench = self.bench;
        bench.rig.host.begin(Check::MemoryProbes);
        let poisoned = POISONS.map(|poison| Layout { poison, ..Layout::USUAL });
        let repeats =
            poisoned.map(|layout| (layout, ", run again with other garbage in its outputs and scratch"));
        let fenced = [
            (poisoned[0].at(Placement::BeforeUnmapped), ", with every buffer ending at unmapped memory"),
            (poisoned[1].at(Placement::AfterUnmapped), ", with every buffer starting after unmapped memory"),
        ];
        let (on_shapes, on_listed) = match bench.rig.emulated() {
            true => (&repeats[..2], repeats.to_vec()),
            false => (&fenced[..], [&fenced[..], &repeats].concat()),
        };
        let listed = bench.cases.iter().map(|case| {
            (&case.recipe, if case.work > HEAVY_WORK { &on_listed[..1] } else { &on_listed[..] })
        });

        let mut count = 0;
        for (recipe, layouts) in shapes.iter().map(|recipe| (recipe, on_shapes)).chain(listed) {
            let fixture = bench.try_fixture(recipe)?;

            for (layout, how) in layouts.iter().chain(&skewed(&recipe.instance)) {
                bench.trial(self.program, &fixture, *layout, how)?;
                count += 1;
            }
        }
        let how = if bench.rig.emulated() {
            "with every access checked"
        } else {
            "beside unmapped memory or repeated"
        };
        self.result.checks.push(CheckRecord::passed(Check::MemoryProbes, format!("{count} runs {how}")));
        Ok(())
    }

    fn sanitize(&mut self, shapes: &[Recipe]) -> Outcome<()> {
        let records = if self.bench.rig.emulated() {
            vec![
                CheckRecord::passed(Check::Memcheck, "the emulator checked the bounds of every access"),
                CheckRecord::passed(Check::Racecheck, "the emulator checked shared memory for races"),
            ]
        } else {
            let recipes = self.bench.cases.iter().map(|case| &case.recipe).chain(shapes);
            self.bench.rig.host.sanitize(Replay::new(self.bench, self.program, recipes))?
        };
        self.result.checks.extend(records);
        Ok(())
    }
}
