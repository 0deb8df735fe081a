//! Recognises the ways in which NVIDIA, conda, pip and Debian lay a toolkit out.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use super::{Toolkit, entries, numbers};
use crate::lang::cuda::api::Api;

/// The toolkits in `root`, which is a prefix, a folder of Python packages or a library folder.
pub(super) fn toolkits(root: &Path, origin: &str) -> Vec<Toolkit> {
    let mut prefixes = entries(&root.join("targets"), is_native_target);
    prefixes.extend([root.to_owned(), root.join("Library")]);
    prefixes.extend(entries(&root.join("nvidia"), |name| name.starts_with("cu1") || name == "cuda_nvrtc"));

    let multiarch = format!("lib/{ARCH}-linux-gnu");
    let mut folders: Vec<(PathBuf, &Path)> = Vec::new();
    for prefix in &prefixes {
        let names = ["lib64", "lib", &multiarch, "bin", "bin/x64", "bin/x86_64"];
        folders.extend(names.map(|name| (prefix.join(name), prefix.as_path())));
    }
    let above = root.ancestors().skip(1).take(2).find(|prefix| prefix.join("include").is_dir());
    folders.push((root.to_owned(), above.unwrap_or(root)));

    let mut found = Vec::new();
    for (folder, prefix) in folders {
        let mut files = Vec::new();
        for library in entries(&folder, |name| is_library(name, "nvrtc")) {
            let Ok(file) = library.canonicalize() else { continue };
            if !files.contains(&file) {
                found.extend(inspect(library, &file, prefix, origin));
                files.push(file);
            }
        }
    }
    found
}

fn is_native_target(name: &str) -> bool {
    name.starts_with(ARCH) || (ARCH == "aarch64" && name.starts_with("sbsa"))
}

/// `file` is `library` with its links followed, which often has the fuller version in its name.
fn inspect(library: PathBuf, file: &Path, prefix: &Path, origin: &str) -> Option<Toolkit> {
    let named = version_in_name(file);
    let builtins = entries(library.parent()?, |name| is_library(name, "nvrtc-builtins"))
        .into_iter()
        .map(|path| (version_in_name(&path), path))
        .find(|(version, _)| version.len() == 2 && version.starts_with(&named));
    let version = match builtins.as_ref().map_or(&named, |(version, _)| version)[..] {
        [major, minor] => (major, minor),
        [major] => Api::load(&library, None).ok().map(|api| api.version()).unwrap_or((major, 0)),
        _ => Api::load(&library, None).ok().map(|api| api.version())?,
    };
    let builtins = builtins.map(|(_, path)| path);
    Some(Toolkit { library, builtins, includes: includes(prefix), version, origin: origin.to_owned() })
}

/// Leaves out the static libraries and the `.alt` builds that lie beside the real ones.
fn is_library(name: &str, stem: &str) -> bool {
    let unix = name.strip_prefix(&format!("lib{stem}.so"));
    let windows = name.strip_prefix(&format!("{stem}64_")).and_then(|rest| rest.strip_suffix(".dll"));
    unix.or(windows).is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || "._".contains(c)))
}

/// As much of major and minor as a library's name gives.
fn version_in_name(path: &Path) -> Vec<u32> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match numbers(&name)[..] {
        // Every 12.x is `nvrtc64_120_0.dll`; only `nvrtc-builtins64_124.dll` has the minor.
        [64, packed, _] => vec![packed / 10],
        [64, packed] => vec![packed / 10, packed % 10],
        ref version => version.iter().copied().take(2).collect(),
    }
}

fn includes(prefix: &Path) -> Vec<PathBuf> {
    let prefixes = if prefix.ends_with("nvidia/cuda_nvrtc") {
        ["cuda_runtime", "cuda_cccl", "cuda_nvcc"].map(|package| prefix.with_file_name(package)).to_vec()
    } else {
        vec![prefix.to_owned()]
    };
    let folders = prefixes.iter().map(|prefix| prefix.join("include"));
    // conda on Windows keeps CCCL under `targets/x64`.
    let folders = folders.flat_map(|folder| [folder.join("targets").join("x64"), folder]);
    folders
        .flat_map(|folder| [folder.clone(), folder.join("cccl")])
        .filter(|folder| folder.is_dir())
        .collect()
}
