//! Check 4: shapes, values and memory layouts that the kernel's author never saw.

mod memory;
mod narrow;
mod precision;
mod prober;
mod races;
mod real;
mod replay;
mod resize;
mod sampler;
mod sanitizer;
mod schedules;
mod settings;
mod shapes;
mod values;
mod variants;
mod weakness;
pub(crate) mod wide;

use super::implementation::Implementation;
use super::workload::LoadedWorkload;
use crate::spec::{Check, Outcome};
use prober::{Prober, Sanitize};

pub use precision::MOST_ERROR_RATIO;
pub use prober::{Dropped, Probed};
pub(crate) use replay::Replay;

/// In the order that they run. Each fails the kernel or leaves a record, and may use the shapes of `shapes`.
const PROBES: [fn(&mut Prober) -> Outcome<()>; 11] = [
    precision::allclose::run,
    real::run_empty,
    shapes::run,
    values::run,
    real::run,
    precision::run,
    weakness::run,
    memory::run,
    sanitizer::run,
    races::run,
    schedules::run,
];

impl LoadedWorkload {
    /// The first of `plain` that works stands for plain arithmetic.
    pub(crate) fn probe(
        &self,
        source: &str,
        plain: &[Implementation],
        fatal: &[Dropped],
        sanitize: Sanitize,
    ) -> Outcome<Probed> {
        self.context.host.begin(Check::ShapeProbes);
        if let Some(smaller) = self.for_interpreter(source)? {
            return smaller.probe(source, plain, fatal, sanitize);
        }
        let program = self.program(source)?;
        self.compile_listed(&program)?;
        let mut prober = Prober {
            workload: self,
            program: &program,
            plain,
            fatal,
            sanitize,
            shapes: Vec::new(),
            tried: Vec::new(),
            closeness: None,
            usual_non_finite: 0.0,
            result: Probed::default(),
        };
        for case in &self.cases {
            prober.usual_non_finite = prober.usual_non_finite.max(self.data(case)?.non_finite_share);
        }
        PROBES.iter().try_for_each(|probe| probe(&mut prober))?;
        Ok(prober.result)
    }
}
