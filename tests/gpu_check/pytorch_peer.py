"""pytorch_peer.py cuda|cpu eager|graph|compiled...: prints PyTorch's step times on one device as JSON."""

import json
import sys
import time
from collections.abc import Callable
from statistics import median

import torch

from common import Workload
from peer import WARMUP_STEPS, make_network, make_problem
from speed import MIXED, TARGETS, workloads

STRETCHES = 5
Step = Callable[[torch.Tensor], None]


def make_step(workload: Workload, device: str, bf16: bool, way: str) -> Step:
    """Gathers a batch on the device, then forward, backward and a fused update. No TF32 in fp32, as in lockstep."""
    with torch.device(device):
        features, labels, loss = make_problem(workload)
        model = make_network(workload)
    optimizer = (
        torch.optim.SGD(model.parameters(), lr=1e-3, fused=True)
        if workload.optimizer == "sgd"
        else torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True, capturable=way == "graph")
    )

    if workload.image:
        features = features.to(memory_format=torch.channels_last)

    def batch_loss(ids: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=bf16, cache_enabled=False):
            return loss(model(features[ids]), labels[ids])

    forward = torch.compile(batch_loss) if way == "compiled" and device == "cuda" else batch_loss

    def step(ids: torch.Tensor) -> None:
        optimizer.zero_grad()
        forward(ids).backward()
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


def measure(workload: Workload, device: str, bf16: bool, way: str) -> float:
    batches = torch.randperm(workload.rows, device=device).view(-1, workload.batch).unbind()
    step = make_step(workload, device, bf16, way)
    if way == "graph" and device == "cuda":
        step = as_graph(step, batches[0])
    return step_ms(step, batches, workload.peer_steps)


def main(device: str, ways: list[str]) -> dict[str, object]:
    if device == "cuda" and not torch.cuda.is_available():
        return {"problem": f"PyTorch {torch.__version__} sees no GPU"}
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    times = {
        name: {way: measure(workload, device, name in MIXED, way) for way in ways if way in TARGETS[name]}
        for name, workload in workloads(device == "cpu").items()
        if TARGETS[name].keys() & ways
    }
    return {"version": torch.__version__, "times": times}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], sys.argv[2:])))
