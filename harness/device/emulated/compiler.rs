//! Builds a kernel file into a shared library: preprocess, rewrite, compile, inspect, link.

use std::fmt::{self, Write};
use std::fs;
use std::path::{self, Path};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};

use super::inspect::Object;
use super::toolchain::HostCompiler;
use super::{diagnose, headers, rewrite};
use crate::lang::cuda::{describer_for, uses_products};
use crate::lang::{Image, Kernel, Unit};
use crate::spec::Outcome;
use crate::support::process;

const COMMON: &str = "-std=c++17 -O2 -pipe -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti \
    -fno-strict-aliasing -fno-stack-protector";

/// A section for each function and variable shows which shared memory each kernel reaches.
const KERNEL: &str = "-nostdinc -fsanitize=thread -ffunction-sections -fdata-sections -fsigned-char -fwrapv \
    -fno-builtin -fno-math-errno -ffp-contract=off -fno-delete-null-pointer-checks -fno-threadsafe-statics \
    -fno-asynchronous-unwind-tables -fno-optimize-sibling-calls -Wno-attributes -Werror=return-type";

/// The hooks must see the accesses that the source makes: none speculated, none split into scalars or
/// turned into a library call, and each from a call site of its own.
const GCC: &str = "--param=tsan-instrument-func-entry-exit=0 -fno-tree-sra -fno-ipa-sra -fno-tree-loop-im \
    -fno-tree-pre -fno-code-hoisting -fno-tree-cselim -fno-hoist-adjacent-loads -fno-thread-jumps \
    -fno-tree-tail-merge -fno-crossjumping -fno-tree-vectorize -fno-tree-loop-distribute-patterns \
    -Wno-narrowing -Wno-psabi -fno-diagnostics-show-caret -ftrack-macro-expansion=0 -fmax-errors=10";
const CLANG: &str = "-mllvm -tsan-instrument-func-entry-exit=0 -mllvm -tsan-instrument-read-before-write \
    -fno-unroll-loops -fno-vectorize -fno-slp-vectorize -Wno-c++11-narrowing -fno-caret-diagnostics -ferror-limit=10";

/// Naming the libraries saves reading libstdc++, which the runner may not be allowed to open.
const LIBRARIES: &str = if cfg!(target_os = "linux") { "-nodefaultlibs -lm -lc -lgcc" } else { "-lm" };

/// A signal ended the compiler, which need not be the source's doing.
#[derive(Debug)]
pub(crate) struct CompilerKilled;

impl fmt::Display for CompilerKilled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a signal ended the C++ compiler")
    }
}

impl HostCompiler {
    /// The runtime's object file in a prepared folder.
    pub(crate) const RUNTIME: &str = "runtime.o";

    /// Like [`Self::prepare`], with a runtime that this compiler has built before.
    pub(crate) fn prepare_with(&self, dir: &Path, runtime: &[u8]) -> anyhow::Result<()> {
        headers::write_all(dir)?;
        fs::write(dir.join(Self::RUNTIME), runtime).context("cannot write the emulator's runtime")
    }

    /// Writes the headers and builds the runtime into `dir`, for any number of compilations.
    pub fn prepare(&self, dir: &Path) -> anyhow::Result<()> {
        headers::write_all(dir)?;
        let mut build = self.command(dir);
        build.args(words(COMMON)).args(words("-Iprelude -c runtime/runtime.cpp -o")).arg(Self::RUNTIME);
        // The fibers' hand-made frames are unknown to a shadow stack.
        build.args(cfg!(target_arch = "x86_64").then_some("-fcf-protection=none"));
        let output = process::run(build, Vec::new(), Duration::MAX)?;
        ensure!(
            output.status.is_some_and(|status| status.success()),
            "{} cannot build the emulator's runtime:\n{}\nhelp: set CXX to g++ 10 or newer",
            self.describe(),
            output.stderr
        );
        Ok(())
    }

    /// Writes only in `scratch`, and runs none of the kernel's code.
    pub fn compile(&self, unit: &Unit, prepared: &Path, scratch: &Path) -> Outcome<Image> {
        let prepared = path::absolute(prepared).context("cannot locate the emulator's headers")?;
        let write = |name: &str, text: String| {
            fs::write(scratch.join(name), text)
                .with_context(|| format!("cannot write {name} for the compiler"))
        };
        let read =
            |name: &str| fs::read(scratch.join(name)).with_context(|| format!("the compiler left no {name}"));
        let step = |include: &str, flags: &str| -> Outcome<(String, String)> {
            let mut command = self.command(scratch);
            command.args(words(COMMON)).args(words(KERNEL)).args(words(if self.is_clang() {
                CLANG
            } else {
                GCC
            }));
            command.args(words(self.volatile_flags()));
            command.arg("-I").arg(prepared.join(include)).arg("-I").arg(prepared.join("prelude"));
            self.run(command.args(words(flags)), &prepared)
        };

        write("unit.cpp", with_entries(unit))?;
        let without = if uses_products(&unit.source.text) { "" } else { "-DKOPT_WITHOUT_PRODUCTS" };
        let (expanded, early_log) = step("include", &format!("{without} -E unit.cpp"))?;
        let source = rewrite::rewrite(&expanded, &unit.kernels)?;
        write(
            "unit.cpp",
            headers::prelude_for(&source.text) + &describer_for(&unit.source.text) + &source.text,
        )?;
        let (_, log) = step("prelude", "-c unit.cpp -o unit.o")?;

        let object = read("unit.o")?;
        let object = Object::inspect(&object, &source)?;
        let mut link = self.command(scratch);
        link.args(words("-shared -o unit.so unit.o"))
            .arg(prepared.join(Self::RUNTIME))
            .args(words(LIBRARIES));
        self.run(&mut link, &prepared)?;
        let library = read("unit.so")?;
        let hides_volatile = self.volatile_flags().is_empty() && source.text.contains("volatile");
        let layout = object.layout(&unit.kernels, &library, hides_volatile)?;

        let kernels = unit.kernels.iter().enumerate().map(|(index, name)| {
            let (symbol, parameters) = (format!("kopt_entry_{index}"), object.parameters(index)?);
            Ok(Kernel { name: name.clone(), symbol, parameters, resources: None, convention: None })
        });
        Ok(Image {
            kernels: kernels.collect::<anyhow::Result<_>>()?,
            bytes: layout.attach_to(library)?,
            constants: Vec::new(),
            log: diagnose::shorten(&(early_log + &log)),
        })
    }

    /// Its output and its log.
    fn run(&self, command: &mut Command, prepared: &Path) -> Outcome<(String, String)> {
        let output = command.output().map_err(|error| anyhow!("cannot run {}: {error}", self.describe()))?;
        let log = diagnose::tidy(&String::from_utf8_lossy(&output.stderr), prepared);
        match output.status.code() {
            Some(0) => Ok((String::from_utf8_lossy(&output.stdout).into_owned(), log)),
            // GCC outlives a part of itself that is killed, and then says so.
            Some(_) if !log.contains("signal terminated program") => Err(diagnose::failure(&log)),
            _ => Err(anyhow!(CompilerKilled).into()),
        }
    }
}

fn words(flags: &str) -> impl Iterator<Item = &str> {
    flags.split_whitespace()
}

/// Appends, for each kernel, a function that calls it and a table of its parameters. They follow the
/// source because a kernel's name may use its macros, so they use only names that start with `kopt_`.
fn with_entries(unit: &Unit) -> String {
    let mut text = format!("#include <kopt_macros.h>\n#line 1 \"kernel.cu\"\n{}\n\n", unit.source.text);
    for (index, name) in unit.kernels.iter().enumerate() {
        let _ = write!(
            text,
            "#line 1 \"kopt: launch\"\n\
             extern \"C\" void kopt_entry_{index}() {{ kopt_detail::kopt_call(&{name}); }} \
             extern \"C\" const kopt_detail::kopt_signature kopt_signature_{index} = \
             kopt_detail::kopt_describe(&{name});\n"
        );
    }
    text
}
