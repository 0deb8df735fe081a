//! Which of the host's functions call which, and where a library does part of their work.

use std::collections::{HashMap, HashSet, VecDeque};

use anyhow::{Result, bail};
use indexmap::IndexSet;

use super::file::File;
use super::host::library_call;
use super::items::{Item, Kind, Use};
use super::listing::listed;

/// A function with one of these among the words of its name checks or times others.
const HARNESS: [&str; 9] = ["main", "bench", "test", "verif", "valid", "compar", "profil", "timing", "check"];

/// Its functions are the host's, with member functions and macros, and are known by their places.
pub(super) struct Calls<'f, 'a> {
    functions: Vec<&'f Item<'a>>,
    callees: Vec<Vec<usize>>,
    callers: Vec<Vec<usize>>,
}

impl<'f, 'a> Calls<'f, 'a> {
    pub(super) fn new(file: &'f File<'a>) -> Self {
        let functions: Vec<&Item> = file.host_code().collect();
        let mut named: HashMap<(&str, Use), Vec<usize>> = HashMap::new();
        for (at, item) in functions.iter().enumerate() {
            for name in &item.names {
                let how = if item.kind == Kind::Macro { Use::Mention } else { Use::Call };
                named.entry((name, how)).or_default().push(at);
                named.entry((name, Use::Method)).or_default().extend(item.is_member.then_some(at));
            }
        }
        let (mut callees, mut callers) = (Vec::new(), vec![Vec::new(); functions.len()]);
        for (at, item) in functions.iter().enumerate() {
            // Its own name is in its head, and means an overload only if it comes again.
            let is_head = |name: &str| {
                item.names.contains(&name) && item.tokens.iter().filter(|token| token.0 == name).count() == 1
            };
            let found =
                item.uses.iter().filter(|(name, _)| !is_head(name)).filter_map(|each| named.get(each));
            let mut found: Vec<usize> = found.flatten().copied().collect();
            found.sort_unstable();
            found.iter().for_each(|callee| callers[*callee].push(at));
            callees.push(found);
        }
        Self { functions, callees, callers }
    }

    fn those(&self, is_wanted: impl Fn(&Item) -> bool) -> Vec<usize> {
        (0..self.functions.len()).filter(|at| is_wanted(self.functions[*at])).collect()
    }

    pub(super) fn named(&self, name: &str) -> Vec<usize> {
        self.those(|item| item.kind != Kind::Macro && item.names == [name])
    }

    /// All that these functions mention, and that those do which they call.
    pub(super) fn mentioned_from(&self, functions: &[usize]) -> HashSet<&'a str> {
        let (mut found, mut next) = (IndexSet::<usize>::from_iter(functions.iter().copied()), 0);
        while let Some(&at) = found.get_index(next) {
            found.extend(&self.callees[at]);
            next += 1;
        }
        found.iter().flat_map(|at| &self.functions[*at].uses).map(|(name, _)| *name).collect()
    }

    /// Of each function, the nearest library call that it leads to.
    fn library_calls(&self) -> Vec<Option<String>> {
        let mut calls: Vec<_> = self.functions.iter().map(|item| library_call(&item.tokens)).collect();
        let mut due: VecDeque<usize> = (0..calls.len()).filter(|at| calls[*at].is_some()).collect();
        while let Some(at) = due.pop_front() {
            for &caller in &self.callers[at] {
                if calls[caller].is_none() {
                    calls[caller] = calls[at].clone();
                    due.push_back(caller);
                }
            }
        }
        calls
    }

    /// For functions that the user named: without the library's part, `kernels` would not compute what they do.
    pub(super) fn refuse_library_calls(&self, functions: &[usize], kernels: &[&str]) -> Result<()> {
        let calls = self.library_calls();
        let first =
            functions.iter().find_map(|at| Some((self.functions[*at].names.first()?, calls[*at].as_ref()?)));
        first.map_or(Ok(()), |(name, call)| refuse(name, call, kernels))
    }

    /// The same for all that lead to a launch. One that may only compare with the library gets a warning.
    pub(super) fn check_users_of(&self, kernels: &[&str]) -> Result<Option<String>> {
        let (calls, wanted) = (self.library_calls(), HashSet::<&str>::from_iter(kernels.iter().copied()));
        let launchers = self.those(|item| item.uses.iter().any(|(name, _)| wanted.contains(name)));
        let mut found: IndexSet<(usize, bool)> = launchers.into_iter().map(|at| (at, true)).collect();
        let (mut warning, mut next) = (None, 0);
        while let Some(&(at, is_launcher)) = found.get_index(next) {
            next += 1;
            let item = self.functions[at];
            match (item.names.first(), &calls[at]) {
                (Some(name), Some(call)) if is_harness(name, item) || (!is_launcher && chooses(item)) => {
                    warning.get_or_insert(format!(
                        "`{name}` also calls `{call}`, which kopt takes for a comparison or an alternative, and leaves out; \
                         if it is part of the operation, write that in PyTorch and give the file as --reference"
                    ));
                }
                (Some(name), Some(call)) => refuse(name, call, kernels)?,
                _ => {
                    let are_launchers = is_launcher && item.kind == Kind::Macro;
                    found.extend(self.callers[at].iter().map(|caller| (*caller, are_launchers)));
                }
            }
        }
        Ok(warning)
    }
}

fn is_harness(name: &str, item: &Item) -> bool {
    let mut starts =
        name.char_indices().filter(|(at, c)| *at == 0 || c.is_uppercase() || name[..*at].ends_with('_'));
    starts.any(|(at, _)| HARNESS.iter().any(|word| name[at..].to_lowercase().starts_with(word)))
        || item.uses.contains(&("cudaEventElapsedTime", Use::Call))
}

/// Whether it has branches, of which the library's may be one and the kernel's another.
fn chooses(item: &Item) -> bool {
    let count = |word: &str| item.tokens.iter().filter(|token| token.0 == word).count();
    count("switch") + count("else") > 0 || count("return") > usize::from(count("void") == 0)
}

fn refuse(name: &str, call: &str, kernels: &[&str]) -> Result<()> {
    let alone = match kernels {
        [] => String::new(),
        _ => {
            format!("; or for a kernel without that call, give --function with its name: {}", listed(kernels))
        }
    };
    bail!(
        "`{name}` calls `{call}`, and kopt runs only kernels that it has the source of\n\
         help: for all that `{name}` does, write it in PyTorch and give that file as --reference{alone}"
    )
}
