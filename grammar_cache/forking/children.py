"""Child processes for work that may hang or crash. Only a process can be stopped inside native code."""

import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Hashable, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pkgutil import resolve_name
from typing import Any, NamedTuple

import psutil


class Preload(NamedTuple):
    """The fork server calls `loader(source)` once, and all its children inherit the result."""

    loader: str
    """A "module:function" name, so that the parent need not import the function."""
    source: Hashable


def run_module(module: str, descriptors: list[int], **variables: str) -> subprocess.Popen[bytes]:
    """Starts a new interpreter on our import path. Its arguments are the `descriptors`, which it inherits."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, descriptors)],
        stdin=subprocess.DEVNULL,
        pass_fds=descriptors,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | variables,
    )


class _ForkServer:
    def __init__(self) -> None:
        self.control, servers_end = Pipe()
        with servers_end:
            self.process = run_module(
                "grammar_cache.forking.fork_server", [servers_end.fileno()], OMP_NUM_THREADS="1"
            )


_lock = threading.RLock()
_server: _ForkServer | None = None


def start_fork_server() -> _ForkServer:
    """Starts the server unless it is running. It takes seconds to get ready, so call this early."""
    global _server
    with _lock:
        if _server is None or _server.process.poll() is not None:
            _server = _ForkServer()
        return _server


class Child:
    """A forked process that runs `main(pipe, preloaded, *arguments)`, and never outlives its owner."""

    def __init__(self, main: str, preloads: Mapping[str, Preload], *arguments: Any) -> None:
        """`main` is given as "module:function"."""
        self.pipe, childs_end = Pipe()
        self._exit_code: int | None = None
        with _lock, childs_end:
            self._server = server = start_fork_server()
            server.control.send((main, preloads, arguments))
            send_handle(server.control, childs_end.fileno(), server.process.pid)
            if isinstance(reply := server.control.recv(), str):
                raise ChildProcessError(reply)
            self._process = psutil.Process(reply)

    @property
    def pid(self) -> int:
        return self._process.pid

    def cpu_seconds(self) -> float:
        with suppress(psutil.NoSuchProcess):
            return sum(self._process.cpu_times()[:2])
        return 0

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def reap(self) -> int:
        """Kills the child, and returns its exit code, negative for a signal. This may block."""
        self.kill()
        with _lock:
            if self._exit_code is None:
                self._exit_code = -signal.SIGKILL
                with suppress(EOFError, OSError):  # the fork server was killed too
                    self._server.control.send(self._process.pid)
                    self._exit_code = self._server.control.recv()
            return self._exit_code


def call_in_child(function: str, *arguments: Any) -> Any:
    """Calls `function` in a child, to keep its imports out of this process. Blocks, and re-raises errors."""
    child = Child(f"{__name__}:{_call.__name__}", {}, function, *arguments)
    try:
        result = child.pipe.recv()
    finally:
        child.reap()
    if isinstance(result, Exception):
        raise result
    return result


def _call(pipe: Connection, _preloaded: object, function: str, *arguments: Any) -> None:
    try:
        pipe.send(resolve_name(function)(*arguments))
    except Exception as error:
        pipe.send(error)


def limit_memory(extra_bytes: int) -> None:
    """Caps the calling process's address space at its present size plus `extra_bytes`."""
    cap = psutil.Process().memory_info().vms + extra_bytes
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
