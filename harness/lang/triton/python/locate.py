"""Prints where this interpreter keeps Triton, or `null`. It imports none of it, and runs on any Python 3."""

import glob
import importlib.util
import json
import os
import re
import sys
import sysconfig


def folder_of(package: str) -> "str | None":
    spec = importlib.util.find_spec(package)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def describe(triton: str) -> "dict[str, object]":
    with open(os.path.join(triton, "__init__.py"), encoding="utf-8") as file:
        version = re.search(r"""__version__ = ['"](.*?)['"]""", file.read())
    folders = [triton, folder_of("numpy"), folder_of("torch")]
    inside = ["bin", "lib", "lib64", "pyvenv.cfg"]
    own = [os.path.join(prefix, name) for prefix in (sys.prefix, sys.base_prefix) for name in inside]
    # Some builds of Triton have no tools of their own, but links to CUDA's or variables that name them.
    variables = ["TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH", "TRITON_LIBDEVICE_PATH"]
    tools = {name: os.path.abspath(os.environ[name]) for name in variables if os.environ.get(name)}
    own += glob.glob(os.path.join(glob.escape(triton), "backends", "nvidia", "bin", "*"))
    # Some installers fill a package's folder with links to their store.
    own += [os.path.dirname(os.path.realpath(os.path.join(each, "__init__.py"))) for each in folders if each]
    return {
        "tools": tools,
        "python": sys.executable,
        "version": version.group(1) if version else "of an unknown version",
        "packages": list(dict.fromkeys(os.path.dirname(folder) for folder in folders if folder)),
        "own": [*own, *tools.values(), os.path.realpath(sys.executable), sysconfig.get_path("stdlib")],
    }


if __name__ == "__main__":
    found = folder_of("triton")
    print("\n" + json.dumps(describe(found) if found else None))
