//! Spells out for nvcc what kopt's compiler assumes of a kernel file's declarations.
//!
//! There, a function or a table with no annotation is the device's, and an overload of a built-in function joins
//! CUDA's own, where in a namespace it would hide them.

use std::collections::HashSet;

use kopt_harness::spec::{Token, blank_comments, directive, group_length, tokens, words};

use crate::export::names::is_among;

const ANNOTATIONS: [&str; 7] =
    ["__device__", "__global__", "__host__", "__constant__", "__shared__", "__managed__", "KOPT_FN"];

/// Words before a `(` that name no function.
const NOT_FUNCTIONS: &str =
    "alignas __align__ __attribute__ __declspec __launch_bounds__ __maxnreg__ decltype sizeof";

/// CUDA's functions that kernels overload for their own types. The maths also has forms that end in `f`.
const BUILT_IN: &str = "atomicAdd atomicSub atomicExch atomicMin atomicMax atomicInc atomicDec atomicCAS atomicAnd \
    atomicOr atomicXor __shfl_sync __shfl_up_sync __shfl_down_sync __shfl_xor_sync __ldg __ldcs __ldcg __stcs __stcg \
    __expf __logf __fdividef __saturatef min max abs isnan isinf isfinite make_float2 make_float3 make_float4 \
    make_int2 make_int3 make_int4 make_uint2 make_uint3 make_uint4";
const MATHS: &str = "fabs fmin fmax fma fmod exp exp2 expm1 log log2 log10 log1p pow sqrt rsqrt cbrt sin cos tan asin \
    acos atan atan2 sinh cosh tanh erf erfc floor ceil round rint trunc copysign hypot";

/// The code with its directives blanked, and the macros that it defines, each with its words.
/// What depends on the compiler being NVRTC is blanked too, since its author has seen to nvcc, and so are the
/// stand-ins for atomics that the oldest cards lack.
fn without_directives(code: &str) -> (String, Vec<Vec<&str>>) {
    let (mut plain, mut macros) = (String::new(), Vec::<Vec<&str>>::new());
    let (mut conditions, mut continued, mut defining) = (Vec::new(), false, false);
    for line in code.split_inclusive('\n') {
        let found = directive(line).filter(|_| !continued);
        let is_directive = continued || found.is_some();
        match found.as_deref() {
            Some(["define", words @ ..]) => macros.push(words.into()),
            Some(["if" | "ifdef" | "ifndef", ..]) => {
                conditions.push(line.contains("__CUDACC_RTC__") || line.contains("__CUDA_ARCH__ < 600"))
            }
            Some(["endif", ..]) => drop(conditions.pop()),
            None if continued && defining => {
                macros.last_mut().into_iter().for_each(|last| last.extend(words(line)))
            }
            _ => {}
        }
        defining = found.map_or(defining, |words| words.first() == Some(&"define"));
        continued = is_directive && line.trim_end().ends_with('\\');
        let is_blanked = is_directive || conditions.contains(&true);
        plain += &if is_blanked { " ".repeat(line.len()) } else { line.into() };
    }
    macros.retain(|words| !words.is_empty());
    (plain, macros)
}

/// The tokens after the bracket that `tokens` opens with has closed.
fn past_group<'a, 'b>(tokens: &'b [Token<'a>]) -> &'b [Token<'a>] {
    &tokens[group_length(tokens)..]
}

/// A declaration from where an annotation may go.
fn past_preamble<'a, 'b>(mut head: &'b [Token<'a>]) -> &'b [Token<'a>] {
    loop {
        head = match head {
            [("template", _), ("<", _), ..] => past_group(&head[1..]),
            [("[", _), ("[", _), ..] => past_group(head),
            [("public" | "private" | "protected", _), (":", _), rest @ ..] => rest,
            [("extern", _), ("\"", _), ("\"", _), rest @ ..] => rest,
            _ => return head,
        }
    }
}

/// The function that a declaration declares.
fn function<'a>(mut head: &[Token<'a>]) -> Option<&'a str> {
    loop {
        head = match head {
            [] | [("=", _), ..] | [_, ("(", _), ("*" | "&", _), ..] => return None,
            [("operator", _), ..] => return Some("operator"),
            [(name, _), ("(", _), ..] if !is_among(NOT_FUNCTIONS, name) => return Some(name),
            [(name, _), ("<", _), ..] if matches!(past_group(&head[1..]), [("(", _), ..]) => {
                return Some(name);
            }
            [("(" | "[" | "<", _), ..] => past_group(head),
            [_, rest @ ..] => rest,
        }
    }
}

pub(super) fn annotated(source: &str) -> String {
    let code = blank_comments(source);
    let (plain, macros) = without_directives(&code);
    let mut annotations = HashSet::from(ANNOTATIONS);
    while let Some(more) = macros
        .iter()
        .find(|words| !annotations.contains(words[0]) && words.iter().any(|word| annotations.contains(word)))
    {
        annotations.insert(more[0]);
    }

    let all: Vec<Token> = tokens(&plain).collect();
    // For each scope that is open, whether it is a class.
    let (mut rest, mut scopes, mut insertions) = (&all[..], Vec::new(), Vec::new());
    while let [(_, start), ..] = rest {
        let mut after = rest;
        while let [(token, _), others @ ..] = after
            && !matches!(*token, "{" | "}" | ";")
        {
            after = if matches!(*token, "(" | "[") { past_group(after) } else { others };
        }
        let whole = &rest[..rest.len() - after.len()];
        let (head, end) = (past_preamble(whole), after.first().map_or("", |(token, _)| token));
        let has = |wanted: &[&str]| head.iter().any(|(token, _)| wanted.contains(token));
        let (first, at) = head.first().copied().unwrap_or(("", 0));
        let (name, in_class) = (function(head), scopes.last() == Some(&true));

        let is_macro = |name: &str| macros.iter().any(|words| words[0] == name);
        let is_declaration = first.starts_with(|c: char| c.is_alphabetic() || "_~".contains(c))
            && !has(&["using", "typedef", "static_assert", "delete", "default"])
            && !name.is_some_and(is_macro);
        let mut declared = head.iter().map(|(token, _)| *token).take_while(|token| *token != "=");
        let is_table =
            name.is_none() && !in_class && has(&["const", "constexpr"]) && declared.any(|each| each == "[");
        // nvcc's --expt-relaxed-constexpr lets device code call a `constexpr` function.
        let needs_annotation = is_table || (name.is_some() && !has(&["constexpr"]));
        if let Some(name) = name.filter(|_| is_declaration && scopes.is_empty())
            && (is_among(BUILT_IN, name)
                || is_among(MATHS, name.strip_suffix('f').unwrap_or(name))
                || name == "erf")
        {
            insertions.push((*start, format!("using ::{name};\n")));
        }
        if is_declaration && needs_annotation && !whole.iter().any(|(token, _)| annotations.contains(token)) {
            insertions.push((at, "__device__ ".into()));
        }

        let is_class = name.is_none() && has(&["struct", "class", "union"]) && !has(&["enum", "="]);
        let is_namespace = has(&["namespace"]) || (head.is_empty() && !whole.is_empty());
        rest = match end {
            "{" if !is_class && !is_namespace => past_group(after),
            _ => after.get(1..).unwrap_or_default(),
        };
        match end {
            "{" if is_class || is_namespace => scopes.push(is_class),
            "}" => drop(scopes.pop()),
            _ => {}
        }
    }
    let mut text = source.to_owned();
    insertions.iter().rev().for_each(|(at, inserted)| text.insert_str(*at, inserted));
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `@` stands where `__device__` must be added.
    #[test]
    fn only_what_lacks_an_annotation_gets_one() {
        for source in [
            "@float f(float x) { if (x) { g(x); } return x; } @static inline int g(int);",
            "template <class T, int N = (2 > 1)> @T f(T x) {} template <> @int f<int, 1>(int x) {}",
            "namespace a { struct alignas(8) B : C<f(1)> { int x; void (*p)(int); public: @B() : x{1}, y(2) {}\n\
             @~B() {} B(B&) = default; @bool operator<(B b) const {} static const int t[2]; }; }",
            "@const float table[] = {1, 2}; constexpr int n = f(table[0]); __constant__ const int c[1] = {1};",
            "#define FN \\\n __device__\n#define BOTH FN inline\nBOTH int f() {} KOPT_FN int g() {}",
            "#define MAKE(n) int n;\nMAKE(a);\nstatic_assert(f(1)); constexpr int f(int) {} enum class E { a = f(1) };",
            "extern \"C++\" { __global__ void __launch_bounds__(64) k() {} @int f() {} }",
            "#ifndef __CUDACC_RTC__\nvoid on_host() {}\n#endif\n",
        ] {
            assert_eq!(annotated(&source.replace('@', "")), source.replace('@', "__device__ "));
        }
    }

    #[test]
    fn an_overload_does_not_hide_what_is_built_in() {
        let source = "__device__ float atomicMax(float* p, float v) {}";
        assert_eq!(annotated(source), format!("using ::atomicMax;\n{source}"));
    }
}
