"""Turns the list of a `@triton.autotune` into the statements of a plan."""

from __future__ import annotations

import itertools
import math
from typing import Any

from device_code import definition
from values import Config, Function

OPTIONS = {"NUM_WARPS": "num_warps", "NUM_STAGES": "num_stages"}
#: What a plan's expression may have, with room to spare.
MOST_TERMS, MOST_ALTERNATIVES = 200, 50

Row = dict[str, int]


def statements(kernel: Function, is_lost: bool, taken: set[str], notices: list[str]) -> list[str]:
    """The first configuration is the default. A name that is `taken` by another kernel gets a number."""
    rows = listed(kernel, is_lost, notices)
    names: dict[str, str] = {}
    for name in rows[0] if rows else ():
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        names[name] = next(each for each in itertools.chain([name], numbered) if each not in taken)
        taken.add(names[name])
    rows = [{names[name]: value for name, value in row.items()} for row in rows]
    values = {name: list(dict.fromkeys(row[name] for row in rows)) for name in names.values()}
    lines = [f"tune {name} = {', '.join(map(str, each))}" for name, each in values.items()]

    varied = [name for name in values if len(values[name]) > 1]
    terms = dict.fromkeys(" && ".join(f"{name} == {row[name]}" for name in varied) for row in rows)
    if not rows or len(terms) == math.prod(map(len, values.values())):
        return lines
    if len(terms) > MOST_ALTERNATIVES or len(terms) * len(varied) > MOST_TERMS:
        notices.append(
            f"`{definition(kernel).name}` lists too many configurations, so their values combine freely"
        )
        return lines
    return [*lines, "require " + " || ".join(f"({term})" for term in terms)]


def listed(kernel: Function, is_lost: bool, notices: list[str]) -> list[Row]:
    node, configs = definition(kernel), kernel.configs
    if configs is None or (configs == [] and not is_lost):
        return []
    if is_lost or not isinstance(configs, (list, tuple)) or not all(is_whole(each) for each in configs):
        notices.append(
            f"only running the file would list the configurations of `{node.name}`, so the plan must"
        )
        return []
    for guess in kernel.guesses:
        notices.append(f"kopt cannot decide {guess}, so it guesses which configurations `{node.name}` has")

    parameters = [each.arg for each in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)]
    options = [
        {**each.kwargs, **{name: getattr(each, field) for name, field in OPTIONS.items()}} for each in configs
    ]
    kept = [
        name
        for name in (*parameters, *OPTIONS)
        if {type(row.get(name)) for row in options} in ({int}, {bool})
    ]
    lost = {name for row in options for name in row} - set(kept)
    lost |= {"num_ctas" for each in configs if each.num_ctas != 1} | {
        "maxnreg" for each in configs if each.maxnreg
    }
    if lost:
        notices.append(
            f"the configurations of `{node.name}` also set {', '.join(sorted(lost))}, which is left out"
        )
    return [{name: row[name] for name in kept} for row in options]


def is_whole(config: Any) -> bool:
    return (
        isinstance(config, Config)
        and isinstance(config.kwargs, dict)
        and all(isinstance(key, str) for key in config.kwargs)
    )
