//! Where `kopt export` writes. `tests/torch` builds and runs what it writes.

use crate::common::{Sandbox, files_under};

const EXPORT: &str = "export run --to cpp --json";

fn with_run() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.copy("tests/fixtures/run-format-1".as_ref(), "run");
    sandbox
}

#[test]
fn a_second_export_keeps_the_users_files_and_says_where_an_edit_went() {
    let sandbox = with_run();
    sandbox.kopt(&format!("{EXPORT} --name old")).exits(0);
    let pristine = sandbox.read("run/export/cpp/test/old_reference.cu");
    for name in ["main.cu", ".git/HEAD", "old.cu", "test/old_reference.cu"] {
        sandbox.write(&format!("run/export/cpp/{name}"), name);
    }

    let said = sandbox.kopt(&format!("{EXPORT} --name old")).exits(0).json()["warnings"].to_string();
    assert!(said.contains("old.cu has your changes, so it is kept as"), "{said}");
    assert_eq!(sandbox.read("run/export/cpp/test/old_reference.cu"), pristine);

    sandbox.kopt(&format!("{EXPORT} --name new")).exits(0);
    assert!(!sandbox.path("run/export/cpp/old.h").exists(), "kopt's own stale files go");
    for (name, text) in [
        ("main.cu", "main.cu"),
        (".git/HEAD", ".git/HEAD"),
        ("kept/1-old.cu", "old.cu"),
        ("kept/1-test-old_reference.cu", "test/old_reference.cu"),
    ] {
        assert_eq!(sandbox.read(&format!("run/export/cpp/{name}")), text);
    }
}

#[test]
fn a_header_names_an_architecture_and_not_the_emulator_as_its_target() {
    let sandbox = with_run();
    sandbox.kopt(&format!("{EXPORT} --name op")).exits(0);
    for file in ["op.h", "op_c.h"] {
        let header = sandbox.read(&format!("run/export/cpp/{file}"));
        assert!(header.contains("Made by kopt for sm_80 (checked on the CPU emulator only)"), "{header}");
    }
    assert!(sandbox.read("run/export/cpp/README.md").contains("`LIBRARY_PATH`"));
}

#[test]
fn an_export_for_another_architecture_says_that_its_code_is_unchecked() {
    for (arch, is_said) in [(80, false), (90, true)] {
        let sandbox = with_run();
        let said = sandbox.kopt(&format!("{EXPORT} --arch {arch}")).exits(0).json()["warnings"].to_string();
        for text in [said, sandbox.read("run/export/cpp/README.md")] {
            assert_eq!(text.contains("and was checked as sm_80"), is_said, "{text}");
        }
    }
}

#[test]
fn a_solution_needs_a_run_that_was_made_from_a_definition() {
    let sandbox = with_run();
    for target in ["sol-execbench", "flashinfer-bench"] {
        let ran = sandbox.kopt(&format!("export run --to {target}")).exits(2);
        assert!(ran.stderr.contains("--workload DEFINITION"), "{}", ran.stderr);
    }
    assert!(!sandbox.path("run/export").exists());
}

#[cfg(unix)]
#[test]
fn nothing_is_written_through_a_link_in_the_run() {
    for link in ["run/export", "run/export/cpp", "run/export/cpp/test"] {
        let sandbox = with_run();
        sandbox.write("elsewhere/README.md", "mine");
        std::fs::create_dir_all(sandbox.path(link).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(sandbox.path("elsewhere"), sandbox.path(link)).unwrap();
        sandbox.kopt("export run --to cpp").exits(2).says("does not write through links");
        assert_eq!(files_under(&sandbox.path("elsewhere")).len(), 1);
        assert_eq!(sandbox.read("elsewhere/README.md"), "mine");
        assert!(!sandbox.path("run/export/cpp/scale.h").exists(), "no part of it is written");
    }
}

#[test]
fn a_branch_that_was_never_checked_is_not_exported() {
    let sandbox = crate::watch::small_workload();
    let branch = "#ifndef __KOPT_EMULATOR__\n#define BIAS 1000\n#endif\n";
    sandbox.write("w/initial.cu", sandbox.read("w/initial.cu") + branch);
    sandbox.kopt("--workload w --device cpu --provider none --max-iterations 0").exits(0);
    sandbox.kopt("export results/run-001 --to cpp").exits(2).says("`#ifndef __KOPT_EMULATOR__`");
}
