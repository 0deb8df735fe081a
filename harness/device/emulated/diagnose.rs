//! Tells a kernel that is wrong from one that needs what the emulator lacks.

use std::fmt::Display;
use std::path::Path;

use crate::spec::{Fault, Verdict};

const MAX_LOG_LINES: usize = 30;
const MAX_LINE_CHARS: usize = 300;

/// How the names of CUDA's headers start.
const CUDA_HEADERS: &str =
    "cu mma.h crt/ nv thrust/ cooperative_groups sm_ device_ texture_ surface_ builtin_types";

/// How the names start in those families of intrinsics of which the prelude lacks some members.
const CUDA_NAMES: &str = "__fadd_ __fsub_ __fmul_ __fdiv_ __fmaf_ __frcp_ __fsqrt_ __fadd2_ __fmul2_ __ffma2_ \
    __dadd_ __dsub_ __dmul_ __ddiv_ __fma_ __drcp_ __dsqrt_ __int2 __uint2 __ll2 __ull2 __double2 __half2 __bfloat162 \
    __hb __heq __hne __hlt __hle __hgt __hge __hcmadd __vabs __vadd __vavg __vcmp __vhadd __vi __vneg __vsad __vset \
    __vsub __dp2a __fns __cvta_ __nv_ __mbarrier_ __pipeline_ __cluster __barrier_sync __prof_trigger __isGrid \
    __isCtaShared __isClusterShared make_bfloat16 htanh_ h2tanh_ erfinv erfcinv erfcx normcdfinv norm3d norm4d rnorm \
    normf rhypot remquo scalbln cyl_bessel j0f j1f jnf y0f y1f ynf clock tex1D tex2D tex3D surf1D surf2D surf3D \
    cuda cuComplex cuFloat cuDouble curand malloc";

/// How the names start in the parts of `kopt.cuh` that need sm_90.
const HOPPER_NAMES: &str =
    "Hopper wgmma tma_ cluster_sync group_sync group_arrive fence_async shrink_registers grow_registers";
/// The rest of those. A kernel may use them for its own, so they count only after `kopt::`.
const COMMON_HOPPER_NAMES: [&str; 4] = ["Barrier", "Ring", "Operand", "mapped"];

pub(super) fn unsupported(feature: impl Display) -> Fault {
    Fault::kernel(Verdict::Unsupported, format!("the CPU emulator cannot run {feature}; it needs a GPU"))
}

/// The feature that a word of preprocessed source gives away, if the emulator lacks it.
pub(super) fn unsupported_word(word: &str) -> Option<&'static str> {
    Some(match word {
        "asm" | "__asm" | "__asm__" => "inline PTX",
        "nvcuda" => "tensor cores",
        "__cluster_dims__" | "this_cluster" => "thread block clusters",
        "this_grid" => "grid-wide cooperative groups",
        "CUtensorMap" | "CUtensorMap_st" => "tensor maps",
        _ => return None,
    })
}

/// Drops the paths of temporary files, and the lines that only locate the prelude.
pub(super) fn tidy(log: &str, prepared: &Path) -> String {
    let log = ["prelude/", "include/", ""]
        .iter()
        .fold(log.to_owned(), |log, folder| log.replace(&format!("{}/{folder}", prepared.display()), ""));
    let is_noise = |line: &str| {
        line.starts_with("In file included from")
            || line.trim_start().starts_with("from ")
            || line.starts_with("compilation terminated")
            || (line.starts_with("kopt_") && line.contains(" note: "))
    };
    log.lines().filter(|line| !is_noise(line)).flat_map(|line| [line, "\n"]).collect()
}

pub(super) fn shorten(log: &str) -> String {
    let mut lines: Vec<String> =
        log.lines().take(MAX_LOG_LINES).map(|line| line.chars().take(MAX_LINE_CHARS).collect()).collect();
    let omitted = log.lines().count() - lines.len();
    if omitted > 0 {
        lines.push(format!("({omitted} more lines)"));
    }
    lines.join("\n")
}

/// The first error decides, since later ones often follow from it.
pub(super) fn failure(log: &str) -> Fault {
    let first_error = log.lines().find(|line| line.contains("error: "));
    if let Some(line) = first_error
        && let Some(feature) = missing_feature(line)
    {
        let place: Vec<&str> = line.split(':').take(2).collect();
        let place = if place[0] == "kernel.cu" { format!(" ({})", place.join(":")) } else { String::new() };
        return unsupported(feature + &place);
    }
    let errors: Vec<&str> = log.lines().filter(|line| !line.contains(" warning: ")).collect();
    Fault::kernel(Verdict::CompileError, shorten(&errors.join("\n")))
}

/// Reads the wording of both GCC and Clang.
fn missing_feature(line: &str) -> Option<String> {
    let message = line.split_once("error: ")?.1;
    let message = message.split("; did you mean").next()?;
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let starts_with_any =
        |name: &str, starts: &str| starts.split_whitespace().any(|start| name.starts_with(start));
    let quoted: Vec<&str> = message.split('\'').skip(1).step_by(2).collect();

    if let Some((_, feature)) = message.rsplit_once("kopt_unsupported: ") {
        return Some(feature.trim_end_matches('"').to_owned());
    }
    if says(&["No such file", "file not found"]) {
        let header = quoted.first().copied().or(message.split(':').next())?;
        return starts_with_any(header, CUDA_HEADERS).then(|| format!("code that includes <{header}>"));
    }
    let undeclared =
        ["not declared", "not been declared", "undeclared", "does not name a", "unknown type name"];
    let no_member = ["is not a member of", "no member named", "no type named", "no template named"];
    let in_library = |name: &&str| {
        name.contains("cooperative_groups")
            || matches!(*name, "std" | "cuda" | "cg")
            || name.starts_with("cg::")
    };
    let name = quoted.first()?;
    let is_unknown = says(&undeclared) || says(&no_member);
    let in_kopt = quoted.iter().any(|scope| matches!(*scope, "kopt" | "kopt::products"));
    if is_unknown && (starts_with_any(name, HOPPER_NAMES) || (in_kopt && COMMON_HOPPER_NAMES.contains(name)))
    {
        return Some(format!("`{name}`, which is for sm_90"));
    }
    let lacks = (says(&undeclared) && starts_with_any(name, CUDA_NAMES))
        || (is_unknown && quoted.iter().any(in_library))
        || (says(&["no matching function"]) && name.starts_with("tiled_partition("));
    lacks.then(|| {
        format!("code that uses {}", quoted.iter().map(|q| format!("`{q}`")).collect::<Vec<_>>().join(" / "))
    })
}
