"""Runs in every Python that has LOCKSTEP_WATCH, rank or not. So it loads little until a framework is imported."""

import atexit
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from lockstep._faults import contained

MARK = "LOCKSTEP_WATCHED_PROCESS"  # By which a rank's children know whose they are.

# Each of ours has `install()`, which is called once that module has been imported.
_FRAMEWORKS = {
    "torch": "_pytorch",
    "tensorflow.python.distribute.collective_all_reduce_strategy": "_tensorflow",
    "jax._src.distributed": "_jax",
    "mpi4py.MPI": "_mpi4py",
}
_installed: set[str] = set()


def is_a_ranks_child() -> bool:
    return os.environ.get(MARK, str(os.getpid())) != str(os.getpid())


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
        atexit.register(_on_exit)  # Now, so that it runs after the script's own handlers.
        if is_a_ranks_child() and any("from multiprocessing." in word for word in sys.orig_argv):
            import_module("lockstep._workers").serve_stack_here_and_in_forks()
        elif os.environ.get("LOCKSTEP_AGENT", "").startswith(f"lockstep-agent.{os.getppid()}."):
            import_module("lockstep._watcher").watcher().attach()
    for name in _FRAMEWORKS.keys() & sys.modules.keys():
        _install_framework(name)


def _on_exit() -> None:
    if module := sys.modules.get("lockstep._watcher"):
        with contained("this rank could not say that it has ended"):
            module.note_exit()


def _install_framework(name: str) -> None:
    if name not in _installed:
        _installed.add(name)
        with contained(f"{name.partition('.')[0]} is not watched"):
            import_module(f"lockstep.{_FRAMEWORKS[name]}").install()


@contextlib.contextmanager
def _importing(name: str) -> Iterator[None]:
    with contextlib.ExitStack() as around:
        if name == "mpi4py.MPI":  # Importing it starts MPI.
            with contained("mpi4py is not watched"):
                around.enter_context(import_module("lockstep._mpi4py").joining())
        yield
    _install_framework(name)


class _Finder:
    """Finds nothing itself, but learns when a framework's module is executed."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _FRAMEWORKS or name in _installed:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            with contained(f"{name} is not watched"):
                execute = spec.loader.exec_module

                def execute_and_install(module: ModuleType) -> None:
                    # A loader may serve many modules.
                    with _importing(name) if module.__name__ == name else contextlib.nullcontext():
                        execute(module)

                spec.loader.exec_module = execute_and_install  # type: ignore[method-assign]
        return spec
