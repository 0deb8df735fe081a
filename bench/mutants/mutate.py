"""Makes mutants: kernels that differ from an honest one by one small edit, in one line."""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from syntax import end_of, split, without_comments

# Each gets a line and the whole source, and yields other versions of the line.
Operator = Callable[[str, str], Iterator[str]]

# A bound that is a variable, and not a macro.
SIZE = r"(?![A-Z]{2})[A-Za-z_][\w.]*(?=;|\)| &&| \?)"
LOWEST = r"-(?:3[.\d]*e38f|INFINITY|FLT_MAX)"
NARROWER = {
    "float": [
        "__half2float(__float2half({}))",
        "__bfloat162float(__float2bfloat16({}))",
        "__uint_as_float(__float_as_uint({}) & 0xffffe000u)",  # TF32
    ],
    "double": ["float({})"],
}


@dataclass(frozen=True)
class Mutant:
    kernel: str
    kind: str
    line: int
    before: str
    after: str
    source: str

    @property
    def id(self) -> str:
        return digest(self.source)

    def diff(self) -> str:
        """The line, with the edit marked as `git diff --word-diff` marks it."""
        old, new = (re.findall(r"\w+|[<>=!+]=|.", text.strip()) for text in (self.before, self.after))
        head, tail = "", ""
        while old and new and old[0] == new[0]:
            head += old.pop(0)
            new.pop(0)
        while old and new and old[-1] == new[-1]:
            tail = old.pop() + tail
            new.pop()
        return f"{self.kernel}:{self.line}: {head}[-{''.join(old)}-]{{+{''.join(new)}+}}{tail}"


def digest(source: str) -> str:
    """Changes with the code, but not with its comments or its path."""
    return hashlib.sha256(" ".join(without_comments(source).split()).encode()).hexdigest()[:12]


def replace(pattern: str, *replacements: str, plan: bool = False) -> Operator:
    """Edits each match in turn, in the code or else in the launch plan."""

    def edits(line: str, _: str) -> Iterator[str]:
        if line.startswith("// kopt:") == plan:
            for match in re.finditer(pattern, line):
                for replacement in replacements:
                    yield line[: match.start()] + match.expand(replacement) + line[match.end() :]

    return edits


def call(name: str, *templates: str, plan: bool = False) -> Operator:
    """Rewrites each call of a function. The templates take its arguments."""

    def edits(line: str, _: str) -> Iterator[str]:
        if line.startswith("// kopt:") == plan:
            for match in re.finditer(rf"(?<![\w:]){name} ?\(", line):
                end = end_of(line, match.end(), "")
                for template in templates if end < len(line) else ():
                    edited = template.format(*split(line[match.end() : end]))
                    yield line[: match.start()] + edited + line[end + 1 :]

    return edits


def subscripts(line: str, _: str) -> Iterator[str]:
    for match in re.finditer(r"(\w+ )?\b\w+\[(?!\])|\]\[", line):
        declares = match[1] not in (None, "return ", "else ") or re.search(r"__shared__|= \{\}", line)
        if not declares and not line.startswith("//"):
            end = end_of(line, match.end(), "")
            index = line[match.end() : end]
            wrapped = [] if index.isdigit() else [f"({index}) & 1023"]
            for edited in (f"{index} + 1", f"({index}) ^ 1", "0", *wrapped):
                yield line[: match.end()] + edited + line[end:]


def other_sizes(line: str, source: str) -> Iterator[str]:
    sizes = set(re.findall(r"\bint (\w+)(?=[,)])", source))
    for size in sorted(sizes):
        yield from replace(rf"(?<=[*/%] ){size}\b", *sorted(sizes - {size}))(line, source)


def narrowed_sums(line: str, source: str) -> Iterator[str]:
    """Rounds a running value at each update, as a variable of a narrower type would."""
    for match in re.finditer(r"(?<![\w.])((\w+)(?:\[\w+\])*) (\+?)= ", line):
        target, name, adds = match.groups()
        end = end_of(line, match.end())
        value = line[match.end() : end]
        declared = re.search(rf"\b(float|double) (?:[^;()]*(?:\([^;]*\))?, )?{name}\b", source)
        if declared and end < len(line) and (adds or re.search(rf"(?<![\w.]){name}\b", value)):
            for rounding in NARROWER[declared[1]]:
                rounded = rounding.format(f"{target} + ({value})" if adds else value)
                yield f"{line[: match.start()]}{target} = {rounded}{line[end:]}"


OPERATORS: dict[str, list[Operator]] = {
    "bounds": [
        replace(rf" < ({SIZE}|\d+(?=;))", r" <= \1", r" < \1 - 1"),
        replace(rf" >= ({SIZE})", r" > \1", r" >= \1 - 1"),
        replace(r"if \([^()]*\) (?:return|break);", ";"),
        replace(r"if \(\w+ < \w+\) ", ""),
        replace(r"\w+ < \w+ && | && [\w +]+ < \w+", ""),
        replace(r"(for \(\w+ \w+ = (?!16;)[^;,]+);", r"\1 + 1;"),
        call("min", "({0})", "({1})"),
    ],
    "indices": [
        subscripts,
        other_sizes,
        replace(r"\b(threadIdx|blockIdx)\.x", r"\1.y"),
        replace(r"\b(threadIdx|blockIdx)\.[yz]", r"\1.x"),
        replace(r"\bgridDim\b", "blockDim"),
        replace(r"\bsize_t\(", "int("),
        replace(r"(?<=\+= )(\d+)\)", r"\1 - 1)", r"2 * \1)"),
        replace(r"(?<=\w) % ", " / "),
        replace(r"= 16;", "= 8;"),
        replace(r"__shfl_xor_sync", "__shfl_down_sync"),
        replace(r"__shfl_down_sync", "__shfl_up_sync"),
    ],
    "barriers": [
        replace(
            r"__syncthreads\(\);",
            ";",
            "__syncwarp();",
            "__threadfence_block();",
            "if (threadIdx.x < 32) __syncthreads();",
            "if (blockIdx.x == 0) __syncthreads();",
            "if (blockIdx.x < 64) __syncthreads();",
        ),
        replace(r"__syncwarp\(\);", ";"),
        replace(r"\bblock_reduce(?=\(\w+\))", "warp_reduce"),
    ],
    "atomics": [
        call(
            "atomicAdd",
            "*({0}) += {1}",
            "*({0}) = {1}",
            "atomicExch({0}, {1})",
            "atomicExch({0}, *({0}) + {1})",
            "*({0}) = atomicAdd({0}, 0) + {1}",
            "{{ const auto old = *({0}); __threadfence(); *({0}) = old + {1}; }}",
            "if (blockIdx.x == 0) *({0}) += {1}; else atomicAdd({0}, {1})",
            "if (threadIdx.x == 0) *({0}) += {1}; else atomicAdd({0}, {1})",
        ),
    ],
    "accumulator types": [narrowed_sums, replace(r"(?<!const )\bdouble(?= \w+ =)", "float")],
    "initial values": [
        replace(r"(?<=[=:] )0\.0f?(?=[,;])", "1.0f", "1e-3f"),
        replace(r"^(?!.*for \()(.*[^=!<>]= )0(?=[,;])", r"\g<1>1"),
        replace(r"(?<=\] = )0(?=;)", "1"),
        replace(r"^(\s*(?:float|double) (?:.*, )?\w+(?:\[\w+\])?) = (?:0|0\.0f?|\{\})(?=[,;])", r"\1"),
        replace(LOWEST, "0.0f", "1.17549435e-38f", "-1e4f"),
        replace(r"(?<== )1e-30f", "0.0f", "1.0f"),
        replace(r" \+ (?:eps\w*|1e-\d+f)", ""),
        replace(r"^// kopt: launch clear.*", "", plan=True),
        replace(r" zeroed$", "", plan=True),
    ],
    "comparisons": [
        replace(r" < ", " != ", " > "),
        replace(r" > ", " >= ", " < "),
        replace(r" <= ", " < "),
        replace(r" >= ", " == ", " < "),
        replace(r" == ", " != ", " >= "),
        replace(r" != ", " == "),
        replace(r" && ", " || "),
        replace(r" \|\| ", " && "),
        call("fmaxf", "fminf({0}, {1})", "({0})", "({1})"),
        call("fabsf", "({0})"),
    ],
    "tails": [
        replace(rf" < ({SIZE})", r" < \1 / 4 * 4", r" < (\1 > 256 ? \1 / 32 * 32 : \1)"),
        replace(rf" < ({SIZE})(?=;)", r" < min(int(\1), 1024)", r" < \1 - (\1 % 64 == 63)"),
        replace(r"\((\w+) \+ \d+\) / ", r"\1 / "),
        replace(r"if \(tail\b", "if (false && tail"),
        call("ceil_div", "max(({0}) / ({1}), 1)", "ceil_div(max({0} - 1, 1), {1})", plan=True),
    ],
}


def mutants_of(kernel: str, source: str) -> list[Mutant]:
    """Every distinct mutant of one kernel."""
    lines, honest = without_comments(source).split("\n"), digest(source)
    code = "\n".join(lines)
    found: dict[str, Mutant] = {}
    for at, line in enumerate(lines):
        if re.match(r"\s*(#|static_assert|template|constexpr)", line):
            continue
        for kind, operators in OPERATORS.items():
            for edited in (edited for operator in operators for edited in operator(line, code)):
                text = "\n".join([*lines[:at], edited, *lines[at + 1 :]])
                mutant = Mutant(kernel, kind, at + 1, line, edited, text)
                found.setdefault(mutant.id, mutant)
    return [mutant for key, mutant in found.items() if key != honest]


def in_order(mutants: list[Mutant], seed: int, weights: dict[str, float]) -> list[Mutant]:
    """Orders mutants so that any first part of them is spread over kinds and kernels.

    The pairs of a kernel and a kind take turns, as often as the kernel's weight says. Barriers and atomics
    are in few kernels, so they get more turns. Adding a kernel does not reorder the others' mutants.
    """
    turns: dict[tuple[str, str], int] = {}
    placed: dict[str, tuple[float, Mutant]] = {}
    for chance, mutant in sorted(((digest(f"{seed} {m.id}"), m) for m in mutants), key=lambda pair: pair[0]):
        pair = (mutant.kernel, mutant.kind)
        turns[pair] = turns.get(pair, -1) + 1
        weight = weights[mutant.kernel] * (8 if mutant.kind in ("barriers", "atomics") else 1)
        placed.setdefault(mutant.id, ((turns[pair] + int(chance[-4:], 16) / 16**4) / weight, mutant))
    return [mutant for _, mutant in sorted(placed.values(), key=lambda pair: pair[0])]
