"""Joins the PTX of several functions, since Triton makes a module of each and kopt loads one."""

import re

from .errors import FILE

DEFINED = re.compile(
    r"^(?:\.(?:extern |visible |weak )?\s*\.?(?:global|const|shared) [^;=\[\n]*?([\w$]+)\s*[;=\[]"
    r"|(?:\.visible |\.weak )?\.func\s*(?:\([^)]*\))?\s*([\w$]+))",
    re.MULTILINE,
)
EXTERNAL = re.compile(r"^\.extern \.func[^;]*;", re.MULTILINE)


def joined(modules: list[str]) -> str:
    """One module is left as it is."""
    if len(modules) == 1:
        return modules[0]
    heads, bodies = zip(*(module.split(".address_size 64", 1) for module in modules), strict=True)
    externals = dict.fromkeys(found for body in bodies for found in EXTERNAL.findall(body))
    parts = [with_own_names(without_debug(EXTERNAL.sub("", body)), at) for at, body in enumerate(bodies)]
    return "\n".join([heads[0] + ".address_size 64", *externals, *parts, f'.file 1 "{FILE}"\n'])


def tables(modules: list[str]) -> list[str]:
    """The variables that Triton itself declares, as `joined` names them. Inline assembly comes after them."""
    return [
        name if len(modules) == 1 else f"{name}_{at}"
        for at, module in enumerate(modules)
        for name, _ in DEFINED.findall(module.partition("\n{")[0])
    ]


def with_own_names(body: str, number: int) -> str:
    for name in {variable or function for variable, function in DEFINED.findall(body)}:
        body = re.sub(rf"(?<![\w$.%]){re.escape(name)}(?![\w$])", f"{name}_{number}", body)
    return body


def without_debug(body: str) -> str:
    """The lines of the kernel's own file stay, for the sanitizers' reports."""
    own = re.findall(rf'^\s*\.file\s+(\d+) "(?:[^"]*/)?{re.escape(FILE)}"', body, re.MULTILINE)
    code = re.split(r"^\s*\.(?:file|section\s+\.debug)", body, maxsplit=1, flags=re.MULTILINE)[0]

    def located(found: re.Match[str]) -> str:
        return f"\t.loc 1 {found[2]}" if found[1] in own else ""

    return re.sub(r"^[ \t]*\.loc\s+(\d+) (\d+ \d+).*", located, code, flags=re.MULTILINE)
