"""What runs in a compiler child: one piece of work at a time, until the pipe closes."""

import gc
import os
import resource
import signal
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing import parent_process
from multiprocessing.connection import Connection
from typing import Any

import psutil

from grammar_cache.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.vocabulary import Vocabulary

Work = Callable[..., Any]
"""A module-level function that takes a vocabulary as its last argument."""

_COMMON_PARTS = Schema('{"additionalProperties": true}')


def serve(pipe: Connection, vocabularies: Mapping[str, Vocabulary], memory_bytes: int) -> None:
    signal.signal(
        signal.SIGINT, signal.SIG_IGN
    )  # Ctrl-C reaches the whole group; the pool decides when we end
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for vocabulary in vocabularies.values():
        compile_constraint(_COMMON_PARTS, vocabulary)
    gc.freeze()
    cap = psutil.Process().memory_info().vms + memory_bytes
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    pipe.send(None)
    with suppress(EOFError):
        while True:
            work, model_id, arguments = pipe.recv()
            try:
                pipe.send(work(*arguments, vocabularies[model_id]))
            except ConstraintError as error:
                pipe.send(error)


def _exit_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(0)
