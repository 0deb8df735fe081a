"""An export on a machine with no driver and no toolkit gets NVRTC from an index, here one on loopback."""

import functools
import hashlib
import http.server
import os
import platform
import shutil
import subprocess
import threading
import zipfile
from pathlib import Path

import pytest

PARTS = ["nvrtc", "runtime", "cccl", "nvcc"]


@pytest.fixture
def index(tmp_path):
    """Its URL and the paths asked for. The first wheel holds the whole of the toolkit that these tests use."""
    home, asked = Path(os.environ["KOPT_CUDA_HOME"]), []
    files = [*home.glob("nvidia/cu13/lib/libnvrtc*"), *home.glob("nvidia/cu13/include/**/*")]
    for part in PARTS:
        folder = tmp_path / "index" / f"nvidia-cuda-{part}-cu12"
        folder.mkdir(parents=True)
        wheel = folder / f"{part}-12.9.0-py3-none-manylinux1_{platform.machine()}.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            for file in files if part == "nvrtc" else []:
                if ".alt." not in file.name:
                    archive.write(file, file.relative_to(home))
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        (folder / "index.html").write_text(f'<a href="{wheel.name}#sha256={digest}">wheel</a>')

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "index")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://me:hunter2@127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_nvrtc_is_fetched_unless_this_command_is_offline(index, kopt, root, tmp_path):
    url, asked = index
    shutil.copytree(root / "tests" / "fixtures" / "scale", tmp_path / "w")
    kopt("--workload w --device cpu --provider none --offline")

    def export(flags, url=url):
        binary = os.environ.get("KOPT_BIN", root / "target" / "debug" / "kopt")
        line, env = (
            [binary, "export", "results/run-001", *flags.split()],
            {"HOME": tmp_path, "PIP_INDEX_URL": url},
        )
        done = subprocess.run(line, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert "hunter2" not in done.stdout + done.stderr
        return done.returncode, done.stderr

    code, said = export("--to torch --offline")
    if code == 0:
        pytest.skip("this machine has a toolkit in a system folder")
    assert "found no usable NVRTC" in said and not asked
    assert "cannot install NVRTC" in export("--to torch", f"{url}/missing")[1]
    code, said = export("--to torch")
    assert code == 0 and "Installing NVIDIA's NVRTC from 127.0.0.1" in said, said
    assert (tmp_path / "results/run-001/export/torch/kopt_scale/0.cubin").read_bytes().startswith(b"\x7fELF")
    asked.clear()
    assert export("--to rust --offline")[0] == 0 and not asked
