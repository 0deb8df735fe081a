"""Workers behind ssh and srun, and batches as job arrays. The device is the emulator, and replies are scripted."""

import shlex
import shutil
import time

import pytest
from conftest import BINARY, output, wait_until

SEARCH = ("--model-command", "sh model.sh", "--max-iterations", "1")
SRUN = f"srun --unbuffered -n1 {BINARY} worker"


def verdicts(summary):
    return [each["verdict"] for each in summary["candidate_changes"]]


@pytest.mark.parametrize("victim", ["worker", "link"])
def test_a_run_over_ssh_outlives_a_kill_in_mid_evaluation(kopt, ssh, daemons, victim):
    # A name of its own tells this worker from any other on the machine.
    remote = kopt.folder / "remote-kopt"
    remote.symlink_to(BINARY)
    run = kopt.start("--workload", "w", *SEARCH, "--worker-command", f"{ssh} {remote} worker")
    kopt.wait_for_probes()
    link = f"pkill -KILL -P $(pgrep -d, -P {run.pid}) -x ssh"
    output(f"pkill -KILL -f '^{remote} worker'" if victim == "worker" else link)
    assert verdicts(kopt.finish(run)) == ["correct", "correct"]
    assert "starting it again" in kopt.read("log") and kopt.read("calls") == "\n"
    sent = (daemons[0] / "remote.env").read_text()
    assert "KOPT_LOG" in sent and "sk-stays-at-home" not in sent
    wait_until(lambda: not output(f"pgrep -f '^{remote} worker'", check=False))


def test_a_host_that_refuses_is_an_error_before_any_call(kopt, ssh):
    kopt.finish(kopt.start("--workload", "w", *SEARCH, "--worker-command", f"{ssh} no-such-kopt worker"), 2)
    assert "--worker-command" in kopt.read("log") and not kopt.read("calls")


def test_a_cancelled_srun_is_submitted_again(kopt, slurm):
    run = kopt.start("--workload", "w", *SEARCH, "--worker-command", SRUN)
    kopt.wait_for_probes()
    output("scancel --partition p")
    assert verdicts(kopt.finish(run)) == ["correct", "correct"]
    assert "starting it again" in kopt.read("log") and kopt.read("calls") == "\n"
    wait_until(lambda: not output("squeue -h"))


def test_time_spent_suspended_is_no_hang(kopt, slurm):
    run = kopt.start("--workload", "w", *SEARCH, "--worker-command", SRUN, "--timeout", "2")
    kopt.wait_for_probes()
    job = output("squeue -h -o %i")
    output(f"scontrol suspend {job}")
    time.sleep(7)
    output(f"scontrol resume {job}")
    assert verdicts(kopt.finish(run)) == ["correct", "correct"]


def test_a_batch_shares_workers_behind_ssh_and_srun(kopt, ssh, slurm):
    shutil.copytree(kopt.folder / "w", kopt.folder / "v")
    workers = ("--worker-command", SRUN, "--worker-command", f"{ssh} {BINARY} worker")
    # A worker with nothing left takes over from one that is still queued, so neither run ends before both began.
    (kopt.folder / "waits.sh").write_text(
        "cat > /dev/null\n"
        f"cd {shlex.quote(str(kopt.folder))}\n"
        "for turn in $(seq 250); do\n"
        "    [ $(grep -l '^..evaluated' results/batch/[wv]/*/journal.jsonl | wc -l) = 2 ] && break\n"
        "    sleep 0.1\n"
        "done\n"
        "echo 'Stop: a scripted stop.'\n"
    )
    model = ("--model-command", shlex.join(["sh", str(kopt.folder / "waits.sh")]))
    members = kopt.finish(kopt.start("batch", "w", "v", *model, *workers))["workloads"]
    assert [each["status"] for each in members] == ["complete", "complete"]
    assert "srun" in kopt.read("results/batch/w/*/journal.jsonl")
    assert "ssh -F" in kopt.read("results/batch/v/*/journal.jsonl")


def test_a_requeued_task_resumes_and_finished_work_is_not_submitted_again(kopt, slurm):
    shutil.copytree(kopt.folder / "w", kopt.folder / "it's two")
    line = ("batch", "w", "it's two", *SEARCH, "--slurm", "--jobs", "1")
    submitted = kopt.finish(kopt.start(*line))
    assert kopt.finish(kopt.start(*line))["slurm_job"] == submitted["slurm_job"], "it is not submitted twice"
    task = f"{submitted['slurm_job']}_0"
    kopt.wait_for_probes(f"results/batch/slurm/{task}.log")
    output(f"scontrol requeue {task}")
    wait_until(lambda: output(f"squeue -h -j {task} -o %T") == "PENDING")
    # Slurm would otherwise hold it back for two minutes.
    output(f"scontrol update JobId={task} StartTime=now")
    wait_until(lambda: not output("squeue -h"), 300)

    assert kopt.read(f"results/batch/slurm/{task}.log").count("evaluating candidate 1") == 2
    members = kopt.finish(kopt.start(*line))["workloads"]
    assert [(each["status"], each["iterations"]) for each in members] == [("complete", 1)] * 2
    assert kopt.read("calls") == "\n\n" and not output("squeue -h")
    assert kopt.read("results/batch/*/run-*/history.json").count('"verdict": "correct"') >= 4


def test_a_refused_job_gives_slurms_reason(kopt, slurm):
    kopt.finish(kopt.start("batch", "w", "--slurm", "--sbatch", "--partition=nowhere"), 2)
    assert "nowhere" in kopt.read("log") and "--sbatch" in kopt.read("log")


def test_workers_that_queue_behind_each_other_all_get_their_turn(kopt, slurm):
    shutil.copytree(kopt.folder / "w", kopt.folder / "v")
    workers = ("--worker-command", SRUN.replace("-n1", "-n1 -c2")) * 2
    members = kopt.finish(kopt.start("batch", "w", "v", "--provider", "none", *workers))["workloads"]
    assert [each["status"] for each in members] == ["complete", "complete"]
    wait_until(lambda: not output("squeue -h"))

    (kopt.folder / "model.sh").write_text("echo '```cuda'; cat w/initial.cu; echo '```'")
    summary = kopt.finish(kopt.start("--workload", "w", *SEARCH, "--parallel", "4", *workers))
    assert verdicts(summary) == ["correct"] * 5
    wait_until(lambda: not output("squeue -h"))
