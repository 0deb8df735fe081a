//! What the rest of kopt asks of a kernel language.

use std::fmt;
use std::hash::{Hash, Hasher};

use anyhow::Result;
use include_dir::Dir;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::compilers::{Compiler, Wanted};
use super::{Image, LANGUAGES, Unit};
use crate::spec::{ComputeCapability, Configuration, Outcome, Plan};

/// Two are equal if their names are.
#[derive(Clone)]
pub struct Language {
    pub name: &'static str,
    pub extension: &'static str,
    /// The tags of its fenced blocks in a reply. Prompts use the first.
    pub fences: &'static [&'static str],
    /// What starts a comment to the end of the line, and so each line of a plan: `//` or `#`.
    pub comment: &'static str,
    /// What declares a kernel.
    pub kernel_mark: &'static str,
    /// What opens a function's body.
    pub body_mark: char,
    /// Whether a file declares a kernel, outside its comments and strings.
    pub has_kernel: fn(&str) -> bool,
    pub without_comments: fn(&str) -> String,
    /// A model's file, less any code that would launch its kernels.
    pub without_host_code: fn(&str) -> String,
    /// Templates that tell a model how to write it: `kernel_file.md`, and `blocks.md` on ready-made parts.
    pub prompts: &'static Dir<'static>,
    /// A Markdown file for each technique and each architecture that it has advice on.
    pub guide: &'static Dir<'static>,
    /// Whether a [`Unit`] of it is CUDA C++. The emulator and the `cpp` export take no other.
    pub compiles_as_cuda: bool,
    /// The text of a [`Unit`]: a plan's file with one configuration's values in it.
    pub(super) configured: fn(&Plan, &Configuration) -> String,
    /// The file as a user gets it, which needs nothing of kopt's. It is a valid kernel file still.
    pub(super) standalone: fn(&Plan, &Configuration) -> String,
    /// Absent for Triton, whose compiler is optional and slow to start: see `TritonCompiler`.
    pub(super) one_shot: Option<OneShot>,
}

/// A compiler that is found when a worker starts, and is started anew for each unit.
#[derive(Clone, Copy)]
pub(super) struct OneShot {
    /// An error stops every run on a card.
    pub(super) find: fn(&Wanted) -> Result<Compiler>,
    /// Runs in a process of its own, which it must confine before it reads the unit.
    pub(super) compile: fn(&Compiler, &Unit, ComputeCapability) -> Outcome<Image>,
}

impl Language {
    /// A file's text alone decides, so nothing that is stored or sent needs to name its language.
    pub fn of(source: &str) -> &'static Self {
        LANGUAGES[1..].iter().find(|language| (language.has_kernel)(source)).unwrap_or(&LANGUAGES[0])
    }

    /// `best.cu`, for `best` in CUDA.
    pub fn file(&self, stem: &str) -> String {
        format!("{stem}.{}", self.extension)
    }

    pub fn fence(&self) -> &'static str {
        self.fences[0]
    }
}

impl Default for &'static Language {
    fn default() -> Self {
        LANGUAGES[0]
    }
}

impl PartialEq for Language {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Language {}

impl Hash for Language {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl fmt::Debug for Language {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

impl Serialize for Language {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for &'static Language {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let known = LANGUAGES.iter().copied().find(|language| language.name == name);
        known.ok_or_else(|| de::Error::custom(format!("no kernel language is named {name}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_has_what_the_rest_of_kopt_relies_on() {
        for (at, language) in LANGUAGES.iter().enumerate() {
            let clashes = |other: &&Language| other == language || other.extension == language.extension;
            assert!(!LANGUAGES[..at].iter().any(clashes), "{language:?}");
            assert!(Plan::has_launch(&format!("{} kopt: launch", language.comment)), "{language:?}");
            assert!(["kernel_file.md", "blocks.md"].iter().all(|name| language.prompts.contains(name)));
            let sent = serde_json::to_string(language).unwrap();
            assert_eq!(serde_json::from_str::<&Language>(&sent).unwrap(), *language);
        }
    }
}
