"""`kopt mcp` with the official Python client."""

import asyncio
import json

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

KERNEL = """// kopt: launch scale<<<rows, cols>>>(x, y, a)
__global__ void scale(const float* x, float* y, float a) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] = a * x[i];
}
"""


async def converse(session):
    async def call(name, fails=False, **arguments):
        result = (await session.call_tool(name, arguments)).model_dump(by_alias=True)
        assert bool(result["isError"]) == fails, result
        return result["content"][0]["text"] if fails else result["structuredContent"]

    await session.initialize()
    names = {tool.name for tool in (await session.list_tools()).tools}
    assert names == {"open_workload", "evaluate", "tune", "profile", "guide", "best"}
    assert "call open_workload first" in await call("best", fails=True)
    assert "softmax" in await call("open_workload", fails=True, workload="sofmax")
    assert "hopper" in (await call("guide"))["sections"]
    assert (await call("guide", section="coalescing"))["text"].startswith("### Coalescing")

    opened = await call("open_workload", workload="w")
    assert "y = a * x" in opened["briefing"] and "## Your reply" not in opened["briefing"]
    await call("open_workload", fails=True, workload="nothing")
    assert (await call("profile"))["diagnosis"]["findings"][0]["rule"] == "uncoalesced"
    hard_coded = await call("evaluate", source=KERNEL.replace("a * x", "1.5f * x"))
    assert hard_coded["verdict"] == "wrong" and "hidden probe" in hard_coded["outcome"]
    assert "correct kernel" in await call("profile", fails=True, candidate=hard_coded["candidate"])
    assert (await call("evaluate", source="not a kernel"))["verdict"] == "compile_error"

    await call("open_workload", workload=opened["run_dir"])
    tuned = await call("tune", source=KERNEL, change="Coalesce")
    assert (tuned["candidate"], tuned["is_best"], tuned["emulated"]) == (3, True, True)
    best = await call("best")
    assert (best["best"]["source"], best["summary"]["best_origin"]) == (KERNEL, "model")


def test_an_agents_work_lands_in_an_ordinary_run(binary, kopt, tmp_path):
    async def main():
        server = StdioServerParameters(command=binary, args=["mcp", "--device", "cpu"], cwd=tmp_path)
        async with stdio_client(server) as streams, ClientSession(*streams) as session:
            await converse(session)

    asyncio.run(main())
    assert (tmp_path / "results/run-001/best.cu").read_text() == KERNEL
    assert kopt("verify results/run-001").returncode == 0
    assert json.loads(kopt("resume results/run-001 --json").stdout)["best_iteration"] == 3
    assert (
        json.loads((tmp_path / "results/run-001/config.json").read_text())["optimizer"]["max_iterations"] == 7
    )
