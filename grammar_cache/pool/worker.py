"""What runs in a worker process: one piece of work at a time, until the pipe closes."""

import gc
import os
import pickle
import signal
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from grammar_cache.errors import CompilerBugError, ConstraintError
from grammar_cache.forking.children import limit_memory
from grammar_cache.pool.compiler_calls import warm_up
from grammar_cache.tokens.vocabulary import Vocabulary

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
"""A compile keeps nearly every object until it ends, so more frequent garbage collection frees nothing."""

Work = Callable[..., Any]
"""A module-level function that takes a vocabulary as its last argument."""

WorkItem = tuple[Work, str, tuple[Any, ...]]
"""The work, the id of the model whose vocabulary it takes, and its other arguments."""


@dataclass(frozen=True)
class Limits:
    memory_bytes: int
    cpu_s: float
    """The CPU time for one piece of work. Past it, the process is killed."""
    niceness: int = 0


def preload(pickled: bytes) -> Vocabulary:
    vocabulary: Vocabulary = pickle.loads(pickled)
    warm_up(vocabulary)
    return vocabulary


def serve(pipe: Connection, vocabularies: Mapping[str, Vocabulary], limits: Limits) -> None:
    limit_memory(limits.memory_bytes)
    os.nice(limits.niceness)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    while True:
        work, model_id, arguments = pipe.recv()
        # SIGPROF has no handler, so the timer kills the process. A handler's exception could be swallowed by
        # a library, and the work would go on to a wrong result.
        signal.setitimer(signal.ITIMER_PROF, limits.cpu_s)
        try:
            result = work(*arguments, vocabularies[model_id])
        except ConstraintError as refusal:
            result = refusal
        except BaseException as error:  # a panic in Rust is no `Exception`
            if isinstance(error, MemoryError) or "bad_alloc" in str(error):
                return
            result = CompilerBugError(traceback.format_exc())
        signal.setitimer(signal.ITIMER_PROF, 0)
        pipe.send(result)
