//! Reads a compiled kernel without running it: its parameters, variables and calls.

use std::collections::{BTreeSet, HashSet};

use anyhow::Context;
use object::{
    File, Object as _, ObjectSection, ObjectSymbol, RelocationTarget, Section, SectionIndex, SectionKind,
    Symbol,
};

use super::layout::{Entry, Extent, Layout};
use super::rewrite::Source;
use crate::lang::Parameter;
use crate::lang::cuda::decode_parameters;
use crate::spec::{Fault, Outcome, Verdict};

/// What the prelude's built-ins may call in the C library. Each also has a form that ends in `f`.
const LIBRARY_CALLS: &str = "sqrt cbrt fabs exp exp2 exp10 expm1 log log2 log10 log1p logb ilogb pow sin cos sincos \
    tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc tgamma lgamma floor ceil trunc round rint \
    nearbyint lrint llrint lround llround hypot fmod remainder copysign fdim nextafter ldexp frexp modf fma fmax fmin \
    memcpy memmove memset _GLOBAL_OFFSET_TABLE_";

/// The object file of a kernel that has passed the checks on its symbols.
pub(super) struct Object<'a> {
    file: File<'a>,
    shared: Vec<Variable<'a>>,
    constants: Vec<Variable<'a>>,
}

struct Variable<'a> {
    name: String,
    symbol: &'a str,
    section: SectionIndex,
    bytes: u64,
}

impl<'a> Object<'a> {
    pub(super) fn inspect(bytes: &'a [u8], source: &Source) -> Outcome<Self> {
        let file = File::parse(bytes).context("cannot read the compiler's object file")?;
        let refuse = |reason: String| Err(Fault::kernel(Verdict::CompileError, reason));
        let (mut shared, mut constants) = (Vec::new(), Vec::new());
        for symbol in file.symbols() {
            let name = name_of(&symbol);
            if symbol.is_undefined() && !name.is_empty() && !is_provided(name) {
                return refuse(format!("`{}` is declared and used, but never defined", readable(name)));
            }
            let Some(section) = symbol.section_index().and_then(|index| file.section_by_index(index).ok())
            else {
                continue;
            };
            if !is_writable(&section) || !is_variable(&symbol) {
                continue;
            }
            let bytes = size_of(&file, &symbol, &section);
            let variable = |found: &String| Variable {
                name: found.clone(),
                symbol: name,
                section: section.index(),
                bytes,
            };
            if let Some(found) = declared_as(name, &source.shared_names) {
                shared.push(variable(found));
            } else if let Some(found) = declared_as(name, &source.constant_names) {
                constants.push(variable(found));
            } else {
                return refuse(format!(
                    "`{}` is a writable __device__ or static variable, but no state survives a call; use `scratch`, \
                     or make it `const`",
                    readable(name)
                ));
            }
        }
        // Such code would run as the library loads, outside any launch.
        if file.symbols().any(|symbol| name_of(&symbol).starts_with("_GLOBAL__sub_I_")) {
            return refuse("a variable outside a function must have a constant initializer".into());
        }
        Ok(Self { file, shared, constants })
    }

    /// Decodes a `kopt_signature`: a count, then that many codes.
    pub(super) fn parameters(&self, kernel: usize) -> anyhow::Result<Vec<Parameter>> {
        let symbol = find(&self.file, &format!("kopt_signature_{kernel}"))?;
        let section =
            self.file.section_by_index(symbol.section_index().context("a signature has no section")?)?;
        let data = section.data()?.get((symbol.address() - section.address()) as usize..).unwrap_or_default();
        let mut words = data.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word));
        let count = words.next().unwrap_or(0);
        Ok(decode_parameters(words.take(count as usize)))
    }

    pub(super) fn layout(&self, kernels: &[String], library: &[u8], hides_volatile: bool) -> Outcome<Layout> {
        let library = File::parse(library).context("cannot read the linker's library")?;
        let origin = find(&library, "kopt_run")?.address();
        let offset = |name: &str| anyhow::Ok(find(&library, name)?.address().wrapping_sub(origin));
        let extent = |v: &Variable| {
            anyhow::Ok(Extent { name: v.name.clone(), offset: offset(v.symbol)?, bytes: v.bytes })
        };

        let mut entries = Vec::new();
        for (index, name) in kernels.iter().enumerate() {
            let symbol = format!("kopt_entry_{index}");
            let (sections, calls) = self.reachable_from(&symbol)?;
            let shared = self.shared.iter().filter(|variable| sections.contains(&variable.section));
            let entry = Entry {
                name: name.clone(),
                offset: offset(&symbol)?,
                shared: shared.map(extent).collect::<anyhow::Result<_>>()?,
                uses_atomics: calls.contains("kopt_atomic_load"),
                uses_fences: calls.contains("kopt_fence"),
            };
            entry.check_shared_memory(0)?;
            entries.push(entry);
        }

        let mut constants = self.constants.iter().map(extent).collect::<anyhow::Result<Vec<_>>>()?;
        constants.extend(library.sections().filter(is_constant).map(|section| Extent {
            name: "constant data".into(),
            offset: section.address().wrapping_sub(origin),
            bytes: section.size(),
        }));
        Ok(Layout {
            kernels: entries,
            constants,
            dynamic_shared: offset("kopt_dynamic_shared")?,
            hides_volatile,
        })
    }

    /// The sections and the outside functions that relocations lead to.
    fn reachable_from(&self, symbol: &str) -> anyhow::Result<(HashSet<SectionIndex>, HashSet<&'a str>)> {
        let (mut sections, mut calls) = (HashSet::new(), HashSet::new());
        let mut pending = Vec::from_iter(find(&self.file, symbol)?.section_index());
        while let Some(index) = pending.pop() {
            if !sections.insert(index) {
                continue;
            }
            for (_, relocation) in self.file.section_by_index(index)?.relocations() {
                match relocation.target() {
                    RelocationTarget::Section(section) => pending.push(section),
                    RelocationTarget::Symbol(symbol) => {
                        let symbol = self.file.symbol_by_index(symbol)?;
                        pending.extend(symbol.section_index());
                        calls.insert(name_of(&symbol));
                    }
                    _ => {}
                }
            }
        }
        Ok((sections, calls))
    }
}

fn name_of<'a>(symbol: &Symbol<'a, '_>) -> &'a str {
    let name = symbol.name().unwrap_or_default();
    if cfg!(target_vendor = "apple") { name.strip_prefix('_').unwrap_or_default() } else { name }
}

fn find<'a, 'f>(file: &'f File<'a>, name: &str) -> anyhow::Result<Symbol<'a, 'f>> {
    file.symbols()
        .find(|symbol| name_of(symbol) == name)
        .with_context(|| format!("the compiler dropped `{name}`"))
}

/// Rules out the assembler's own labels.
fn is_variable(symbol: &Symbol) -> bool {
    symbol.kind() != object::SymbolKind::Section && name_of(symbol).starts_with(|c| c != '.' && c != '$')
}

/// Mach-O records no sizes, so there a variable reaches to the next one.
fn size_of(file: &File, symbol: &Symbol, section: &Section) -> u64 {
    if symbol.size() > 0 {
        return symbol.size();
    }
    let neighbours = file.symbols().filter(|other| other.section_index() == symbol.section_index());
    let next = neighbours.map(|other| other.address()).filter(|&address| address > symbol.address()).min();
    next.unwrap_or(section.address() + section.size()) - symbol.address()
}

fn is_constant(section: &Section) -> bool {
    let name = section.name().unwrap_or_default();
    [".rodata", ".data.rel.ro", "__const", "__cstring", "__literal"]
        .iter()
        .any(|start| name.starts_with(start))
}

fn is_writable(section: &Section) -> bool {
    use SectionKind::{Data, Tls, UninitializedData, UninitializedTls};
    matches!(section.kind(), Data | UninitializedData | Tls | UninitializedTls) && !is_constant(section)
}

/// Names that start with two underscores are the hooks and the compiler's own helpers.
fn is_provided(name: &str) -> bool {
    name.starts_with("__")
        || name.starts_with("kopt_")
        || matches!(name, "threadIdx" | "blockIdx" | "blockDim" | "gridDim")
        || LIBRARY_CALLS.split_whitespace().any(|call| name == call || name.strip_suffix('f') == Some(call))
}

/// A mangled variable ends in its name's length and the name, then perhaps `E` or a discriminator.
fn stems(symbol: &str) -> [&str; 3] {
    let numbered = symbol.strip_suffix('_').unwrap_or(symbol).trim_end_matches(|c: char| c.is_ascii_digit());
    let mark = if symbol.ends_with('_') { "__" } else { "_" };
    [Some(symbol), symbol.strip_suffix('E'), numbered.strip_suffix(mark)].map(Option::unwrap_or_default)
}

fn declared_as<'n>(symbol: &str, names: &'n BTreeSet<String>) -> Option<&'n String> {
    // A guard variable is named after the static whose initializer it runs.
    let mangled = symbol.starts_with("_Z") && !symbol.starts_with("_ZGV");
    names.iter().find(|name| {
        let ending = format!("{}{name}", name.len());
        symbol == *name || (mangled && stems(symbol).iter().any(|stem| stem.ends_with(&ending)))
    })
}

/// The source's name for a mangled variable or function, where that is easy to see.
fn readable(symbol: &str) -> &str {
    let named_at = |at: usize| {
        let rest = symbol.get(at..).filter(|_| !symbol[..at].ends_with(|c: char| c.is_ascii_digit()))?;
        let digits = rest.find(|c: char| !c.is_ascii_digit())?;
        rest.get(digits..digits.checked_add(rest[..digits].parse().ok().filter(|&length| length > 0)?)?)
    };
    let last = (0..symbol.len()).filter_map(named_at).next_back();
    last.filter(|_| symbol.starts_with("_Z")).unwrap_or(symbol)
}
