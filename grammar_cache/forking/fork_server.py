"""A process that has imported xgrammar and warmed it up, so that a fork of it is ready in milliseconds.

The server has no threads, which makes forking safe. `children.py` starts it and talks to it.
"""

import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pkgutil import resolve_name
from typing import Any, NoReturn

# Do the slow imports now, so that the first child does not wait for them.
import grammar_cache.compile.compiler
import grammar_cache.tokens.loading  # noqa: F401
from grammar_cache.forking.children import Preload


def serve(control: Connection) -> None:
    # Ctrl-C reaches the whole process group, but the owner decides when this server ends.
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
                case main, preloads, arguments:
                    for pid in list(running):  # children that their owner dropped without reaping
                        reap(pid, os.WNOHANG)
                    with Connection(recv_handle(control)) as pipe:
                        try:
                            main = resolve_name(main)
                            preloaded = {name: _loaded(each) for name, each in preloads.items()}
                        except Exception:
                            control.send(traceback.format_exc())
                            continue
                        if not (pid := os.fork()):
                            control.close()
                            _run(main, pipe, preloaded, *arguments)
                    running.add(pid)
                    control.send(pid)
    for pid in running:
        os.kill(pid, signal.SIGKILL)


@lru_cache(maxsize=32)
def _loaded(preload: Preload) -> Any:
    loaded = resolve_name(preload.loader)(preload.source)
    gc.freeze()  # or a child's garbage collector would copy every shared page
    return loaded


def _run(main: Callable[..., None], *arguments: Any) -> NoReturn:
    try:
        with suppress(EOFError, ConnectionError):  # the child's owner has gone
            main(*arguments)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
    os._exit(0)
