"""library_scripts.py LIBRARY [hang]: a few healthy steps in one of the ways that people write PyTorch jobs.

With `hang`, the last rank stops in its fourth step. bench/watch_pytorch.py runs these under the watcher.
"""

import importlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, TensorDataset

STEPS = 12
IS_LAST = int(os.environ.get("RANK", 0)) + 1 == int(os.environ.get("WORLD_SIZE", 1))
calls = 0


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))

    def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        global calls
        calls += 1
        time.sleep(1000 if calls == 4 and IS_LAST and "hang" in sys.argv else 0.1 * torch.rand(1).item())
        return {"loss": self.layers(x).square().mean()}


def loader() -> DataLoader[tuple[torch.Tensor, ...]]:
    return DataLoader(TensorDataset(torch.randn(4 * 3 * STEPS, 8)), batch_size=4, num_workers=1)


def fit(model: torch.nn.Module, after_step: Callable[[], object] = lambda: None) -> None:
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(STEPS):
        model(torch.randn(4, 8))["loss"].backward()
        optimizer.step()
        after_step()


def ddp() -> None:
    dist.init_process_group("gloo")
    fit(torch.nn.parallel.DistributedDataParallel(Model()))


def fsdp2() -> None:
    from torch.distributed.fsdp import fully_shard

    mesh = dist.device_mesh.init_device_mesh("cpu", (int(os.environ["WORLD_SIZE"]),))
    model = Model()
    for part in (model.layers[0], model):
        fully_shard(part, mesh=mesh)
    fit(model)


def subgroups() -> None:
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    others = dist.new_group(list(range(1, ranks)))

    def talk() -> None:
        if rank > 0:
            dist.all_reduce(torch.ones(5), group=others)
            dist.recv(torch.ones(5), rank - 1)
        if rank + 1 < ranks:
            dist.send(torch.ones(5), rank + 1)

    fit(Model(), talk)
    dist.destroy_process_group(others)
    dist.barrier(dist.new_group())
    dist.destroy_process_group()


def lightning() -> None:
    library = importlib.import_module("lightning")
    methods: dict[str, Callable[..., Any]] = {
        "training_step": lambda self, batch, index: self.model(batch[0])["loss"],
        "configure_optimizers": lambda self: torch.optim.SGD(self.parameters()),
    }
    module = type("Module", (library.LightningModule,), methods)()
    module.model = Model()
    devices = int(os.environ["LOCAL_WORLD_SIZE"])
    shape = {"devices": devices, "num_nodes": int(os.environ["WORLD_SIZE"]) // devices}
    library.Trainer(accelerator="cpu", strategy="ddp", max_epochs=1, logger=False, **shape).fit(module, loader())


def accelerate() -> None:
    accelerator = importlib.import_module("accelerate").Accelerator(cpu=True)
    model = Model()
    model, optimizer, batches = accelerator.prepare(model, torch.optim.SGD(model.parameters()), loader())
    for (x,) in batches:
        accelerator.backward(model(x)["loss"])
        optimizer.step()
    accelerator.end_training()


def trainer() -> None:
    library = importlib.import_module("transformers")
    settings = library.TrainingArguments("out", use_cpu=True, ddp_backend="gloo", max_steps=STEPS, report_to="none")
    library.Trainer(Model(), settings, train_dataset=[{"x": x} for x in torch.randn(300, 8)]).train()


if __name__ == "__main__":
    {one.__name__: one for one in (ddp, fsdp2, subgroups, lightning, accelerate, trainer)}[sys.argv[1]]()
