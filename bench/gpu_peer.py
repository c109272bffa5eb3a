"""gpu_peer.py cuda|cpu: prints PyTorch's step times on one device as JSON, eager and, on a GPU, as a CUDA graph."""

import json
import sys
import time
from collections.abc import Callable
from statistics import median

import torch

from common import Workload
from gpu_speed import BF16_WORKLOAD, workloads
from peer import WARMUP_STEPS, make_network, make_problem

STRETCHES = 5
Step = Callable[[torch.Tensor], None]


def make_step(workload: Workload, device: str, bf16: bool, capturable: bool) -> Step:
    """Gathers a batch from data on the device, then forward, backward and a fused update. No TF32, as in lockstep."""
    with torch.device(device):
        features, labels, loss = make_problem(workload)
        model = make_network(workload)
    optimizer = (
        torch.optim.SGD(model.parameters(), lr=1e-3, fused=True)
        if workload.optimizer == "sgd"
        else torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True, capturable=capturable)
    )

    def step(ids: torch.Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=bf16, cache_enabled=False):
            value = loss(model(features.index_select(0, ids)), labels.index_select(0, ids))
        value.backward()
        optimizer.step()

    return step


def as_graph(step: Step, first_ids: torch.Tensor) -> Step:
    ids = first_ids.clone()
    # Capture needs a warm-up, on another stream than the default.
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(WARMUP_STEPS):
            step(ids)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(ids)

    # The graph holds only addresses, so `step` must live on with its weights and data.
    def replay(next_ids: torch.Tensor, _owner: Step = step) -> None:
        ids.copy_(next_ids)
        graph.replay()

    return replay


def step_ms(step: Step, batches: tuple[torch.Tensor, ...], steps: int) -> float:
    """The host waits for the device only after a stretch of steps."""

    def stretch_ms(count: int) -> float:
        start = time.perf_counter()
        for index in range(count):
            step(batches[index % len(batches)])
        if batches[0].is_cuda:
            torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - start) / count

    stretch_ms(WARMUP_STEPS)
    return median(stretch_ms(steps // STRETCHES) for _ in range(STRETCHES))


def measure(workload: Workload, device: str, bf16: bool) -> dict[str, float]:
    batches = torch.randperm(workload.rows, device=device).view(-1, workload.batch).unbind()
    times = {"eager": step_ms(make_step(workload, device, bf16, capturable=False), batches, workload.peer_steps)}
    if device == "cuda":
        graph = as_graph(make_step(workload, device, bf16, capturable=True), batches[0])
        times["CUDA graph"] = step_ms(graph, batches, workload.peer_steps)
    return times


def main(device: str) -> dict[str, object]:
    if device == "cuda" and not torch.cuda.is_available():
        return {"problem": f"PyTorch {torch.__version__} sees no GPU"}
    torch.manual_seed(0)
    torch.set_num_threads(1)
    times = {name: measure(one, device, name == BF16_WORKLOAD) for name, one in workloads(device == "cpu").items()}
    return {"version": torch.__version__, **times}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))
