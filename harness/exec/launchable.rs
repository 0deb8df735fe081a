//! What can be run on a case's buffers: a kernel file, or a vendor library's call.

use crate::device::{Buffer, Call, Gemm, Matrix, Module};
use crate::spec::{GemmForm, Instance, Outcome, Precision, ResolvedScratch, Tuned};

pub(crate) trait Launchable {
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

pub(crate) struct Cublas {
    pub(crate) form: GemmForm,
    pub(crate) precision: Precision,
}

impl Launchable for Cublas {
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
