//! Bundles the files that a Python reference imports from its own folder, as comments at its end.
//!
//! One text then serves a run, a remote worker and an export, and the model sees all of it.

use std::path::Path;

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use kopt_harness::spec::MAX_SOURCE_BYTES;
use regex_lite::Regex;

use crate::support::read_text;
use crate::workload::paths::folder_of;

/// `source.py`, in the bridge, reads this form.
const HEADING: &str = "# Imported file: ";
const IMPORT: &str =
    r"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+([.\w]+)[ \t]+)?import[ \t]*(\([^)]*\)|[ \t](?:[\w \t,.*]|\\\n)+)";

/// The text with those files, and their paths.
pub(crate) fn bundle(text: &str, file: &Path) -> Result<(String, Vec<String>)> {
    let (pattern, mut files) = (Regex::new(IMPORT)?, IndexMap::<String, String>::new());
    let mut wanted = imported(&pattern, text, "");
    while let Some(path) = wanted.pop() {
        let found = folder_of(file).join(&path);
        let is_known = files.contains_key(&path) || text.contains(&format!("{HEADING}{path}\n"));
        if !is_known && found.is_file() && file.file_name() != Some(path.as_ref()) {
            let code = read_text(&found, MAX_SOURCE_BYTES as u64)?;
            wanted.extend(imported(&pattern, &code, &path));
            files.insert(path, code);
        }
    }
    files.sort_keys();
    let mut whole = text.to_owned();
    for (path, code) in &files {
        whole += &format!("\n\n{HEADING}{path}");
        code.lines().for_each(|line| whole.extend(["\n#|", if line.is_empty() { "" } else { " " }, line]));
    }
    whole += if files.is_empty() { "" } else { "\n" };
    ensure!(
        whole.len() <= MAX_SOURCE_BYTES,
        "{}: with the files that it imports it is larger than the limit of 1 MiB\n\
         help: import less, or move the file away from the others and put their folder on PYTHONPATH",
        file.display()
    );
    Ok((whole, files.into_keys().collect()))
}

/// Every file that the imports of the one at `path` could mean.
fn imported(pattern: &Regex, code: &str, path: &str) -> Vec<String> {
    let (mut found, code) = (Vec::new(), without_comments(code));
    for statement in pattern.captures_iter(&code) {
        let from = statement.get(1).map_or("", |from| from.as_str());
        let levels = from.len() - from.trim_start_matches('.').len();
        let home: Vec<&str> = path.split('/').collect();
        let home = if levels == 0 { &[] } else { &home[..home.len().saturating_sub(levels)] };
        for item in statement[2].split([',', '(', ')']) {
            let name = item.split([' ', '\t', '\n', '\\']).find(|word| !word.is_empty()).unwrap_or_default();
            let parts = home.iter().copied().chain(from.split('.')).chain(name.split('.'));
            let parts: Vec<&str> = parts.filter(|part| !part.is_empty()).collect();
            for module in (1..=parts.len()).map(|count| parts[..count].join("/")) {
                found.extend([format!("{module}.py"), format!("{module}/__init__.py")]);
            }
        }
    }
    found
}

fn without_comments(code: &str) -> String {
    code.lines().flat_map(|line| [line.split('#').next().unwrap_or_default(), "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_import_is_followed_once() {
        let folder = tempfile::tempdir().unwrap();
        let files = [
            ("a.py", "import op, b as c  # import unused"),
            ("b.py", "import a"),
            ("lib/__init__.py", "from . import (  # (both)\n    one,\n    two as too,\n)"),
            ("lib/one.py", "def f():\n    from ..lib.deep.three import *"),
            ("lib/two.py", ""),
            ("lib/deep/three.py", "X = 1\n\nY = 2"),
            ("op.py", ""),
            ("unused.py", ""),
        ];
        for (name, text) in files {
            std::fs::create_dir_all(folder_of(&folder.path().join(name))).unwrap();
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let file = folder.path().join("op.py");
        let (whole, found) = bundle("import torch; import a\nfrom lib import x\n", &file).unwrap();
        assert_eq!(
            found,
            ["a.py", "b.py", "lib/__init__.py", "lib/deep/three.py", "lib/one.py", "lib/two.py"]
        );
        assert!(whole.contains("\n# Imported file: lib/deep/three.py\n#| X = 1\n#|\n#| Y = 2\n"));
        assert_eq!(bundle(&whole, &file).unwrap(), (whole, Vec::new()));
    }
}
