//! Finds the built-in workload that a model can learn most from, if there is one.

use kopt_harness::lang::{CUDA, Language};
use kopt_harness::spec::Operation::{self, *};
use kopt_harness::spec::{DeviceInfo, ProductType};

use super::Outline;
use super::formats::builtin::{Builtin, builtins};

/// How much a fast kernel for one teaches of the other, from 0 to 1. Any other pair would mislead.
const KIN: [(Operation, Operation, f64); 11] = [
    (LayerNorm, RmsNorm, 0.8),
    (GroupNorm, BatchNorm, 0.7),
    (GroupNorm, LayerNorm, 0.5),
    (Softmax, CrossEntropy, 0.7),
    (Reduction, RmsNorm, 0.4),
    (Attention, CachedAttention, 0.3),
    (Convolution, Product, 0.3),
    (Depthwise, Pooling, 0.7),
    (Resampling, Pooling, 0.4),
    (Resampling, Depthwise, 0.4),
    (Reduction, CrossEntropy, 0.3),
];

/// With its best kernel for the device. The heaviest operations must be alike, and the rest only choose among those.
pub(crate) fn nearest(
    wanted: &Outline,
    language: &Language,
    device: &DeviceInfo,
) -> Option<(Builtin, String)> {
    let scored = |builtin: Builtin| Some((likeness(wanted, &builtin.outline()?)?, builtin));
    let mut near = Vec::from_iter(builtins().filter_map(scored));
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    let kernel = |builtin: &Builtin| match language == &CUDA {
        true => builtin.best_kernel_for(device),
        false => {
            let file = language.prompts.get_file(format!("examples/{}", language.file(builtin.name())))?;
            Some(file.contents_utf8()?.replace("\r\n", "\n"))
        }
    };
    near.into_iter().find_map(|(_, builtin)| kernel(&builtin).map(|source| (builtin, source)))
}

fn likeness(wanted: &Outline, known: &Outline) -> Option<f64> {
    let (main, other) = (*wanted.operations.first()?, *known.operations.first()?);
    let pair = KIN.into_iter().find(|(a, b, _)| [(*a, *b), (*b, *a)].contains(&(main, other)));
    let kinship = if main == other { 1.0 } else { pair?.2 };
    let types = match (wanted.product_type, known.product_type) {
        (a, b) if a == b => 1.0,
        // A type decides a product's instructions, and little of any other kernel.
        _ if main != Product => 0.95,
        (ProductType::Int8, ProductType::Fp8) | (ProductType::Float64, ProductType::Float32) => 0.9,
        (ProductType::Float32 | ProductType::Float64, _) | (_, ProductType::Float32) => 0.4,
        _ => 0.6,
    };
    let passes = if wanted.has_backward == known.has_backward { 1.0 } else { 0.7 };
    let shared = wanted.operations.iter().filter(|each| known.operations.contains(each)).count();
    let either = wanted.operations.len() + known.operations.len() - shared;
    Some(kinship * types * passes + 0.1 * shared as f64 / either as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example(operations: &str, product_type: ProductType, has_backward: bool) -> &'static str {
        let operations = serde_json::from_value(operations.split_whitespace().collect()).unwrap();
        let found =
            nearest(&Outline { operations, has_backward, product_type }, &CUDA, &DeviceInfo::emulator());
        found.map_or("none", |(builtin, _)| builtin.name())
    }

    #[test]
    fn the_example_shares_the_heaviest_operation_or_there_is_none() {
        use ProductType::*;
        let cases = [
            ("product softmax", Float32, "sgemm"),
            ("product elementwise", Half, "linear-bf16"),
            ("product reduction", Tf32, "linear-tf32"),
            ("product", Int8, "gemm-fp8"),
            ("convolution layer_norm elementwise", Tf32, "conv"),
            ("product", Half, "gemm-bf16"),
            ("attention product layer_norm", Float32, "attention"),
            ("softmax elementwise", Float32, "softmax"),
            ("layer_norm elementwise", Float32, "layernorm"),
            ("rms_norm", Half, "rmsnorm"),
            ("reduction elementwise", Half, "reduce"),
            ("matrix_vector", Float32, "decode-mlp"),
            ("cached_attention", Half, "decode-attention"),
            ("pooling", Float32, "depthwise"),
            ("batch_norm elementwise", Float32, "groupnorm"),
            ("resampling", Half, "preprocess"),
            ("elementwise", Float32, "rope"),
            ("convolution pooling", Float32, "conv"),
            ("scan elementwise", Float32, "none"),
            ("sorting softmax", Half, "none"),
            ("column_reduction", Float32, "none"),
            ("", Float32, "none"),
        ];
        for (operations, product_type, wanted) in cases {
            assert_eq!(example(operations, product_type, false), wanted, "{operations}, {product_type:?}");
        }
        assert_eq!(example("product cross_entropy", Half, true), "linear-cross-entropy-backward");
        assert_eq!(example("layer_norm", Half, true), "rmsnorm-backward");
        assert_eq!(example("product", Half, true), "linear-cross-entropy-backward");
    }
}
