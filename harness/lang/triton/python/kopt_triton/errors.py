"""A file's faults, in words that name its line."""

FILE = "kernel.py"


class Refused(Exception):
    """The kernel is to blame."""


def at_line(source: str, line: int, reason: str, help: str = "") -> Refused:
    lines = source.split("\n")
    quoted = f"\n    {lines[line - 1].strip()[:200]}" if 0 < line <= len(lines) else ""
    return Refused(f"{FILE}, line {line}: {reason}{quoted}" + (f"\nhelp: {help}" if help else ""))
