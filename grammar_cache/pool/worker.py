"""What runs in a worker process: one piece of work at a time, until the pipe closes."""

import gc
import os
import resource
import signal
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import parent_process
from multiprocessing.connection import Connection
from typing import Any

import psutil

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.tokens.vocabulary import Vocabulary

Work = Callable[..., Any]
"""A module-level function that takes a vocabulary as its last argument."""

WorkItem = tuple[Work, str, tuple[Any, ...]]
"""The work, the id of the model whose vocabulary it takes, and its other arguments."""


@dataclass(frozen=True)
class Limits:
    memory_bytes: int
    timeout_s: float
    """The CPU time after which the process ends."""
    slice_s: float = 0
    """If not 0, the CPU time after which work is interrupted. Native code cannot be."""
    niceness: int = 0


class OutOfSlice(BaseException):
    """No `Exception`, so that the work cannot catch it by mistake."""


_COMMON_PARTS = Schema('{"additionalProperties": true}')


def serve(pipe: Connection, vocabularies: Mapping[str, Vocabulary], limits: Limits) -> None:
    # Ctrl-C reaches the whole group, but the pool decides when we end.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPROF, _break_off)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for vocabulary in vocabularies.values():
        compile_constraint(_COMMON_PARTS, vocabulary)
    gc.freeze()
    cap = psutil.Process().memory_info().vms + limits.memory_bytes
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(limits.niceness)
    pipe.send(None)
    with suppress(EOFError):
        while True:
            work, model_id, arguments = pipe.recv()
            try:
                # Nothing handles this timer's signal, so it ends the process even in native code.
                signal.setitimer(signal.ITIMER_VIRTUAL, limits.timeout_s)
                signal.setitimer(signal.ITIMER_PROF, limits.slice_s)
                try:
                    result = work(*arguments, vocabularies[model_id])
                finally:
                    signal.setitimer(signal.ITIMER_PROF, 0)
                    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            except (ConstraintError, OutOfSlice) as error:
                result = error
            pipe.send(result)


def _break_off(*_: object) -> None:
    raise OutOfSlice


def _exit_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(0)
