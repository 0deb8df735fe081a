//! What can be checked and timed: a kernel file, or a vendor library's call.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Bench;
use crate::device::{Buffer, Call, Gemm, Matrix, Module};
use crate::spec::{GemmForm, Instance, Limits, Precision, ResolvedScratch, Tuned};
use crate::torch::is_script;
use crate::verdict::{Fault, Outcome, Verdict};

pub(crate) trait Contender {
    fn tuned(&self, _instance: &Instance) -> Tuned {
        Tuned::new()
    }

    fn scratch(&self, _instance: &Instance) -> Outcome<Vec<ResolvedScratch>> {
        Ok(Vec::new())
    }

    /// `buffers` holds the tensors and then the scratch. The call has no resets yet.
    fn bind(&self, instance: &Instance, buffers: &[Buffer]) -> Outcome<Call>;

    /// The `prepare` launches, if there are any, with the indices of the scratch that they fill.
    fn preparation(&self, _instance: &Instance, _buffers: &[Buffer]) -> Outcome<Option<(Call, Vec<usize>)>> {
        Ok(None)
    }

    /// A call with no memory behind it: enough to check its arguments, or to survey it.
    fn dry_call(&self, instance: &Instance) -> Outcome<Call> {
        let scratch = self.scratch(instance)?;
        let sizes = instance
            .tensors
            .iter()
            .map(|tensor| tensor.span_bytes())
            .chain(scratch.iter().map(|scratch| scratch.bytes));
        let buffers: Vec<_> = sizes.map(|bytes| Buffer { address: 0, bytes }).collect();
        self.preparation(instance, &buffers)?;
        self.bind(instance, &buffers)
    }
}

/// A contender, as a client names it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entrant {
    Candidate(String),
    /// A kernel that candidates are set against, and so is not held to the user's limits.
    Kernel(String),
    Cublas,
    /// The reference itself, where that is PyTorch code. A workload names the compiled form, and gets the faster.
    Torch {
        compiled: bool,
    },
}

impl Entrant {
    pub fn reference(source: &str) -> Self {
        if is_script(source) { Self::Torch { compiled: false } } else { Self::Kernel(source.into()) }
    }

    pub fn is_torch(&self) -> bool {
        matches!(self, Self::Torch { .. })
    }
}

impl Bench {
    pub(crate) fn contender(&self, entrant: &Entrant) -> Outcome<Rc<dyn Contender>> {
        let program = match entrant {
            Entrant::Candidate(source) => self.program(source)?,
            Entrant::Kernel(source) => self.program_within(source, Limits::default())?,
            Entrant::Torch { .. } => {
                return Err(Fault::kernel(Verdict::Unsupported, "PyTorch is timed in its own process"));
            }
            Entrant::Cublas if self.rig.emulated() => {
                return Err(Fault::kernel(Verdict::Unsupported, "cuBLAS needs a GPU"));
            }
            Entrant::Cublas => {
                return Ok(Rc::new(Cublas {
                    form: GemmForm::of(&self.task.problem)?,
                    precision: self.task.precision,
                }));
            }
        };
        self.compile_listed(&program)?;
        Ok(program)
    }
}

struct Cublas {
    form: GemmForm,
    precision: Precision,
}

impl Contender for Cublas {
    fn bind(&self, instance: &Instance, buffers: &[Buffer]) -> Outcome<Call> {
        let GemmForm { a, b, c } = self.form;
        let matrix = |(index, transposed): (usize, bool)| Matrix {
            buffer: buffers[index],
            dtype: instance.tensors[index].dtype,
            transposed,
        };
        let (output, scalar) =
            (&instance.tensors[c], |name: &str| instance.scalars.get(name).map(|value| value.as_f64()));
        let gemm = Gemm {
            a: matrix(a),
            b: matrix(b),
            c: matrix((c, false)),
            sizes: [output.shape[0], output.shape[1], instance.tensors[a.0].shape[usize::from(!a.1)]],
            alpha: scalar("alpha").unwrap_or(1.0),
            beta: scalar("beta").unwrap_or(output.data.is_some().into()),
            precision: self.precision,
        };
        Ok(Call { module: Module(usize::MAX), library: Some(gemm), ..Call::default() })
    }
}
