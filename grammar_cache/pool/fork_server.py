"""A process that has imported xgrammar and warmed it up, so that a fork of it is ready in milliseconds.

It has no threads, which makes forking safe. `children.py` starts it and talks to it.
"""

import gc
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import Any, NoReturn

from grammar_cache.compile.compiler import compile_constraint
from grammar_cache.constraint import Schema
from grammar_cache.tokens.vocabulary import Vocabulary

_COMMON_PARTS = Schema('{"additionalProperties": true}')


def serve(control: Connection) -> None:
    # Ctrl-C reaches the whole group, but our owner decides when we end.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    children: set[int] = set()
    with suppress(EOFError, OSError):
        while True:
            match control.recv():
                case int(pid):
                    children.remove(pid)
                    control.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                case main, pickled, arguments:
                    with Connection(recv_handle(control)) as pipe:
                        vocabularies = {name: _warmed_up(each) for name, each in pickled.items()}
                        if not (pid := os.fork()):
                            control.close()
                            _run(main, pipe, vocabularies, *arguments)
                    children.add(pid)
                    control.send(pid)
    for pid in children:
        os.kill(pid, signal.SIGKILL)


@lru_cache(maxsize=32)
def _warmed_up(pickled: bytes) -> Vocabulary:
    vocabulary: Vocabulary = pickle.loads(pickled)
    compile_constraint(_COMMON_PARTS, vocabulary)
    gc.freeze()  # or a child's collector would copy every page that it shares with us
    return vocabulary


def _run(main: Callable[..., None], *arguments: Any) -> NoReturn:
    try:
        with suppress(EOFError, ConnectionError):  # its owner has gone
            main(*arguments)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
    os._exit(0)
