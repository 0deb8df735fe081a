//! Turns a file's host code into comments, where a model can still read how the kernel is launched.
//!
//! This goes by nvcc's rule: a function that is not marked for the device is the host's. A file with no sign
//! of host code is left alone, since kopt's own compilers take an unmarked function for the device's.

use std::collections::HashSet;
use std::ops::Range;

use kopt_harness::spec::{Token, blank_comments, code_tokens, directives, group_length, words};

use super::declarations::{before_body, declarations, head, is_function};

pub(super) const PREFIX: &str = "// host: ";
const DEVICE_MARKS: [&str; 5] = ["__global__", "__device__", "__constant__", "__shared__", "constexpr"];
/// The standard ones that have no stand-in, and then the starts of libraries' own.
const HOST_HEADERS: &str = "array atomic chrono exception filesystem fstream functional iomanip map memory mutex numeric \
    optional ostream random set sstream stdexcept string string_view thread tuple unordered_map unordered_set vector \
    any bitset condition_variable deque future iosfwd istream list queue regex stack system_error typeinfo variant \
    ctime getopt.h time.h unistd.h omp.h mpi.h nccl.h curand.h";
const HOST_LIBRARIES: [&str; 11] = [
    "torch/",
    "ATen/",
    "c10/",
    "pybind11/",
    "sys/",
    "nvtx3/",
    "cublas",
    "cudnn",
    "cusparse",
    "cuda_profiler",
    "gtest/",
];
/// Types of the host's that no header with a stand-in declares.
const HOST_NAMES: &str = "vector string string_view map unordered_map function unique_ptr shared_ptr ostream chrono mt19937 \
    optional tuple runtime_error exception Tensor";

/// A declaration with one of these words is no variable that the host could change.
const NOT_VARIABLES: [&str; 9] =
    ["const", "using", "typedef", "enum", "struct", "class", "union", "static_assert", "namespace"];

struct Sorter<'a> {
    /// With the macros that stand for one.
    device_marks: HashSet<&'a str>,
    /// Every word in the device's functions.
    needed: HashSet<&'a str>,
    host_types: HashSet<&'a str>,
    host_code: Vec<Range<usize>>,
}

pub(super) fn comment_out(source: &str) -> String {
    let code = blank_comments(source);
    let (tokens, mut directives) = (code_tokens(&code), directives(&code));
    let (needed, host_types, host_code) = Default::default();
    let mut sorter = Sorter { device_marks: DEVICE_MARKS.into(), needed, host_types, host_code };
    for directive in &directives {
        match words(&code[directive.clone()]).collect::<Vec<_>>()[..] {
            ["define", name, ref body @ ..] if body.iter().any(|word| sorter.device_marks.contains(word)) => {
                sorter.device_marks.insert(name);
            }
            ["include", ..] if is_host_header(&source[directive.clone()]) => {
                sorter.host_code.push(directive.clone())
            }
            _ => {}
        }
    }
    let (on_device, others): (Vec<_>, Vec<_>) = declarations(&tokens)
        .into_iter()
        .partition(|each| sorter.is_marked(if is_function(each) { before_body(each) } else { each }));
    if sorter.host_code.is_empty() && !others.iter().any(|each| launches(each)) {
        return source.into();
    }
    let runs_there = |each: &&[Token]| {
        each.iter().any(|token| token.0 != "constexpr" && sorter.device_marks.contains(token.0))
    };
    sorter.needed = on_device.into_iter().filter(runs_there).flatten().map(|token| token.0).collect();
    declarations(&tokens).into_iter().for_each(|each| sorter.sort(each, false));
    // Conditions must stay balanced, so only an `#include` among the directives goes.
    directives.retain(|directive| !sorter.host_code.contains(directive));
    rewrite(source, &code, &sorter.host_code, &directives)
}

fn is_host_header(line: &str) -> bool {
    let name = line.split(['<', '>', '"']).nth(1).unwrap_or_default();
    HOST_HEADERS.split_whitespace().any(|known| known == name)
        || HOST_LIBRARIES.iter().any(|start| name.starts_with(start))
}

fn launches(declaration: &[Token]) -> bool {
    let is_call = |word: &str| {
        word == "main"
            || ["cudaLaunch", "cudaMalloc", "cudaMemcpy", "cudaError_t"]
                .iter()
                .any(|start| word.starts_with(start))
    };
    declaration.windows(3).any(|three| is_call(three[0].0) || three.iter().all(|token| token.0 == "<"))
}

fn names_a_library_type(tokens: &[Token]) -> bool {
    tokens
        .windows(2)
        .any(|pair| pair[0].0 == ":" && HOST_NAMES.split_whitespace().any(|name| name == pair[1].0))
}

impl<'a> Sorter<'a> {
    fn is_marked(&self, tokens: &[Token]) -> bool {
        tokens.iter().any(|token| self.device_marks.contains(token.0))
    }

    fn needs_host(&self, tokens: &[Token]) -> bool {
        let is_handle = |word: &str| {
            ["cuda", "cublas", "cudnn", "cusparse"].iter().any(|start| word.starts_with(start))
                && word.ends_with("_t")
        };
        tokens.iter().any(|token| is_handle(token.0) || self.host_types.contains(token.0))
            || names_a_library_type(tokens)
    }

    fn sort(&mut self, declaration: &[Token<'a>], is_member: bool) {
        let (words, end) = head(declaration);
        let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
        let body = before_body(declaration).len();
        let is_host = if is_function(declaration) {
            let is_defaulted = matches!(declaration, [.., ("default" | "delete", _), _]);
            !self.is_marked(&declaration[..body]) && !is_defaulted
        } else if end == "{" && has(&["struct", "class", "union"]) {
            let name = words.iter().skip_while(|word| !["struct", "class", "union"].contains(word)).nth(1);
            let is_needed = name.is_none_or(|name| self.needed.contains(name));
            let is_host = !is_needed && self.needs_host(declaration);
            self.host_types.extend(name.filter(|_| is_host));
            let members = &declaration[body + 1..body + group_length(&declaration[body..])];
            declarations(members).into_iter().for_each(|member| self.sort(member, true));
            is_host
        } else {
            let is_variable = !has(&NOT_VARIABLES);
            // Device code cannot read such an object, so a word that it uses is only a namesake.
            let is_object = !has(&["using", "typedef"]) && names_a_library_type(declaration);
            let is_needed =
                !is_variable && !is_object && words.last().is_some_and(|name| self.needed.contains(name));
            let is_host = !is_member
                && !is_needed
                && !self.is_marked(declaration)
                && (is_variable || self.needs_host(declaration));
            self.host_types.extend(words.last().filter(|_| is_host && !is_variable && !is_object));
            is_host
        };
        if let (true, Some(first), Some(last)) = (is_host, declaration.first(), declaration.last()) {
            self.host_code.push(first.1..last.1 + last.0.len());
        }
    }
}

/// A line that also has device code, or half of a block comment, just loses its host code.
fn rewrite(source: &str, code: &str, host_code: &[Range<usize>], kept: &[Range<usize>]) -> String {
    let mut is_host = vec![false; source.len()];
    host_code.iter().for_each(|range| is_host[range.clone()].fill(true));
    kept.iter().for_each(|range| is_host[range.clone()].fill(false));
    let (mut text, mut start) = (String::new(), 0);
    for line in source.split_inclusive('\n') {
        let marks = || {
            code.as_bytes()[start..start + line.len()]
                .iter()
                .zip(&is_host[start..])
                .filter(|(byte, _)| !byte.is_ascii_whitespace())
        };
        let is_inside = is_host[start] && is_host[start + line.len() - 1];
        let splits_comment = line.matches("/*").count() != line.matches("*/").count() && !is_inside;
        if marks().all(|(_, host)| *host) && (is_inside || marks().next().is_some()) && !splits_comment {
            text += format!("{PREFIX}{line}").trim_end();
            text.push('\n');
        } else {
            text.extend(
                line.char_indices().filter(|(at, c)| !is_host[start + at] || *c == '\n').map(|(_, c)| c),
            );
        }
        start += line.len();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_code_becomes_comments_and_all_else_stays() {
        // Each line that should become a comment starts with `-`.
        let marked = r#"
            -#include <vector>
            #include <cuda_fp16.h>
            #define HD __host__ \
                __device__
            namespace a::b { extern "C" {
            -static int calls;
            const int kTile = sizeof(int);
            -const std::vector<int> y = {1};
            -using List = std::vector<int>;
            -struct Job { static constexpr int kMost = 4; List items; };
            namespace cg = cooperative_groups;
            using Pair = cuda::std::tuple<int, int>;
            __device__ Pair pair();
            struct __align__(16) P {
                float* y;
                -P() : y{nullptr} {}
            public:
                HD int size() const { return 1; }
                -void print() const;
            };
            template <class T = int> HD T twice(T v) { return v << 1; }
            template <int N> __global__ void __launch_bounds__(N) k(P p) { p.y[0] = '}'; }
            -template <int N = 1>
            -void run(P p, Job job = {}) {
            #if 1
            -    k<N><<<1, N>>>(p); /* é
            -    */
            #endif
            -}
            -template void run<2>(P, Job);
            -inline float2 operator+(float2 a, float2 b) { return a; }
            static_assert(kTile == 4);
            } }
            -PYBIND11_MODULE(x, m) { m.def("run", run); }
"#;
        let each = |host: &str| {
            marked
                .lines()
                .map(|line| line.trim_start())
                .map(|line| line.strip_prefix('-').map_or(line.into(), |line| format!("{host}{line}")) + "\n")
                .collect::<String>()
        };
        assert_eq!(comment_out(&each("")), each(PREFIX));
    }

    #[test]
    fn a_file_with_no_host_code_keeps_its_unmarked_helpers() {
        let source = "float twice(float v) { return 2 * v; }\n__global__ void k(float* y) { *y = twice(1); }";
        assert_eq!(comment_out(source), source);
        let launcher = "void run() { constexpr int n = 1; k<<<n, n>>>(); }\n";
        assert_eq!(comment_out(launcher), format!("{PREFIX}{launcher}"));
        assert_eq!(
            comment_out("__global__ void k() {} int main() { k<<<1, 1>>>(); }"),
            "__global__ void k() {} "
        );
    }
}
