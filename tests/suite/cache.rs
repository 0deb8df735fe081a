//! What kopt keeps on disk to start sooner the next time.
#![cfg(unix)]

use std::process::Command;

use crate::common::files_under;
use crate::watch::{finish, small_workload};

#[test]
fn the_emulators_runtime_is_built_once_for_each_compiler_and_no_kernel_is_kept() {
    let sandbox = small_workload();
    let count = format!("case \"$*\" in *runtime.cpp*) echo >>'{}';; esac", sandbox.path("builds").display());
    sandbox.write("script", format!("#!/bin/sh\n{count}\nexec g++ \"$@\"\n"));
    for compiler in ["bin/one", "bin/other"] {
        finish(Command::new("install").arg("-D").args(["script", compiler].map(|name| sandbox.path(name))))
            .exits(0);
    }
    let builds_after = |compiler: &str| {
        let mut eval = sandbox.command("eval --workload w w/initial.cu --device cpu");
        finish(eval.env("CXX", sandbox.path(compiler)).env("KOPT_CACHE_DIR", sandbox.path("cache"))).exits(0);
        sandbox.read("builds").len()
    };
    assert_eq!([builds_after("bin/one"), builds_after("bin/one")], [1, 1]);

    let [entry] = &files_under(&sandbox.path("cache"))[..] else { panic!("more than the runtime is kept") };
    let whole = std::fs::read(entry).unwrap();
    std::fs::write(entry, &whole[..whole.len() / 2]).unwrap();
    assert_eq!([builds_after("bin/one"), builds_after("bin/other")], [2, 3]);
}
