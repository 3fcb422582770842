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
    running: set[int] = set()
    exit_codes: dict[int, int] = {}

    def reap(pid: int, options: int) -> None:
        if pid in running and (ended := os.waitpid(pid, options))[0]:
            running.remove(pid)
            exit_codes[pid] = os.waitstatus_to_exitcode(ended[1])

    with suppress(EOFError, OSError):
        while True:
            match control.recv():
                case int(pid):
                    reap(pid, 0)
                    control.send(exit_codes.pop(pid))
                case main, pickled, arguments:
                    for pid in list(running):  # those whose owner just let go of them
                        reap(pid, os.WNOHANG)
                    with Connection(recv_handle(control)) as pipe:
                        vocabularies = {name: _warmed_up(each) for name, each in pickled.items()}
                        if not (pid := os.fork()):
                            control.close()
                            _run(main, pipe, vocabularies, *arguments)
                    running.add(pid)
                    control.send(pid)
    for pid in running:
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
