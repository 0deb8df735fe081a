//! `include_dir!` cannot tell cargo what it embeds.

fn main() {
    println!("cargo::rerun-if-changed=examples");
    for folder in ["src/prompts", "src/export", "src/report/page/templates", "harness/lang"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
