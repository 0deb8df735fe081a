//! Check 4: shapes, values and memory layouts that the kernel's author never saw.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::fixture::{Fixture, Recipe};
use super::{Bench, Check, Layout, Program, Replay, shapes, values};
use crate::device::Placement;
use crate::evaluation::CheckRecord;
use crate::spec::describe_scalars;
use crate::verdict::{Fault, Outcome, Verdict};

/// More runs of each listed case, for races that show only now and then.
const REPEATS: usize = 3;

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
            prober.usual_non_finite =
                prober.usual_non_finite.max(self.fixture(case)?.non_finite_share(&self.rig)?);
        }
        let shapes = prober.shapes()?;
        prober.values()?;
        prober.memory(&shapes)?;
        prober.sanitize(&shapes)?;
        Ok(prober.result)
    }
}

impl Prober<'_> {
    /// `None` if the reference overflows or fails here. A crash is passed up, since it needs a new runner.
    fn fixture(&mut self, recipe: &Recipe) -> Outcome<Option<Rc<Fixture>>> {
        let reason = match self.fatal.iter().find(|dropped| dropped.probe == recipe.place) {
            Some(dropped) => dropped.reason.clone(),
            None => match self.bench.try_fixture(recipe) {
                Ok(fixture) if fixture.non_finite_share(&self.bench.rig)? <= 2.0 * self.usual_non_finite => {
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
            let place = format!("hidden probe: the shape {}", describe_scalars(&instance.scalars));
            let recipe = Recipe { hidden: true, ..Recipe::new(place, instance, self.bench.task.seed + 1) };
            if let Some(fixture) = self.fixture(&recipe)? {
                self.bench.trial(self.program, &fixture, Layout::USUAL, "")?;
                ran.push(recipe);
            }
        }
        let mut note = format!("{} shapes", ran.len());
        if chosen.unreached > 0 {
            note += &format!("; {} of the plan's branches need shapes too large to try", chosen.unreached);
        }
        self.record(Check::ShapeProbes, ran.len(), note, "the workload has no `ranges` to draw shapes from");
        Ok(ran)
    }

    fn values(&mut self) -> Outcome<()> {
        self.bench.rig.host.begin(Check::ValueProbes);
        let (bench, mut count) = (self.bench, 0);
        for alternatives in bench.cases.iter().flat_map(|case| values::probes(bench, case)) {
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
        let repeat = (Layout::OTHER_POISON, ", run again with other garbage in its outputs and scratch");
        let fenced = [
            (
                Layout::OTHER_POISON.at(Placement::BeforeUnmapped),
                ", with every buffer ending at unmapped memory",
            ),
            (
                Layout::USUAL.at(Placement::AfterUnmapped),
                ", with every buffer starting after unmapped memory",
            ),
        ];
        let (on_shapes, on_listed) = match bench.rig.emulated() {
            true => (vec![repeat], vec![repeat]),
            false => (fenced.to_vec(), [&fenced[..], &[repeat; REPEATS]].concat()),
        };
        let listed = bench.cases.iter().map(|case| (&case.recipe, &on_listed));
        let mut count = 0;
        for (recipe, layouts) in shapes.iter().map(|recipe| (recipe, &on_shapes)).chain(listed) {
            let fixture = bench.try_fixture(recipe)?;
            layouts.iter().try_for_each(|(layout, how)| bench.trial(self.program, &fixture, *layout, how))?;
            count += layouts.len();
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
