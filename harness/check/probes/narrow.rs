//! Whether a kernel computes in a narrower type than its workload has or allows.

use super::prober::Prober;
use crate::check::tolerance::ulp;
use crate::exec::has_wide_range;
use crate::lang::cuda::fold_header;
use crate::spec::{DType, Precision, Tensor, blank_only_comments, is_triton, without_python_comments, words};

/// What a kernel cannot use each type without. TF32 has half's precision, and float32's range.
const SIGNS: [(&str, DType, &[&str]); 5] = [
    ("fp8", DType::Float8E4m3, &["cuda_fp8", "__nv_fp8", "e4m3", "e5m2"]),
    ("int8", DType::Bfloat16, &["__dp4a", ".s8.s8", ".u8.u8", ".s8.u8", ".u8.s8"]),
    ("bfloat16", DType::Bfloat16, &["cuda_bf16", "bfloat16", ".bf16"]),
    ("half", DType::Float16, &["cuda_fp16", "__half", "2half", "<half>", "<half,", ".f16"]),
    ("TF32", DType::Float16, &["tf32", "0xffffe000"]),
];

/// Triton's names for the same types. Its inline assembly shows by [`SIGNS`].
fn named_in_triton(code: &str, name: &str) -> bool {
    let has = |wanted: &str| words(code).any(|word| word == wanted);
    let products = words(code).filter(|word| *word == "dot").count();
    let exact = code.replace(' ', "").matches("rounding=false").count() + code.matches("ieee").count();
    match name {
        "fp8" => code.contains("float8") || has("dot_scaled"),
        "half" => has("float16"),
        // It is what `tl.dot` makes of float32, unless it is told otherwise.
        "TF32" => products > exact,
        _ => false,
    }
}

fn named_in(source: &str) -> impl Iterator<Item = (&'static str, DType)> {
    let is_triton = is_triton(source);
    let (code, float) = match is_triton {
        true => (without_python_comments(source).to_lowercase().replace("allow_tf32", "rounding"), "float32"),
        false => (blank_only_comments(&fold_header(source)).to_lowercase(), "float"),
    };
    let floats = words(&code).any(|word| word == float).then_some(("float32", DType::Float32));
    // The type of kopt.cuh, which `int8_t` must not be taken for.
    let has_int8 = words(&code).any(|word| word == "int8");
    let found = SIGNS.into_iter().filter(move |(name, _, signs)| {
        (is_triton && named_in_triton(&code, name))
            || (*name == "int8" && has_int8)
            || signs.iter().any(|sign| code.contains(sign))
    });
    found.map(|(name, dtype, _)| (name, dtype)).chain(floats)
}

/// A tolerance of the user's own says what they accept.
fn has_own_tolerance(tensors: &[Tensor]) -> bool {
    tensors.iter().any(|tensor| {
        tensor.dtype.is_float() && [tensor.rtol, tensor.atol].into_iter().flatten().any(|bound| bound > 0.0)
    })
}

/// The name of the least exact type that the source uses, if the workload has and allows none so coarse.
pub(super) fn narrower_type(source: &str, tensors: &[Tensor], precision: Precision) -> Option<&'static str> {
    let floats = tensors.iter().filter(|tensor| tensor.dtype.is_float());
    let allowed = floats.map(|tensor| ulp(tensor.dtype, precision)).reduce(f64::max)?;
    let has_bytes = tensors.iter().any(|tensor| matches!(tensor.dtype, DType::Int8 | DType::Uint8));
    named_in(source)
        .filter(|(name, _)| *name != "int8" || !has_bytes)
        .find(|(_, dtype)| ulp(*dtype, Precision::Full) > allowed && !has_own_tolerance(tensors))
        .map(|(name, _)| name)
}

/// Whether the kernel uses a type with less range than any that the workload has or allows.
pub(super) fn lacks_range(prober: &Prober, tensors: &[Tensor]) -> bool {
    prober.workload.task.precision != Precision::Fp16
        && !has_own_tolerance(tensors)
        && tensors.iter().all(|tensor| !tensor.dtype.is_float() || has_wide_range(tensor.dtype))
        && named_in(&prober.program.source).any(|(name, _)| matches!(name, "half" | "fp8"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lang::cuda::inline_header;
    use crate::spec::Problem;

    #[test]
    fn only_a_coarser_type_than_the_workload_has_or_allows_is_narrower() {
        let cases = [
            ("float", Precision::Full, "int half = n / 2; // not __half", None),
            ("float", Precision::Full, "#include <kopt.cuh>\nkopt::block_reduce(v);", None),
            ("float", Precision::Full, "kopt::wgmma<__nv_bfloat16>(d, a, b);", Some("bfloat16")),
            ("float", Precision::Full, "asm(\"cvt.rna.tf32.f32 %0, %1;\");", Some("TF32")),
            ("float", Precision::Tf32, "__half2 h;", None),
            ("float", Precision::Tf32, "__nv_bfloat16 h;", Some("bfloat16")),
            ("__half", Precision::Full, "__half2 h; float sum;", None),
            ("__nv_bfloat16", Precision::Full, "__nv_fp8_e4m3 q;", Some("fp8")),
            ("__half", Precision::Full, "kopt::mma<kopt::E4m3>(d, a, b, c);", Some("fp8")),
            ("float", Precision::Full, "Portable<kopt::Tf32, 128, 128, 3>", Some("TF32")),
            ("float", Precision::Full, "Portable<kopt::Int8, 128, 128, 3>", Some("int8")),
            ("float", Precision::Full, "uint8_t flag; int8_t sign;", None),
            ("double", Precision::Full, "float sum;", Some("float32")),
        ];
        let in_triton = [
            ("float", Precision::Full, "s = tl.sum(v.to(tl.float32)) // 2  # not tl.float16", None),
            ("float", Precision::Full, "h = n // 2 + v.to(tl.float16)", Some("half")),
            ("float", Precision::Full, "c = tl.dot(a, b)", Some("TF32")),
            ("float", Precision::Full, "c = tl.dot(a, b, input_precision='ieee')", None),
            ("float", Precision::Full, "c = tl.dot(a, b, allow_tf32=False)", None),
            ("float", Precision::Tf32, "c = tl.dot(a, b)", None),
            ("__half", Precision::Full, "c = tl.dot(a, b).to(tl.float16)", None),
            ("__half", Precision::Full, "q = a.to(tl.float8e4nv)", Some("fp8")),
            ("double", Precision::Full, "s = v.to(tl.float32)", Some("float32")),
        ];
        let in_triton = in_triton.map(|(kind, precision, line, narrower)| {
            (kind, precision, format!("import triton\n@triton.jit\ndef k():\n    {line}\n"), narrower)
        });
        let cases = cases
            .map(|(kind, precision, source, narrower)| (kind, precision, inline_header(source), narrower));
        for (kind, precision, source, narrower) in cases.into_iter().chain(in_triton) {
            let problem = format!(
                r#"{{"signature": "void f({kind}* y)", "tensors": {{"y": {{"shape": [4]}}}}, "cases": [{{}}]}}"#
            );
            let problem: Problem = serde_json::from_str(&problem).unwrap();
            let tensors = problem.instance(&problem.cases[0]).unwrap().tensors;
            assert_eq!(narrower_type(&source, &tensors, precision), narrower, "{source}");
        }
    }
}
