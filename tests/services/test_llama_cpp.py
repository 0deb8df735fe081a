"""Every HTTP provider against a real llama.cpp server, whose tiny model writes nonsense."""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request

import pytest

PROVIDERS = ["openai", "anthropic", "chat"]
pytestmark = pytest.mark.skipif(
    not os.path.exists(os.environ["LLAMA_MODEL"]), reason="the model could not be downloaded"
)


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    flags = f"--alias smol --host 127.0.0.1 --port {port} -c 4096 -np 1 -t 1 --jinja --seed 1"
    command = [os.environ["LLAMA_SERVER"], "-m", os.environ["LLAMA_MODEL"], *flags.split()]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(600):
            with contextlib.suppress(OSError), direct.open(f"http://127.0.0.1:{port}/health"):
                break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
        server.kill()


def flags(provider, url):
    return (
        f"--provider {provider} --model smol --base-url {url} --max-output-tokens 24 --max-retries 0 --json"
    )


@pytest.mark.parametrize("provider", PROVIDERS)
def test_nonsense_ends_in_a_clean_failure_that_can_be_resumed(kopt, url, provider, tmp_path):
    done = kopt(f"--description softmax {flags(provider, url)}")
    assert done.returncode == 1 and "help:" in done.stderr and "kopt resume" in done.stderr, done.stderr
    assert json.loads(done.stdout)["status"] == "failed"
    events = [json.loads(line) for line in (tmp_path / "results/run-001/journal.jsonl").open()]
    [reply] = [event["replied"] for event in events if "replied" in event]
    assert reply["usage"]["input_tokens"] > 500 and 0 < reply["usage"]["output_tokens"] <= 24
    assert ("cut off" in (reply["defect"] or "")) == (reply["usage"]["output_tokens"] == 24)

    assert kopt("resume results/run-001 --provider manual --max-retries 1").returncode == 75


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_prompt_over_the_context_is_named_as_such(kopt, url, provider):
    done = kopt(f"--description {'softmax,' * 4000} {flags(provider, url)}")
    assert done.returncode == 1 and "the prompt is too long for `smol`" in done.stderr, done.stderr
