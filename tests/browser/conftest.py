"""Tests of the reports in headless Chromium. `.ci/browser` installs what they need and runs them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import scripted
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def pages(tmp_path_factory):
    """Each page's file, by name."""
    home = tmp_path_factory.mktemp("reports")
    binary = os.path.abspath(os.environ.get("KOPT_BIN", ROOT / "target" / "debug" / "kopt"))
    env = {name: os.environ[name] for name in ("PATH", "HOME", "CXX") if name in os.environ}

    def kopt(*words):
        done = subprocess.run(
            [binary, *words], cwd=home, env=env | {"KOPT_DATA_DIR": str(home)}, capture_output=True, text=True
        )
        assert done.returncode == 0 and "no report" not in done.stderr, done.stdout + done.stderr

    command = scripted.write_replies(home)
    workload = ROOT / "tests" / "fixtures" / "scale"
    kopt("--workload", workload, "--device", "cpu", "--max-iterations", "2", "--model-command", command)
    results = home / "results"
    (results / "run-001").rename(results / "three")
    for name in ("gpu", "scripted-300"):
        shutil.copytree(ROOT / "tests" / "fixtures" / "gemm-format-1", results / name)
    scripted.lengthen(results / "scripted-300", 300)
    kopt("report", "results")
    shutil.copytree(results / "gpu", home / "batch/01-linear/run-001")
    scripted.write_ledger(home / "batch/patched")
    kopt("report", "batch")
    return {path.parent.name: path for path in results.glob("*/report.html")} | {
        "index": results / "index.html",
        "model": home / "batch/patched/report.html",
        "part": home / "batch/01-linear/run-001/report.html",
    }


@pytest.fixture(scope="session")
def browser():
    program = shutil.which(os.environ.get("KOPT_CHROMIUM", "chromium"))
    assert program, "no Chromium: put `chromium` on PATH, or name it in KOPT_CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser, pages):
    """Opens a page. The test fails if it then asks for anything but those pages, logs, or opens a dialog."""
    faults, contexts = [], []
    allowed = {path.as_uri() for path in pages.values()}

    def open_page(name, scheme="light", width=1280):
        contexts.append(
            browser.new_context(color_scheme=scheme, viewport={"width": width, "height": 900}, offline=True)
        )
        page = contexts[-1].new_page()
        page.on("request", lambda request: request.url in allowed or faults.append(request.url))
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(pages[name].as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults
