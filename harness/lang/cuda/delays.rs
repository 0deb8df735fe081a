//! Makes a build of a kernel file whose blocks and warps can be held back, by `kopt_delays.h`.

use crate::spec::blank_comments;

/// The variable by which a card is told which delays to take.
pub const SCHEDULE_SYMBOL: &str = "__kopt_schedule";

/// The source with a delay at the start of each kernel, and after each `__syncthreads()`.
/// `None` if macros hide where every kernel starts.
pub fn with_delays(source: &str) -> Option<String> {
    let code = blank_comments(source);
    let starts = word_ends(&code, "__global__").filter_map(|at| body_after(&code, at));
    let mut edits: Vec<_> = starts.map(|at| (at..at, " ::__kopt_delays::start(); ")).collect();
    if edits.is_empty() {
        return None;
    }
    let barrier = "__syncthreads";
    edits.extend(word_ends(&code, barrier).map(|at| (at - barrier.len()..at, "__kopt_delays::syncthreads")));
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    edits.dedup();
    let mut text = source.to_owned();
    edits.into_iter().rev().for_each(|(range, new)| text.replace_range(range, new));
    Some(format!("#include <kopt_delays.h>\n{text}"))
}

fn word_ends<'a>(code: &'a str, word: &'a str) -> impl Iterator<Item = usize> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let ends = code.match_indices(word).map(|(at, _)| (at, at + word.len()));
    ends.filter(move |&(at, end)| !code[..at].ends_with(is_word) && !code[end..].starts_with(is_word))
        .map(|(_, end)| end)
}

/// The offset just inside the body of the function whose head includes `from`. A declaration has none,
/// and neither has a macro that holds only the head.
fn body_after(code: &str, from: usize) -> Option<usize> {
    let ends_line = |at: usize| !code[..at].trim_end_matches('\r').ends_with('\\');
    let line = code[..from].rmatch_indices('\n').find(|(at, _)| ends_line(*at)).map_or(0, |(at, _)| at + 1);
    let in_directive = code[line..].trim_start().starts_with('#');
    let mut depth = 0;
    for (at, c) in code[from..].char_indices().map(|(at, c)| (from + at, c)) {
        match c {
            '(' => depth += 1,
            ')' => depth -= 1,
            '{' if depth == 0 => return Some(at + 1),
            ';' => return None,
            '\n' if in_directive && ends_line(at) => return None,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_bodies_of_kernels_start_with_a_delay() {
        let cases = [
            "__global__ void k() {@} void f() {}",
            "template <int N> __global__ void __launch_bounds__(T{}.n)\nk(P p = {}) {@ if (N) {} }",
            "__global__ void k(); void f() {}",
            "// é __global__\nvoid f() {} /* __global__ */ void g() {} __global__ void k() /* { */ {@}",
            "#define HEAD \\\n __global__ void k()\nvoid f() {}",
            "#define WHOLE(k) __global__ \\\r\n void k() {@}\n",
            "#if A\n__global__ void k(int)\n#else\n__global__ void k(long)\n#endif\n{@}",
            "void not__global__() {}",
        ];
        for case in cases {
            let expected = case.replace('@', " ::__kopt_delays::start(); ");
            let expected = case.contains('@').then(|| format!("#include <kopt_delays.h>\n{expected}"));
            assert_eq!(with_delays(&case.replace('@', "")), expected);
        }
    }

    #[test]
    fn a_plain_barrier_is_followed_by_a_delay() {
        let text = with_delays("__global__ void k() {__syncthreads(); __syncthreads_or(1); }").unwrap();
        assert!(text.ends_with("start(); __kopt_delays::syncthreads(); __syncthreads_or(1); }"), "{text}");
    }
}
