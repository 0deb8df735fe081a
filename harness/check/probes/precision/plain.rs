//! Plain arithmetic: something that computes the operation in the workload's precision, with no tricks.

use std::rc::Rc;

use super::super::narrow::narrower_type;
use super::super::prober::Prober;
use crate::check::Implementation;
use crate::check::oracle::{Reference, TestData};
use crate::exec::{Launchable, Layout, Outputs, Subject, buffers};
use crate::spec::{DType, Outcome, tokens, words};

pub(super) struct Plain {
    pub(super) name: &'static str,
    way: Way,
}

enum Way {
    Kernel(Rc<dyn Launchable>),
    Torch,
    /// For a reference that rounds as a kernel does, so that nothing is more exact. Other inputs make it round anew.
    MovedInputs,
}

fn in_float32(source: &str) -> String {
    let (mut text, mut end) = (String::new(), 0);
    for (word, start) in tokens(source).filter(|(word, _)| *word == "double") {
        text += &source[end..start];
        text += "float";
        end = start + word.len();
    }
    text + &source[end..]
}

impl Plain {
    /// The first that is right on `data`, and whose errors the reference does not share.
    pub(super) fn choose(prober: &Prober, data: &TestData) -> Outcome<Self> {
        let (workload, tensors) = (prober.workload, &data.inputs.instance.tensors);
        let Reference::Kernel(reference) = &workload.oracle.reference else {
            return Ok(Self { name: "PyTorch", way: Way::Torch });
        };
        let named = |implementation: &Implementation| match implementation {
            Implementation::Cublas => ("cuBLAS", implementation.clone()),
            Implementation::Candidate(source) => {
                ("the initial kernel", Implementation::Kernel(source.clone()))
            }
            _ => ("the baseline", implementation.clone()),
        };
        let has_doubles = tensors.iter().any(|tensor| tensor.dtype == DType::Float64);
        let rounded = (!has_doubles)
            .then(|| ("the reference in float32", Implementation::Kernel(in_float32(&reference.source))));
        for (name, implementation) in prober.plain.iter().map(named).chain(rounded) {
            if let Implementation::Kernel(source) = &implementation
                && ([&prober.program.source, &reference.source].contains(&source)
                    || (workload.interprets(source) && !workload.is_interpreted)
                    || narrower_type(source, tensors, workload.task.precision).is_some())
            {
                continue;
            }
            let Ok(program) = workload.launchable(&implementation) else { continue };
            let plain = Self { name, way: Way::Kernel(program) };
            if plain.serves(
                prober,
                data,
                words(&reference.source).any(|word| word == "double") && !has_doubles,
            )? {
                return Ok(plain);
            }
        }
        Ok(Self { name: "the reference on inputs moved by an ulp", way: Way::MovedInputs })
    }

    fn serves(&self, prober: &Prober, data: &TestData, reference_is_finer: bool) -> Outcome<bool> {
        let (workload, mut differs) = (prober.workload, reference_is_finer);
        let Some(outputs) = self.run(prober, data)? else { return Ok(false) };
        for (expected, got) in data.outputs.iter().zip(outputs.iter().flatten()) {
            differs |=
                workload.context.device.first_difference(got.buffer, expected.values.buffer)?.is_some();
            if !workload.accepts(data, expected, got.buffer)? {
                return Ok(false);
            }
        }
        Ok(differs)
    }

    /// `None` if it fails here, which is no fault of the kernel.
    pub(super) fn run(&self, prober: &Prober, data: &TestData) -> Outcome<Option<Outputs>> {
        let (oracle, start) = (&prober.workload.oracle, buffers(&data.start));
        let mut inputs = data.inputs.clone();
        (inputs.hidden, inputs.place) = (true, format!("{}, for {}", inputs.place, self.name));
        let stage = inputs.stage(Subject::ReferenceOnProbe(inputs.place.clone())).untimed("plain arithmetic");
        let outputs = prober.unless_reference_fails(&inputs, || match &self.way {
            Way::Kernel(program) => oracle.run_kernel(&**program, &inputs, start, Layout::USUAL, stage),
            Way::Torch => oracle.run_torch(&inputs, &start, Some(oracle.precision), stage),
            Way::MovedInputs => oracle.run_moved_by_an_ulp(&inputs, start),
        })?;
        Ok(outputs.ok())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_type_itself_is_replaced() {
        let source = "// kopt: scratch double s[n]\ndouble doubled = double(x) + __double2float_rn(y);";
        let rounded = "// kopt: scratch float s[n]\nfloat doubled = float(x) + __double2float_rn(y);";
        assert_eq!(super::in_float32(source), rounded);
    }
}
