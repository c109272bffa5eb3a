"""The peer: PyTorch in one process with both cores, or as DDP over Gloo, set up for speed as its manual advises."""

import functools
import itertools
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing import get_context
from pathlib import Path

import torch
from torch import distributed, nn
from torch.utils.flop_counter import FlopCounterMode

from common import RANKS, Workload
from twins import twin_of

WARMUP_STEPS = 5  # DDP rebuilds its buckets, and the optimizer makes its state, in the first two.
Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Way:
    processes: int = 1
    compiles: bool = False


def join(way: Way, rank: int, folder: str) -> None:
    torch.set_flush_denormal(True)  # As lockstep does. Threads that start later inherit it.
    torch.set_num_threads(RANKS // way.processes)
    if way.processes > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = f"file://{folder}/store"
        distributed.init_process_group("gloo", store, timedelta(minutes=1), world_size=way.processes, rank=rank)


class GptBlock(nn.Module):
    def __init__(self, heads: int, width: int) -> None:
        super().__init__()
        self.heads = heads
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in self.mix(x).chunk(3, 2))
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        return torch.add(x, self.mlp(x))


class Gpt(nn.Module):
    """Leaner than that of transformers, and with the erf form of GELU, which PyTorch computes faster."""

    def __init__(self, vocabulary: int, context: int, layers: int, heads: int, width: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(vocabulary, width))
        self.positions = nn.Parameter(0.02 * torch.randn(context, width))
        self.body = nn.Sequential(*(GptBlock(heads, width) for _ in range(layers)), nn.LayerNorm(width))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.body(nn.functional.embedding(ids, self.tokens) + self.positions)
        return nn.functional.linear(x.flatten(0, 1), self.tokens)


def make_network(workload: Workload) -> nn.Module:
    if workload.context:
        return Gpt(workload.classes, workload.context, *map(int, re.findall(r"=(\d+)", workload.model)))
    network = twin_of(workload.model, workload.shape, workload.classes)
    for layer in network.modules():
        if isinstance(layer, nn.ReLU):
            layer.inplace = True
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


def make_problem(workload: Workload) -> tuple[torch.Tensor, torch.Tensor, Loss]:
    if workload.context:
        ids, targets = torch.randint(workload.classes, (2, workload.rows, workload.context))
        return ids, targets, lambda logits, wanted: nn.functional.cross_entropy(logits, wanted.flatten())
    features = torch.randn(workload.rows, *workload.shape)
    labels = (features.flatten(1) @ torch.randn(features[0].numel(), workload.classes)).argmax(dim=1)
    if workload.widths[-1] == 1:
        return features, labels.float().unsqueeze(1), nn.BCEWithLogitsLoss()
    return features, labels, nn.CrossEntropyLoss()


def step_flops(workload: Workload) -> int:
    """Of the matrix multiplications and convolutions, as PyTorch counts them: with padding, and without attention's."""
    network = make_network(workload)
    batch = make_problem(workload)[0][: workload.batch]
    with FlopCounterMode(display=False) as counter:
        network(batch).sum().backward()
    return int(counter.get_total_flops())


@functools.cache
def make_step(workload: Workload, way: Way) -> Callable[[torch.Tensor], None]:
    """Gathering this process's slice of the batch, forward, backward, reduction and update."""
    torch.manual_seed(0)
    features, labels, loss = make_problem(workload)
    model = make_network(workload)
    if way.processes > 1:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True, broadcast_buffers=False)
    make_optimizer = torch.optim.SGD if workload.optimizer == "sgd" else torch.optim.AdamW
    optimizer = make_optimizer(model.parameters(), lr=1e-3, fused=True)
    layout = torch.channels_last if workload.image else torch.contiguous_format

    def batch_loss(ids: torch.Tensor) -> torch.Tensor:
        inputs = features.index_select(0, ids).to(memory_format=layout)
        return loss(model(inputs), labels.index_select(0, ids))

    forward = torch.compile(batch_loss) if way.compiles else batch_loss

    def step(ids: torch.Tensor) -> None:
        optimizer.zero_grad()
        forward(ids).backward()
        optimizer.step()

    return step


def median_step_ms(workload: Workload, way: Way, rank: int) -> float:
    step = make_step(workload, way)
    slices = torch.randperm(workload.rows).view(-1, way.processes, workload.batch // way.processes)[:, rank]
    seconds = []
    for ids in itertools.islice(itertools.cycle(slices), WARMUP_STEPS + workload.peer_steps):
        start = time.perf_counter()
        step(ids)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[WARMUP_STEPS:])


def own_peak_megabytes() -> float:
    # Unlike getrusage's, this peak does not go back to the parent's.
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e6


@dataclass(frozen=True)
class Peer:
    """Processes that run one workload in one way. Between calls they sleep."""

    workload: Workload
    way: Way
    ranks: list[ProcessPoolExecutor]

    def step_ms(self) -> float:
        runs = [
            process.submit(median_step_ms, self.workload, self.way, rank) for rank, process in enumerate(self.ranks)
        ]
        return statistics.mean(run.result() for run in runs)

    def peak_megabytes(self) -> float:
        return sum(process.submit(own_peak_megabytes).result() for process in self.ranks)


@contextmanager
def start_processes(way: Way) -> Iterator[list[ProcessPoolExecutor]]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        pools = (
            ProcessPoolExecutor(1, get_context("spawn"), join, (way, rank, folder)) for rank in range(way.processes)
        )
        yield [stack.enter_context(pool) for pool in pools]
