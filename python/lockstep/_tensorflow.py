"""TensorFlow's MultiWorkerMirroredStrategy. Each watchdog listens by UDP at its worker's own port in TF_CONFIG."""

import contextlib
import functools
import re
from typing import Any, ClassVar

from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended

from lockstep import _native
from lockstep._faults import contained
from lockstep._framework import Framework, Sample, all_ranks, wait_inside
from lockstep._state import State, Wait
from lockstep._watcher import watcher


class _TensorFlow(Framework):
    echo: ClassVar = re.compile(
        r"\b(Unavailable|Aborted|Cancelled)Error|[Cc]oordination service|Collective ops is aborted"
    )

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks

    def wait_of(self, sample: Sample, state: State) -> Wait:
        return wait_inside("TensorFlow", self._ranks, sample, state)


def _joining(resolver: Any) -> contextlib.AbstractContextManager[None]:
    cluster = resolver.cluster_spec().as_dict()
    tasks = [(kind, *task) for kind in ("chief", "worker") for task in enumerate(cluster.get(kind, ()))]
    names = [(kind, index) for kind, index, _ in tasks]
    if (resolver.task_type, resolver.task_id) not in names:  # An evaluator trains with nobody.
        return contextlib.nullcontext()
    rank = names.index((resolver.task_type, resolver.task_id))
    if watcher().join(_TensorFlow(len(tasks)), rank, len(tasks)):
        addresses = [address.rpartition(":")[::2] for _, _, address in tasks]
        one_host = all(host in ("localhost", "127.0.0.1") for host, _ in addresses)
        _native.start(rank, len(tasks), one_host=one_host, port=int(addresses[rank][1]), job=repr(tasks))
        for other, ((kind, index, address), (host, port)) in enumerate(zip(tasks, addresses, strict=True)):
            _native.list_rank(other, host, int(port), f"{kind} {index} at {address}")
    return watcher().sampler.joining(Wait("MultiWorkerMirroredStrategy", peers=all_ranks(len(tasks)), is_joining=True))


def install() -> None:
    initialize = CollectiveAllReduceExtended._initialize_multi_worker

    @functools.wraps(initialize)
    def watched(self: Any, cluster_resolver: Any, *arguments: Any, **options: Any) -> Any:
        with contextlib.ExitStack() as around:
            with contained("this worker is not watched"):
                around.enter_context(_joining(cluster_resolver))
            return initialize(self, cluster_resolver, *arguments, **options)

    CollectiveAllReduceExtended._initialize_multi_worker = watched
