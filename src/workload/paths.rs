//! Finds the files that a config or a manifest names, also after its folder has moved.

use std::path::{Path, PathBuf};

/// Each part costs a guess as long as the path.
const MAX_PARTS: usize = 64;

/// Where `written` leads from `folder`. Backslashes separate too, and an absolute path that is gone is
/// looked for by its last parts inside the folder. If nothing is found, the plain reading is returned.
pub(super) fn locate(folder: &Path, written: &str) -> PathBuf {
    let plain = folder.join(written);
    let parts: Vec<&str> = written.split(['/', '\\']).collect();
    let absolute = parts[0].is_empty() || parts[0].ends_with(':');
    let starts = if absolute { 1..parts.len().min(MAX_PARTS) } else { 0..1 };
    // The original tool left supplied inputs where they were, usually in the project around results/run-001.
    let project = (absolute && is_original_run(folder)).then(|| folder.join("..").join(".."));
    let roots: Vec<&Path> = [folder].into_iter().chain(project.as_deref()).collect();
    let guesses = starts.flat_map(|start| {
        let tail: PathBuf = parts[start..].iter().collect();
        roots.iter().map(move |root| root.join(&tail))
    });
    [plain.clone()].into_iter().chain(guesses).find(|path| path.exists()).unwrap_or(plain)
}

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

/// Whether kopt wrote this folder.
pub(super) fn is_run(folder: &Path) -> bool {
    folder.join("journal.jsonl").is_file()
}

/// Whether the original tool wrote this folder.
pub(super) fn is_original_run(folder: &Path) -> bool {
    folder.join("requests").is_dir() && !is_run(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_and_stale_paths_are_found() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("inputs").join("x.bin");
        std::fs::create_dir(folder_of(&file)).unwrap();
        std::fs::write(&file, "").unwrap();
        for written in
            ["inputs/x.bin", r".\inputs\x.bin", "/gone/run-001/inputs/x.bin", r"C:\Users\me\inputs\x.bin"]
        {
            assert_eq!(locate(folder.path(), written), file, "{written}");
        }
        assert!(!locate(folder.path(), "other/inputs/x.bin").exists(), "a relative path is not guessed at");
    }
}
