//! `include_dir!` cannot tell cargo what it embeds.

fn main() {
    println!("cargo::rerun-if-changed=examples");
    println!("cargo::rerun-if-changed=src/prompts");
}
