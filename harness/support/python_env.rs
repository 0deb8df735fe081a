//! The Python environment that pip installed kopt into, which need not be active.
//!
//! It is found from names alone: starting an interpreter to ask it would take far longer.

use std::fs;
use std::path::{Path, PathBuf};

pub(crate) struct PythonEnv {
    pub(crate) prefix: PathBuf,
    /// The `site-packages` that records kopt.
    pub(crate) packages: PathBuf,
    programs: PathBuf,
}

impl PythonEnv {
    /// `None` for a kopt that came in another way.
    pub(crate) fn own() -> Option<Self> {
        Self::of(&std::env::current_exe().ok()?)
    }

    fn of(program: &Path) -> Option<Self> {
        let programs = program.parent()?.to_owned();
        let prefix = programs.parent()?.to_owned();
        let packages = packages_under(&prefix).into_iter().find(|folder| has_package(folder, "kopt"))?;
        Some(Self { prefix, packages, programs })
    }

    /// Its interpreter, unless that plainly lacks the package, as in the environment that pipx gives kopt to itself.
    pub(crate) fn interpreter_for(&self, package: &str) -> Option<PathBuf> {
        let settings = fs::read_to_string(self.prefix.join("pyvenv.cfg")).unwrap_or_default().to_lowercase();
        let is_isolated = settings.replace(' ', "").contains("include-system-site-packages=false");
        if is_isolated && !has_package(&self.packages, package) {
            return None;
        }
        // `lib/python3.12` names it. After `pip install --user` it is only on PATH.
        let versioned =
            self.packages.parent()?.file_name()?.to_str().filter(|name| name.starts_with("python3"));
        let name = versioned.unwrap_or("python");
        let inside = [&self.programs, &self.prefix].map(|folder| which::which(folder.join(name)));
        inside.into_iter().flatten().next().or_else(|| which::which(name).ok())
    }
}

/// The folders in which the Pythons of a prefix may keep packages, the newest first.
pub(crate) fn packages_under(prefix: &Path) -> Vec<PathBuf> {
    let pythons = ["lib", "lib64"].into_iter().flat_map(|lib| {
        let mut found =
            Vec::from_iter(names_in(&prefix.join(lib)).filter(|name| name.starts_with("python3")));
        found.sort_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
        found.into_iter().map(move |name| prefix.join(lib).join(name))
    });
    let parents = pythons.chain([prefix.join("Lib"), prefix.to_owned()]);
    parents.flat_map(|parent| ["site-packages", "dist-packages"].map(|name| parent.join(name))).collect()
}

/// By its record, such as `torch-2.11.0.dist-info`, which an editable install leaves too.
fn has_package(packages: &Path, package: &str) -> bool {
    names_in(packages).any(|name| name.split(['-', '.']).next() == Some(package) && name != package)
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn the_interpreter_is_that_of_the_environment_that_records_kopt_if_it_may_have_pytorch() {
        let (isolated, shared) =
            ("include-system-site-packages = false", "include-system-site-packages = true");
        let cases = [
            (isolated, "kopt-0.1.0.dist-info torch-2.11.0.dist-info", true),
            (shared, "kopt-0.1.0.dist-info", true),
            ("", "kopt-0.1.0.dist-info", true),
            (isolated, "kopt-0.1.0.dist-info torchinfo-1.8.0.dist-info", false),
            ("", "kopt_scale-0.1.0.dist-info torch-2.11.0.dist-info", false),
        ];
        for (settings, records, is_found) in cases {
            let root = tempfile::tempdir().unwrap();
            let at = |path: &str| root.path().join(path);
            let records = records.split(' ').map(|record| format!("lib/python3.9/site-packages/{record}"));
            for folder in records.chain(["bin", "lib/python3.12/site-packages"].map(String::from)) {
                fs::create_dir_all(at(&folder)).unwrap();
            }
            fs::write(at("pyvenv.cfg"), settings).unwrap();
            std::os::unix::fs::symlink("/bin/sh", at("bin/python3.9")).unwrap();
            let found = PythonEnv::of(&at("bin/kopt")).and_then(|own| own.interpreter_for("torch"));
            assert_eq!(found, is_found.then(|| at("bin/python3.9")), "{settings}");
        }
    }
}
