//! The names that an export shows its users, where the workload's own would not build.
//!
//! Behind its public functions an export puts `t_` or `s_` before each name, so only these can clash.

use kopt_harness::spec::{Language, Signature};

/// Prefixed in every language.
const TAKEN: &str = "and as assert async await box crate def del dyn elif except finally fn from gen global impl import in is \
    lambda let loop macro match mod move mut nonlocal not or pass pub raise ref self super trait type unsafe use \
    where with yield None True False torch stream scratch scratch_bytes prepared bits ceil_div least modulo most \
    next_pow2 quotient span launch encode failure padded float Kernel Plan";

/// Its keywords, and the lower-case macros of its compilers and standard headers.
const CPP: &str = "alignas alignof and_eq asm auto bitand bitor bool break case catch class compl concept const_cast \
    consteval constexpr constinit continue co_await co_return co_yield decltype default delete do double \
    dynamic_cast else enum explicit export extern false for friend goto if inline mutable namespace new noexcept \
    not_eq nullptr operator or_eq private protected public register reinterpret_cast requires return sizeof static \
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid typename \
    typeof union using virtual void while xor xor_eq errno linux unix stdin stdout stderr math_errhandling";

const PYTHON: &str = "and as assert async await break class continue def del elif else except finally for from global \
    if import in is lambda nonlocal not or pass raise return try while with yield None True False";

/// The modules of a `torch` export, and what it offers beside the function.
const PACKAGE: &str = "_arithmetic _autocast _call _driver _eager _fallback _gradient _kernels _known _launch _layout \
    _library _no_gradient _copyable _entry _operator _plan _reference _refusal _run _sizing _source _spec _terms _traced \
    _workload layers allow_any_card set_strict \
    FallbackWarning Model";

/// Keywords where PyTorch reads an operator's schema, though not in Python.
const SCHEMA: &str = "Ellipsis NoneType";

/// Its keywords, and what a parameter's name would be read as a pattern of.
const RUST: &str = "abstract become break continue do else enum extern false final for if override priv return Self \
    static struct true try typeof unsized virtual while Some Ok Err CUBINS";

/// Without `.h`: those of C, and those that an export's own `#include` lines or `kopt.cuh` bring in.
const HEADERS: &str = "alloca assert complex corecrt crtdefs ctype endian errno features fenv float inttypes limits locale \
    malloc math memory pthread sal sched setjmp signal stdarg stdbool stddef stdint stdio stdlib string strings \
    syslimits time uchar unistd vadefs vcruntime wchar wctype builtin_types channel_descriptor cooperative_groups \
    cuda cuda_awbarrier cuda_bf16 cuda_device_runtime_api cuda_fp16 cuda_fp4 cuda_fp6 cuda_fp8 cuda_pipeline \
    cuda_pipeline_helpers cuda_pipeline_primitives cuda_runtime cuda_runtime_api device_atomic_functions \
    device_launch_parameters device_types driver_functions driver_types library_types math_constants mma \
    sm_20_atomic_functions sm_20_intrinsics sm_30_intrinsics sm_32_atomic_functions sm_32_intrinsics \
    sm_35_atomic_functions sm_35_intrinsics sm_60_atomic_functions sm_61_intrinsics surface_indirect_functions \
    surface_types texture_indirect_functions texture_types vector_functions vector_types";

pub(super) fn is_among(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|word| word == name)
}

fn is_taken(name: &str, language: Language) -> bool {
    let may_be_macro = name.len() > 2 && !name.contains(|c: char| c.is_ascii_lowercase());
    is_among(TAKEN, name)
        || name.starts_with("s_")
        || name.starts_with('_')
        || match language {
            Language::Cpp => {
                is_among(CPP, name) || may_be_macro || name.starts_with("cuda") || name.ends_with("_t")
            }
            Language::Python => is_among(PYTHON, name) || is_among(SCHEMA, name),
            Language::Rust => is_among(RUST, name),
        }
}

/// With `arg_` before it, as often as it takes to be free.
pub(super) fn parameter(name: &str, signature: &Signature, language: Language) -> String {
    let mut free = name.to_owned();
    while is_taken(&free, language) || (free != name && signature.operand(&free).is_some()) {
        free.insert_str(0, "arg_");
        // Else a name that is taken for how it ends would stay so.
        free.extend(is_taken(&free, language).then_some('_'));
    }
    free
}

fn suffixed(name: &str, is_taken: bool) -> String {
    format!("{name}{}", if is_taken { "_" } else { "" })
}

pub(super) fn is_python_keyword(name: &str) -> bool {
    is_among(PYTHON, name)
}

pub(super) fn python_function(name: &str) -> String {
    suffixed(name, is_python_keyword(name) || is_among(PACKAGE, name))
}

/// In `torch.ops`, where a namespace has a `name` of its own.
pub(super) fn operator(name: &str) -> String {
    let name = name.trim_start_matches('_');
    suffixed(name, is_among(PYTHON, name) || is_among(SCHEMA, name) || name == "name")
}

/// Under `-I.` the export's header would hide another of its name, on some file systems in either case.
pub(super) fn cpp_file(name: &str, source: &str) -> String {
    let is_included = ['<', '"'].iter().any(|open| source.contains(&format!("{open}{name}.h")));
    suffixed(name, is_included || is_among(HEADERS, &name.to_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_hides_none_that_the_export_includes() {
        let files = ["cuda", "Math", "cuda_fp16", "nvml", "cuda_gemm"]
            .map(|name| cpp_file(name, "#include <nvml.h>"));
        assert_eq!(files, ["cuda_", "Math_", "cuda_fp16_", "nvml_", "cuda_gemm"]);
    }

    #[test]
    fn a_prefixed_name_is_no_other_parameters() {
        let signature: Signature = "void f(float* in, int arg_in, int size_t, int n)".parse().unwrap();
        let names = signature.operands.iter().map(|each| parameter(&each.name, &signature, Language::Cpp));
        assert_eq!(Vec::from_iter(names), ["arg_arg_in", "arg_in", "arg_size_t_", "n"]);
    }
}
