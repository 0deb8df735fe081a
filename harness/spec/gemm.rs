//! Recognizes a matrix product from a problem's shapes, so that cuBLAS can be its baseline.

use anyhow::{Context, Result};

use super::{Problem, Role};

/// Each matrix's place among the tensors, and for the inputs whether it is stored transposed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct GemmForm {
    pub(crate) a: (usize, bool),
    pub(crate) b: (usize, bool),
    pub(crate) c: usize,
}

impl GemmForm {
    /// Shapes only suggest a product, so cuBLAS's output must still be checked against the reference.
    pub fn of(problem: &Problem) -> Result<Self> {
        Self::find(problem).context(
            "cuBLAS can be the baseline only of one matrix product: two dense inputs shaped [M, K] and [K, N], either \
             perhaps transposed, an output shaped [M, N], and perhaps scalars named alpha and beta\n\
             help: name a .cu file as the baseline instead, or none",
        )
    }

    fn find(problem: &Problem) -> Option<Self> {
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (index, tensor) in problem.signature.tensors().enumerate() {
            let [rows, cols] = &problem.tensors.get(&tensor.name)?.shape.as_ref()?[..] else { return None };
            let restated = problem
                .cases
                .iter()
                .any(|case| case.tensors.get(&tensor.name).is_some_and(|spec| spec.shape.is_some()));
            let is_strided = problem.specs_of(&tensor.name).any(|spec| spec.strides.is_some());
            (tensor.dtype.is_float() && !restated && !is_strided).then_some(())?;
            if tensor.role == Role::Input { &mut inputs } else { &mut outputs }.push((index, [rows, cols]));
        }
        let (&[first, second], &[(c, [m, n])]) = (&inputs[..], &outputs[..]) else { return None };
        let orders = [(first, second), (second, first)].into_iter();
        let mut forms = orders.flat_map(|pair| {
            [(false, false), (false, true), (true, false), (true, true)].map(|flips| (pair, flips))
        });
        forms.find_map(|(((a, left), (b, right)), (flip_a, flip_b))| {
            let (x, y) = (usize::from(flip_a), usize::from(flip_b));
            (left[x] == m && left[1 - x] == right[y] && right[1 - y] == n).then_some(Self {
                a: (a, flip_a),
                b: (b, flip_b),
                c,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn transposes_and_the_order_of_inputs_are_read_from_the_shapes() {
        let form = |p: [&str; 2], q: [&str; 2]| {
            let tensors = json!({"P": {"shape": p}, "Q": {"shape": q}, "C": {"shape": ["M", "N"]}});
            let signature = "void f(const float* P, const float* Q, float* C, int M, int N, int K)";
            GemmForm::find(
                &serde_json::from_value(json!({"signature": signature, "tensors": tensors, "cases": []}))
                    .unwrap(),
            )
            .map(|form| (form.a, form.b))
        };
        assert_eq!(form(["M", "K"], ["K", "N"]), Some(((0, false), (1, false))));
        assert_eq!(form(["N", "K"], ["K", "M"]), Some(((1, true), (0, true))));
        assert_eq!(form(["M", "N"], ["M", "K"]), None);
    }
}
