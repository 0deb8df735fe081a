//! Finds each kept `#if` that tests a macro which a header that kopt leaves out might have defined.
//! The compiler would take that macro for 0, and the reference would change with no error.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};
use indexmap::IndexSet;

use super::declarations::{is_among, is_name};
use super::file::File;
use super::graph::Fate;
use super::includes::is_on_demand;
use super::items::Kind;
use super::listing::listed;
use super::system::{NVCC_ONLY, belongs_to, holds_settings, is_compilers, is_standard, known_value};
use crate::spec::{Token, blank_comments, directives, group_length, tokens, words};

/// The headers that do not stay, less the device's own, by where they are included.
pub(super) fn left_out<'a>(file: &File<'a>, fates: &[Fate]) -> Vec<(usize, &'a str)> {
    let gone = file.items.iter().zip(fates).filter(|(_, fate)| **fate != Fate::Kept);
    gone.filter_map(|(item, _)| match item.kind {
        Kind::Include(header) if !is_on_demand(header) => Some((item.start(), header)),
        _ => None,
    })
    .collect()
}

/// Definitions of the system's macros that `kept` uses, where their values are known.
pub(super) fn known_macros(file: &File, kept: &str) -> String {
    let includes = |header: &str| file.items.iter().any(|item| item.kind == Kind::Include(header));
    let is_own = |name: &str| file.items.iter().any(|item| item.kind != Kind::Macro && item.names == [name]);
    let code = blank_comments(kept);
    let mut used: IndexSet<&str> = words(&code).collect();
    // CUDA's own headers compare it with both.
    if used.contains("__BYTE_ORDER__") {
        used.extend(["__ORDER_LITTLE_ENDIAN__", "__ORDER_BIG_ENDIAN__"]);
    }
    let known = used.into_iter().filter_map(|name| Some((name, known_value(name, includes)?)));
    known
        .filter(|(name, _)| !is_own(name) && !code.contains(&format!("#define {name} ")))
        .map(|(name, value)| format!("#ifndef {name}\n#define {name} {value}\n#endif\n"))
        .collect()
}

/// What the lines so far have settled.
#[derive(Default)]
struct Seen<'c> {
    /// Each macro that was defined or undefined, with the tokens that it stands for.
    macros: HashMap<&'c str, Vec<Token<'c>>>,
    /// The headers that are left out, with whether no `#if` can skip them.
    headers: IndexSet<(&'c str, bool)>,
    undefined: IndexSet<&'c str>,
}

/// `given` has the plan and the [`known_macros`]. Returns a warning, if a macro is in some doubt.
pub(super) fn check_conditions(file: &File, fates: &[Fate], given: &str) -> Result<Option<String>> {
    let code = blank_comments(file.source);
    let lines = directives(&code);
    let line_at = |at: usize| -> Vec<Token> {
        let all = lines.get(at).into_iter().flat_map(|line| tokens(&code[line.clone()]));
        all.skip(1).filter(|token| token.0 != "\\").collect()
    };
    let kept = || file.items.iter().zip(fates).filter(|(_, fate)| **fate == Fate::Kept).map(|(item, _)| item);
    let kept_lines: HashSet<usize> = kept().flat_map(|item| &item.pieces).map(|piece| piece.start).collect();
    let gone: HashMap<usize, &str> = left_out(file, fates).into_iter().collect();
    let has_version = kept().any(|item| item.kind == Kind::Include("cuda.h"));
    let given = words(given).chain(has_version.then_some("CUDA_VERSION"));
    let mut seen = Seen { macros: given.map(|name| (name, Vec::new())).collect(), ..Seen::default() };
    // Of each open `#if`, whether its present branch is taken, if that is plain.
    let mut open: Vec<Option<bool>> = Vec::new();
    for (at, place) in lines.iter().enumerate() {
        let line = line_at(at);
        // What the next line defines a missing macro as.
        let fallback = match line[..] {
            [("ifndef", _), (name, _)] | [("if", _), ("!", _), ("defined", _), (name, _)] => Some(name),
            [("if", _), ("!", _), ("defined", _), ("(", _), (name, _), (")", _)] => Some(name),
            _ => None,
        }
        .and_then(|name| match &line_at(at + 1)[..] {
            [("define", _), defined @ ..] if defined.first()?.0 == name => Some(defined.to_vec()),
            _ => None,
        });
        let is_guard = fallback.as_deref().is_some_and(is_guard_or_helper);
        match &line[..] {
            [(word @ ("if" | "ifdef" | "ifndef" | "elif"), _), tested @ ..] => {
                if kept_lines.contains(&place.start) && !is_guard {
                    seen.test(tested, word.ends_with("if"), fallback.is_some())?;
                }
                let is_reached = *word != "elif" || open.pop() == Some(Some(false));
                open.push(if is_guard {
                    Some(true)
                } else {
                    seen.value(word, tested).filter(|_| is_reached)
                });
            }
            [("else", _), ..] if let Some(is_taken) = open.last_mut() => *is_taken = is_taken.map(|was| !was),
            [("endif", _), ..] => drop(open.pop()),
            [("define" | "undef", _), defined @ ..] if let [(name, _), rest @ ..] = defined => {
                let (parameters, body) =
                    rest.split_at(if takes_arguments(defined) { group_length(rest) } else { 0 });
                let free = body.iter().filter(|token| !parameters.iter().any(|each| each.0 == token.0));
                seen.macros.entry(name).or_default().extend(free);
            }
            _ => seen.headers.extend(
                gone.get(&place.start).map(|header| (*header, open.iter().all(|each| *each == Some(true)))),
            ),
        }
    }
    Ok(seen.warning())
}

fn takes_arguments(defined: &[Token]) -> bool {
    matches!(defined, [(name, start), ("(", next), ..] if start + name.len() == *next)
}

/// Whether a definition under `#ifndef` sets no value: it is a header's guard, or such as `MAX(a, b)`.
fn is_guard_or_helper(defined: &[Token]) -> bool {
    let last_part = defined[0].0.trim_end_matches('_').rsplit_once('_').map_or("", |(_, last)| last);
    let names_a_header = is_among("H HPP CUH INCLUDED", last_part) && matches!(defined, [_, ("1", _)]);
    defined.len() == 1 || names_a_header || takes_arguments(defined)
}

impl<'c> Seen<'c> {
    /// Refuses a macro that a header probably defines, or that one may and a `-D` can always settle.
    fn test(&mut self, condition: &[Token<'c>], reads_values: bool, has_default: bool) -> Result<()> {
        let (mut due, mut expanded) = (vec![condition.to_vec()], HashSet::new());
        while let Some(tokens) = due.pop() {
            let mut next = 0;
            while let Some(&(name, _)) = tokens.get(next) {
                let is_asked =
                    matches!(tokens[..next], [.., ("defined", _)] | [.., ("defined", _), ("(", _)]);
                let is_read = reads_values && !is_asked;
                next += 1 + if name.starts_with("__has_") && !is_asked {
                    group_length(&tokens[next + 1..])
                } else {
                    0
                };
                match self.macros.get(name) {
                    Some(body) => due.extend((is_read && expanded.insert(name)).then(|| body.clone())),
                    None if is_name(name) => self.doubt(name, is_read || has_default)?,
                    None => {}
                }
            }
        }
        Ok(())
    }

    /// The value of a condition that only asks what is defined, joined by `&&`.
    fn value(&self, directive: &str, condition: &[Token]) -> Option<bool> {
        let is_defined = |name: &str| match self.macros.get(name) {
            Some(body) => (!body.is_empty()).then_some(true),
            None => (!name.starts_with("__")).then_some(false),
        };
        let words: Vec<&str> =
            condition.iter().map(|token| token.0).filter(|word| !"()".contains(word)).collect();
        let mut terms = words.split(|word| *word == "&").filter(|term| !term.is_empty());
        terms.try_fold(true, |all, term| match (directive, term) {
            ("ifdef", [name]) | (_, ["defined", name]) => Some(all & is_defined(name)?),
            ("ifndef", [name]) => Some(all & !is_defined(name)?),
            (_, ["!", "defined", name])
                if !condition.windows(2).any(|two| (two[0].0, two[1].0) == ("!", "(")) =>
            {
                Some(all & !is_defined(name)?)
            }
            _ => None,
        })
    }

    fn doubt(&mut self, name: &'c str, needs_value: bool) -> Result<()> {
        let is_free = !is_compilers(name);
        let may_define = |header: &str| {
            belongs_to(name, header)
                || (is_free && !is_standard(header) && (needs_value || holds_settings(header)))
        };
        if let Some((header, _)) =
            self.headers.iter().find(|(header, is_sure)| *is_sure && may_define(header))
        {
            bail!(
                "an `#if` on `{name}` decides what its kernels compute, and `{header}`, which kopt has not read, may define that\n\
                 help: give -D {name}=VALUE, or that header's folder with -I; if your build leaves it undefined, put `#undef {name}` before the `#if`"
            );
        }
        let is_in_doubt = self.headers.iter().any(|(header, _)| is_free || belongs_to(name, header));
        self.undefined.extend((is_in_doubt || is_among(NVCC_ONLY, name)).then_some(name));
        Ok(())
    }

    fn warning(&self) -> Option<String> {
        let unknown = self.headers.iter().map(|(header, _)| *header).filter(|header| !is_standard(header));
        let headers = match Vec::from_iter(unknown.collect::<IndexSet<_>>()) {
            unknown if unknown.is_empty() => String::new(),
            unknown => format!(", such as {}", listed(&unknown)),
        };
        (!self.undefined.is_empty()).then(|| {
            format!(
                "the reference's code depends on {}, which kopt does not define; give -D for any that your build \
                 defines, or a header that kopt has not read{headers}",
                listed(&Vec::from_iter(self.undefined.iter().copied()))
            )
        })
    }
}
