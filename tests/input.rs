//! Input as people have it: untidy files mean what clean ones do, and wrong ones are refused for free.

mod common;

#[path = "input/files.rs"]
mod files;
#[path = "input/limits.rs"]
mod limits;
#[path = "input/mistakes.rs"]
mod mistakes;
#[path = "input/refusal.rs"]
mod refusal;
#[path = "input/untidy.rs"]
mod untidy;
