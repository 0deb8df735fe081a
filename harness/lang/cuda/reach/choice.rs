//! Decides which kernels are meant, and refuses those that no plan could stand for.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use indexmap::IndexSet;

use super::calls::Calls;
use super::graph::Graph;
use super::headers::copies_in;
use super::items::{Item, Kind};
use crate::spec::{Token, group_length, suggestion};

impl<'a> Graph<'_, 'a> {
    pub(super) fn kernels(&self, is_wanted: impl Fn(&Item) -> bool) -> Vec<&'a str> {
        let kernels = self.items.iter().filter(|item| item.kind == Kind::Kernel && is_wanted(item));
        Vec::from_iter(kernels.flat_map(|item| item.names.clone()).collect::<IndexSet<_>>())
    }

    /// Those that the file itself defines or launches. A file with none means all of its headers'.
    pub(super) fn own_kernels(&self, source: &str) -> Vec<&'a str> {
        let copies = copies_in(source);
        let is_own = |item: &Item| !copies.iter().any(|copy| copy.contains(&item.start()));
        let is_launched =
            |item: &Item| self.users_of(item.names.clone()).iter().any(|at| is_own(&self.items[*at]));
        let own = self.kernels(|item| is_own(item) || is_launched(item));
        if own.is_empty() { self.kernels(|_| true) } else { own }
    }

    /// The kernels that the user named, and those that the host functions which they named launch.
    pub(super) fn named_kernels(&self, functions: &[String], calls: &Calls) -> Result<Vec<&'a str>> {
        let mut found = IndexSet::new();
        for function in functions {
            let name = function.rsplit("::").next().unwrap_or_default();
            let mut kernels = self.kernels(|item| item.names == [name]);
            if kernels.is_empty() {
                let launchers = calls.named(name);
                let mentioned = calls.mentioned_from(&launchers);
                kernels = self.kernels(|item| item.names.iter().any(|name| mentioned.contains(name)));
                calls.refuse_library_calls(&launchers, &kernels)?;
            }
            let known = self.kernels(|_| true);
            ensure!(
                !kernels.is_empty(),
                "it has no kernel `{function}`, nor a function of that name that launches one{}\n\
                 help: give --function the name of a `__global__` function, or of its launcher",
                suggestion(name, known)
            );
            found.extend(kernels);
        }
        Ok(Vec::from_iter(found))
    }

    /// One kernel that a plan can launch is enough, since the model may mean that one.
    pub(super) fn refuse_unfit_parameters(&self, kernels: &[&str]) -> Result<()> {
        let mut causes = HashMap::new();
        for (name, (_, item)) in
            kernels.iter().flat_map(|name| self.declarers(name).map(move |each| (name, each)))
        {
            let start = item.tokens.iter().position(|token| token.0 == *name).unwrap_or_default();
            let rest = &item.tokens[start..];
            let list = &rest[rest.iter().position(|token| token.0 == "(").unwrap_or_default()..];
            match list[..group_length(list)]
                .split(|token| token.0 == ",")
                .find_map(|each| self.why_unfit(each))
            {
                Some(cause) => causes.insert(name, cause),
                None if item.kind == Kind::Kernel => return Ok(()),
                None => continue,
            };
        }
        match kernels.iter().find_map(|name| Some((name, causes.get(name)?))) {
            Some((name, cause)) => bail!(
                "`{name}` takes {cause}, which kopt cannot pass\n\
                 help: add a kernel that takes pointers and numbers in its place, or write the operation in PyTorch and give that file as --reference"
            ),
            None => Ok(()),
        }
    }

    fn why_unfit(&self, parameter: &[Token]) -> Option<String> {
        let stars = parameter.iter().filter(|token| token.0 == "*").count();
        parameter.iter().find_map(|(word, _)| match *word {
            _ if stars > 1 => Some("a pointer to pointers".into()),
            "cudaTextureObject_t" | "cudaSurfaceObject_t" => Some(format!("a `{word}`")),
            _ if stars == 0
                && !parameter.iter().any(|token| token.0 == "<")
                && self.declarers(word).any(|(_, item)| item.is_opaque) =>
            {
                Some(format!("a `{word}`, a type with a constructor or a base class"))
            }
            _ => None,
        })
    }
}
