//! Puts a plan's macros into its source.

use anyhow::{Result, anyhow};

use super::choose::Configuration;
use super::resolve::Resolved;
use super::space::REGISTERS_PARAMETER;
use super::{Plan, blocks};
use crate::spec::limits::Limits;
use crate::spec::text::{blank_comments, directive, words};
use crate::spec::unit::Unit;

/// Headers that kopt's compilers supply unasked and nvcc does not, with the names that call for them.
const IMPLIED_HEADERS: [(&str, &[&str]); 7] = [
    (
        "cstdint",
        &[
            "int8_t",
            "uint8_t",
            "int16_t",
            "uint16_t",
            "int32_t",
            "uint32_t",
            "int64_t",
            "uint64_t",
            "uintptr_t",
        ],
    ),
    ("cfloat", &["FLT_MAX", "FLT_MIN", "FLT_EPSILON", "DBL_MAX", "DBL_MIN", "DBL_EPSILON"]),
    ("cstdio", &["printf"]),
    ("cuda.h", &["CUtensorMap"]),
    ("cuda_fp16.h", &["__half", "__half2", "half2"]),
    ("cuda_bf16.h", &["__nv_bfloat16", "__nv_bfloat162", "nv_bfloat16"]),
    ("cuda_fp8.h", &["__nv_fp8_e4m3", "__nv_fp8_e5m2"]),
];

fn guards(code: &str, name: &str) -> bool {
    code.lines().filter_map(directive).any(|words| match words[..] {
        ["ifndef", tested] | ["if", "defined", tested] => tested == name,
        _ => false,
    })
}

impl Plan {
    /// What must be compiled for these launches.
    pub(crate) fn unit(&self, resolved: &Resolved, limits: Limits) -> Unit {
        let kernels: indexmap::IndexSet<&String> =
            resolved.all_launches().map(|launch| &launch.kernel).collect();
        let knob = resolved
            .configuration
            .tuned
            .get(REGISTERS_PARAMETER)
            .and_then(|cap| u32::try_from(*cap).ok())
            .filter(|cap| *cap > 0);
        Unit {
            source: self.source_for(&resolved.configuration),
            kernels: kernels.into_iter().cloned().collect(),
            max_registers: knob.into_iter().chain(limits.max_registers).min(),
        }
    }

    /// Messages keep the author's line numbers. Picks are blanked, so that they do not hide a compile from the cache.
    pub(super) fn source_for(&self, configuration: &Configuration) -> String {
        let is_pick =
            |line: &str| super::parse::statements(line).any(|(_, statement)| statement.starts_with("pick"));
        let blanked = |text: &str| {
            text.split_inclusive('\n').map(|line| if is_pick(line) { "\n" } else { line }).collect::<String>()
        };
        let (head, tail) = self.split_at_macros();
        let (head, tail) = (blanked(head), blanked(tail));
        let defines: String = configuration
            .macros
            .iter()
            .map(|(name, value)| format!("#define {name} {}\n", literal(*value)))
            .collect();
        format!(
            "#line 1 \"kernel.cu\"\n{head}{defines}#line {} \"kernel.cu\"\n{tail}\n",
            head.lines().count() + 1
        )
    }

    /// The source with whatever plain nvcc would miss: headers, and a default for each macro.
    pub fn standalone(&self, configuration: &Configuration) -> String {
        let code = blank_comments(&blocks::fold_header(&self.source));
        let used: std::collections::HashSet<&str> = words(&code).collect();
        let mut added = String::new();
        for (header, names) in IMPLIED_HEADERS {
            let by_alias =
                header == "cuda_fp16.h" && ["half*", "half *"].iter().any(|form| code.contains(form));
            if (by_alias || names.iter().any(|name| used.contains(name)))
                && !self.source.contains(&format!("<{header}>"))
            {
                added += &format!("#include <{header}>\n");
            }
        }
        for (name, value) in configuration.macros.iter().filter(|(name, _)| !guards(&code, name)) {
            added += &format!("#ifndef {name}\n#define {name} {}\n#endif\n", literal(*value));
        }
        let (head, tail) = self.split_at_macros();
        blocks::inline_header(&format!("{head}{added}{tail}"))
    }

    /// A source that defined a `tune` name for itself would ignore the plan's value.
    pub(super) fn check_macros_are_free(&self) -> Result<()> {
        let code = blank_comments(&self.source);
        let defined: Vec<&str> = code
            .lines()
            .filter_map(directive)
            .filter_map(|words| match words[..] {
                ["define", name, ..] => Some(name),
                _ => None,
            })
            .collect();
        let clashes = |name: &str| defined.contains(&name) && !guards(&code, name);
        match self.definitions.iter().find(|line| line.item.is_macro && clashes(&line.item.name)) {
            Some(line) => Err(line.blame(anyhow!(
                "kopt defines the macro `{0}` from this line, and the source defines it too\n\
                 help: delete `#define {0}`, or put it under `#ifndef {0}`",
                line.item.name
            ))),
            None => Ok(()),
        }
    }

    /// Macros follow the leading includes, because names such as `T` and `N` break CUDA's headers,
    /// but come before any directive that uses them.
    fn split_at_macros(&self) -> (&str, &str) {
        let is_macro =
            |word: &&str| self.definitions.iter().any(|line| line.item.is_macro && line.item.name == *word);
        let mut code = blank_comments(&self.source);
        // A copy of kopt.cuh counts as the include that it stands for.
        if let Some(copy) = blocks::copy_in(&self.source) {
            let lines = self.source[copy.clone()].split_inclusive('\n');
            let includes: String = lines
                .map(|line| format!("{:1$}\n", if line.len() > 8 { "#include" } else { "" }, line.len() - 1))
                .collect();
            code.replace_range(copy, &includes);
        }
        let (mut split, mut end, mut depth) = (0, 0, 0usize);
        let (mut included, mut continued, mut in_header) = (false, false, true);
        for (line, original) in code.split_inclusive('\n').zip(self.source.split_inclusive('\n')) {
            let found = directive(line);
            let blank = line.trim().is_empty();
            if !(blank || continued || found.is_some()) || !line.ends_with('\n') {
                break;
            }
            match found.as_deref().unwrap_or_default() {
                ["include", ..] => included = true,
                _ if words(line).any(|word| is_macro(&word)) => break,
                ["if" | "ifdef" | "ifndef", ..] => depth += 1,
                ["endif", ..] => depth = depth.saturating_sub(1),
                _ => {}
            }
            end += line.len();
            continued = line.trim_end().ends_with('\\');
            in_header &= original.trim_start().starts_with("//") && !original.trim_end().ends_with('\\');
            let before = &self.source[..end];
            let in_comment = original.contains("/*") && before.rfind("/*") > before.rfind("*/");
            if in_header || (included && depth == 0 && !continued && !in_comment && !blank) {
                (split, included) = (end, false);
            }
        }
        self.source.split_at(split)
    }
}

fn literal(value: i64) -> String {
    if value < 0 { format!("({value})") } else { value.to_string() }
}
