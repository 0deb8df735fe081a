//! Finding and running the host's C++ compiler.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use crate::support::child::keyless;
use crate::support::process;

const ANSWER_LIMIT: Duration = Duration::from_secs(60);
const HELP: &str = "help: install g++ (`apt install g++`, `dnf install gcc-c++` or `xcode-select --install`), \
                    or set CXX to the path of g++ or clang++";

/// The C++ compiler that builds kernels for the emulator.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostCompiler {
    path: PathBuf,
    version: String,
    major_version: u32,
    sysroot: Option<PathBuf>,
}

impl HostCompiler {
    /// Takes `$CXX` if it is set, else the first of `g++`, `c++` and `clang++` on the path.
    pub fn find() -> anyhow::Result<Self> {
        ensure!(cfg!(unix), super::NEEDS_UNIX);
        let path = match env::var_os("CXX").filter(|name| !name.is_empty()) {
            Some(name) => locate(&name)
                .with_context(|| format!("CXX is `{}`, which is not a program\n{HELP}", name.display()))?,
            None => ["g++", "c++", "clang++"]
                .into_iter()
                .find_map(|name| locate(name.as_ref()))
                .with_context(|| format!("the CPU emulator needs a C++ compiler, and found none\n{HELP}"))?,
        };
        let version = first_line(&path, "--version")
            .with_context(|| format!("`{} --version` failed\n{HELP}", path.display()))?;
        let sysroot =
            first_line(&path, "-print-sysroot").and_then(|root| Path::new(&root).canonicalize().ok());
        let major = first_line(&path, "-dumpversion").and_then(|text| text.split('.').next()?.parse().ok());
        Ok(Self { path, version, major_version: major.unwrap_or(0), sysroot })
    }

    pub fn describe(&self) -> String {
        format!("{}: {}", self.path.display(), self.version)
    }

    /// The folders that the compiler must be able to read and execute from. All of them exist.
    pub fn readable(&self) -> Vec<PathBuf> {
        // Never a whole prefix: that of `~/bin/g++` is a home folder.
        let programs = [Some(self.path.clone()), self.path.canonicalize().ok()];
        let prefixes = programs.iter().flatten().filter_map(|program| program.parent()?.parent());
        let roots = [Path::new("/")].into_iter().chain(self.sysroot.as_deref());
        let mut folders: Vec<PathBuf> = roots
            .flat_map(|root| [root.to_owned(), root.join("usr")])
            .chain(prefixes.map(Path::to_owned))
            .flat_map(|prefix| ["bin", "include", "lib", "lib64", "libexec"].map(|name| prefix.join(name)))
            .chain([PathBuf::from("/nix/store")])
            .filter_map(|folder| folder.canonicalize().ok())
            .collect();
        folders.sort();
        folders.dedup();
        folders
    }

    pub(super) fn is_clang(&self) -> bool {
        self.version.contains("clang")
    }

    /// What gives volatile accesses hooks of their own. Compilers before these releases have nothing.
    pub(super) fn volatile_flags(&self) -> &'static str {
        match (self.is_clang(), self.major_version) {
            (true, 13..) => "-mllvm -tsan-distinguish-volatile",
            (false, 11..) => "--param=tsan-distinguish-volatile=1",
            _ => "",
        }
    }

    /// A command that runs in `dir`, writes only there, and reports in plain English.
    pub(super) fn command(&self, dir: &Path) -> Command {
        let folders = self.path.parent().into_iter().chain(["/usr/bin", "/bin"].map(Path::new));
        let mut command = Command::new(&self.path);
        command.current_dir(dir).env_clear().env("LC_ALL", "C").env("TMPDIR", ".");
        command.env("PATH", env::join_paths(folders).unwrap_or_default());
        // A confined process may be unable to open /dev/null.
        command.stdin(Stdio::piped());
        command
    }
}

/// Passes over compiler caches, which cannot work without a home folder.
fn locate(name: &OsStr) -> Option<PathBuf> {
    let is_cache =
        |path: &Path| path.canonicalize().is_ok_and(|real| real.to_string_lossy().ends_with("ccache"));
    which::which_all(name).ok()?.find(|path| !is_cache(path))
}

fn first_line(program: &Path, flag: &str) -> Option<String> {
    let mut command = keyless(program);
    command.arg(flag);
    let output = process::run(command, Vec::new(), ANSWER_LIMIT).ok()?;
    output.status.filter(|status| status.success())?;
    String::from_utf8_lossy(&output.stdout).lines().next().map(str::to_owned)
}
