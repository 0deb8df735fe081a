//! Triton as a kernel language.

use include_dir::{Dir, include_dir};

use crate::lang::Language;
use crate::spec::{Configuration, Plan, is_triton, python_lines, without_python_comments};

static PROMPTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/harness/lang/triton/prompts");
static GUIDE: Dir = include_dir!("$CARGO_MANIFEST_DIR/harness/lang/triton/guide");

pub static TRITON: Language = Language {
    name: "Triton",
    extension: "py",
    fences: &["python", "py", "triton"],
    comment: "#",
    kernel_mark: "@triton.jit",
    body_mark: ':',
    has_kernel: is_triton,
    without_comments: without_python_comments,
    without_host_code: str::to_owned,
    prompts: &PROMPTS,
    guide: &GUIDE,
    compiles_as_cuda: false,
    configured,
    standalone: |plan, _| plan.source.clone(),
    one_shot: None,
};

/// A configuration reaches the code as arguments. Picks are blanked, so that they do not hide a compile from the cache.
fn configured(plan: &Plan, _: &Configuration) -> String {
    python_lines(&plan.source)
        .map(|(line, is_code)| if is_code && Plan::is_pick(line) { "\n" } else { line })
        .collect()
}
