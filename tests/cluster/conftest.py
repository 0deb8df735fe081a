"""A real sshd and a real one-node Slurm, which listen on loopback alone. `.ci/cluster` installs them."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("KOPT_BIN", str(ROOT / "target" / "debug" / "kopt"))
SLURM_CONF = """ClusterName=kopt
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={control}
SlurmdPort={node}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={home}/munge.sock
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/control.pid
SlurmdPidFile={home}/node.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=p Nodes=n1 Default=YES State=UP
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def output(line, check=True):
    return subprocess.run(line, shell=True, check=check, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture(scope="session")
def daemons():
    """A folder, and a way to start a daemon that ends with the tests."""
    started = []
    with tempfile.TemporaryDirectory() as home:
        os.chmod(home, 0o755)
        yield Path(home), lambda line: started.append(subprocess.Popen(line.split()))
        for daemon in reversed(started):
            daemon.terminate()
            daemon.wait(30)


@pytest.fixture(scope="session")
def ssh(daemons):
    """The start of a command line that logs in, to a banner with no end of line."""
    (home, start), port = daemons, free_port()
    Path("/run/sshd").mkdir(exist_ok=True)
    output(f"ssh-keygen -qt ed25519 -N '' -f {home}/host && ssh-keygen -qt ed25519 -N '' -f {home}/id")
    (home / "known").write_text(f"[127.0.0.1]:{port} {(home / 'host.pub').read_text()}")
    (home / "sshd.conf").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nAuthorizedKeysFile {home}/id.pub\nPidFile none\n"
        "StrictModes no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nAcceptEnv *\n"
        f"ForceCommand env > {home}/remote.env; printf 'Welcome to gpu1'; exec $SSH_ORIGINAL_COMMAND\n"
    )
    start(f"{shutil.which('sshd')} -D -f {home}/sshd.conf")
    options = f"-o IdentitiesOnly=yes -o BatchMode=yes -o SendEnv=* -o UserKnownHostsFile={home}/known"
    login = f"ssh -F none -T -p {port} -i {home}/id {options} root@127.0.0.1"
    wait_until(lambda: output(f"{login} true", check=False))
    return login


@pytest.fixture(scope="session")
def slurm(daemons):
    home, start = daemons
    for folder in ("state", "spool"):
        (home / folder).mkdir()
    (home / "slurm.conf").write_text(SLURM_CONF.format(home=home, control=free_port(), node=free_port()))
    os.environ["SLURM_CONF"] = str(home / "slurm.conf")
    output(f"mungekey -c -k {home}/key")
    files = f"--key-file={home}/key --socket={home}/munge.sock --pid-file={home}/munge.pid --seed-file={home}/seed"
    start(f"munged --foreground --force {files}")
    wait_until((home / "munge.sock").exists)
    start("slurmctld -D -c")
    start("slurmd -D -N n1")
    wait_until(lambda: output("sinfo -h -o %T", check=False) == "idle")
    yield
    output("scancel --partition p")
    wait_until(lambda: not output("squeue -h"))


class Kopt:
    """Runs kopt in a folder that has a small workload, and a scripted model that logs its calls."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(ROOT / "tests" / "fixtures" / "scale", folder / "w")
        # Each call of this kernel takes a while, so that an evaluation can be caught in the middle.
        slow = "if (!blockIdx.x && !threadIdx.x) for (volatile double n = 0; n < 1e7; n = (3 * n + 3) / 3) {}"
        (folder / "slow.cu").write_text(
            "// kopt: launch k<<<ceil_div(rows * cols, 128), 128>>>(x, y, a, rows * cols)\n"
            "__global__ void k(const float* x, float* y, float a, int count) {\n"
            f"{slow}\nconst int i = blockIdx.x * 128 + threadIdx.x;\nif (i < count) y[i] = a * x[i];\n}}\n"
        )
        (folder / "model.sh").write_text("echo >> calls; echo '```cuda'; cat slow.cu; echo '```'\n")

    def start(self, *words):
        env = {name: os.environ[name] for name in ("PATH", "SLURM_CONF") if name in os.environ}
        env |= {"HOME": str(self.folder), "OTHER_API_KEY": "sk-stays-at-home", "KOPT_LOG": "debug"}
        with (self.folder / "log").open("w") as log:
            line = [BINARY, *words, "--device", "cpu", "--json"]
            return subprocess.Popen(line, cwd=self.folder, env=env, stdout=subprocess.PIPE, stderr=log)

    def finish(self, process, code=0):
        printed = process.communicate(timeout=300)[0]
        assert process.returncode == code, self.read("log")
        return json.loads(printed or "null")

    def read(self, pattern):
        return "".join(file.read_text() for file in self.folder.glob(pattern))

    def wait_for_probes(self, log="log"):
        """Until the model's kernel is being probed."""
        wait_until(lambda: "hidden" in self.read(log).partition("evaluating candidate 1")[2])


@pytest.fixture
def kopt(tmp_path):
    return Kopt(tmp_path)
