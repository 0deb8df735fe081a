//! Refuses a kernel whose text would be other code for the export's compiler than for the one that checked it.

use anyhow::{Result, bail};
use kopt_harness::lang::cuda::fold_header;
use kopt_harness::spec::{blank_comments, directive, words};

use super::Target;
use super::exporter::Form;
use crate::support::plain::one_line;

/// How the macros start that tell the emulator, NVRTC and nvcc with its host compiler apart.
const TELLING: &str = "__KOPT_EMULATOR__ __CUDACC_ __NVCC __CUDA_API_VER __CUDA_ARCH_LIST__ CUDA_VERSION CUDART_VERSION \
    __GNUC __GNUG__ __clang _MSC_ __NVCOMPILER _WIN32 _WIN64 __linux __unix __APPLE__ __x86_64 __aarch64__ \
    __has_include __has_builtin __has_attribute";

fn differs(name: &str, emulated: bool, target: Target) -> bool {
    let (checked_by_nvrtc, built_by_nvrtc) = (!emulated, target.writer().cuda == Form::Cubins);
    match name {
        "__CUDACC__" => false,
        "__KOPT_EMULATOR__" => emulated,
        "__CUDACC_RTC__" => checked_by_nvrtc != built_by_nvrtc,
        _ if checked_by_nvrtc && built_by_nvrtc => false,
        _ => TELLING.split_whitespace().any(|start| name.starts_with(start)),
    }
}

/// Whether `lines` open with a condition that only includes headers or stops the build, up to its `#endif`.
fn is_harmless(lines: &[&str]) -> bool {
    let mut depth = 0;
    for line in lines {
        match directive(line).as_deref() {
            Some(["if" | "ifdef" | "ifndef", ..]) => depth += 1,
            Some(["elif", ..]) => depth = depth.max(1),
            _ if depth == 0 => return false,
            Some(["endif", ..]) if depth == 1 => return true,
            Some(["endif", ..]) => depth -= 1,
            Some(["else" | "include" | "error", ..] | ["pragma", "unroll" | "once", ..]) => {}
            None if matches!(words(line).next(), None | Some("static_assert")) => {}
            _ => return false,
        }
    }
    false
}

/// The branches of `kopt.cuh` are kopt's to check, and so are passed over.
pub(super) fn require_checked(source: &str, emulated: bool, target: Target) -> Result<()> {
    let code = blank_comments(&fold_header(source));
    let lines: Vec<&str> = code.lines().collect();
    for (at, line) in lines.iter().enumerate() {
        let name = words(line).find(|word| differs(word, emulated, target));
        let Some(name) = name.filter(|_| !is_harmless(&lines[at..])) else { continue };
        let (checker, remedy) = match emulated {
            true => ("the emulator", "resume the run on a GPU"),
            false => ("NVRTC", "export --to torch or --to rust"),
        };
        let builder = if target.writer().cuda == Form::Cubins { "NVRTC" } else { "nvcc" };
        bail!(
            "the export could run code that was never checked: the kernel has `{}`, and {name} may differ \
             between {checker}, which checked it, and {builder}, which builds the export\n\
             help: {remedy}, or start a run from a kernel that does not use {name}",
            one_line(line.trim(), 120)
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From the emulator to nvcc and to NVRTC, and then from a GPU to each.
    fn refusals(source: &str) -> [bool; 4] {
        [(true, Target::Cpp), (true, Target::Torch), (false, Target::Cpp), (false, Target::Rust)]
            .map(|(emulated, target)| require_checked(source, emulated, target).is_err())
    }

    #[test]
    fn a_branch_is_refused_where_the_compilers_may_disagree() {
        for (name, expected) in [
            ("__CUDACC_RTC__", [false, true, true, false]),
            ("__KOPT_EMULATOR__", [true, true, false, false]),
            ("__NVCC__", [true, true, true, false]),
            ("__CUDACC_VER_MAJOR__", [true, true, true, false]),
            ("__CUDACC__", [false; 4]),
        ] {
            let nested = format!("#if A\n#elif {name}\n#if B\n#endif\n#else\nf();\n#endif\n");
            for source in
                [format!("#ifdef {name}\n#define BIAS 1\n#endif\n"), format!("int a = {name};"), nested]
            {
                assert_eq!(refusals(&source), expected, "{source}");
            }
        }
        let fault = require_checked("#ifdef __NVCC__\nf();\n#endif", false, Target::Cpp).unwrap_err();
        assert!(fault.to_string().contains("`#ifdef __NVCC__`"), "{fault}");
    }

    #[test]
    fn includes_comments_and_kopts_own_header_pass() {
        let guarded = "#ifndef __CUDACC_RTC__\n#include <cstdint>\n#endif\nf(); // __NVCC__\n";
        let with_header = kopt_harness::lang::cuda::inline_header("#include <kopt.cuh>\n");
        assert!(with_header.contains("__KOPT_EMULATOR__"));
        assert_eq!([refusals(guarded), refusals(&with_header)], [[false; 4]; 2]);
    }
}
