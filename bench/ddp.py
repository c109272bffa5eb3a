"""The peer: PyTorch DDP over Gloo on loopback, set up for speed as its documentation advises."""

import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from multiprocessing import get_context

import torch
from torch import distributed, nn

from common import RANKS, Workload

WARMUP_STEPS = 5  # DDP rebuilds its buckets, and the optimizer makes its state, in the first two.


def join(rank: int, folder: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # As lockstep does.
    distributed.init_process_group(
        "gloo", init_method=f"file://{folder}/store", timeout=timedelta(minutes=1), rank=rank, world_size=RANKS
    )


def make_network(workload: Workload) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(workload.widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


def make_problem(workload: Workload) -> tuple[torch.Tensor, torch.Tensor, nn.Module]:
    features = torch.randn(workload.rows, workload.widths[0])
    labels = (features @ torch.randn(workload.widths[0], workload.classes)).argmax(dim=1)
    if workload.widths[-1] == 1:
        return features, labels.float().unsqueeze(1), nn.BCEWithLogitsLoss()
    return features, labels, nn.CrossEntropyLoss()


def rank_step_ms(workload: Workload) -> float:
    """This rank's median step: gathering its slice of the batch, forward, backward, reduction and update."""
    torch.manual_seed(0)
    features, labels, loss = make_problem(workload)
    model = nn.parallel.DistributedDataParallel(make_network(workload), gradient_as_bucket_view=True)
    make_optimizer = torch.optim.SGD if workload.optimizer == "sgd" else torch.optim.AdamW
    optimizer = make_optimizer(model.parameters(), lr=1e-3, fused=True)
    slices = torch.randperm(workload.rows).view(-1, RANKS, workload.batch // RANKS)[:, distributed.get_rank()]

    seconds = []
    for ids in itertools.islice(itertools.cycle(slices), WARMUP_STEPS + workload.peer_steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss(model(features.index_select(0, ids)), labels.index_select(0, ids)).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[WARMUP_STEPS:])


@contextmanager
def ddp_ranks() -> Iterator[Callable[[Workload], float]]:
    """Starts the ranks once, and gives a function that times a workload on them. Between calls they sleep."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        ranks = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), join, (rank, folder)))
            for rank in range(RANKS)
        ]

        def step_ms(workload: Workload) -> float:
            runs = [rank.submit(rank_step_ms, workload) for rank in ranks]
            return statistics.mean(run.result() for run in runs)

        yield step_ms
