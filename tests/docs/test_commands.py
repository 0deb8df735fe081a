"""Runs each page's `sh` blocks in order, in a folder of its own. A word after `sh` says why a block cannot run here."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("KOPT_BIN", ROOT / "target" / "debug" / "kopt"))
PAGES = [ROOT / "README.md", ROOT / "results" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```sh *(.*)\n((?s:.*?))^```", page.read_text(), re.MULTILINE)


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """What the pages take for granted: a workload, a run of it, and a run of the original tool."""
    folder = tmp_path_factory.mktemp("home")
    shutil.copytree(ROOT / "tests" / "fixtures" / "scale", folder / "my-folder")
    shutil.copytree(ROOT / "tests" / "fixtures" / "original-run", folder / "old" / "run-001")
    line = [BINARY, "--workload", "my-folder", "--device", "cpu"]
    subprocess.run(line, cwd=folder, env={"PATH": os.environ["PATH"]}, check=True)
    return folder


@pytest.fixture
def shell(tmp_path, home):
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "kopt").symlink_to(BINARY)
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "HOME": str(tmp_path)}

    def run(script):
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    return run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_run_or_at_least_parse_and_links_lead_somewhere(page, shell):
    for reason, script in blocks(page):
        if not reason:
            shell(script)
        for line in re.findall(r"^kopt .*", script.replace("\\\n", ""), re.MULTILINE) if reason else []:
            shell(shlex.join([*shlex.split(line.partition(" -- ")[0], comments=True), "--help"]))
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
        ], (target, anchor)


def test_some_commands_are_found_to_run():
    assert any(not reason and "kopt " in script for page in PAGES for reason, script in blocks(page))


def test_the_loop_reports_each_workload_and_fails_if_one_does(shell):
    lines = shell("! examples/loop.sh 'sofmax examples/real/top-k' --provider none --device cpu").splitlines()
    assert [line.split("\t")[:3] for line in lines] == [
        ["sofmax", "refused", "untimed"],
        ["examples/real/top-k", "complete", "untimed"],
    ]


def test_man_renders_the_page_with_no_warning(shell):
    assert "--max-iterations" in shell(
        "kopt man > kopt.1; MANWIDTH=100 man --warnings -l kopt.1 2> warnings; test ! -s warnings"
    )
