"""Work that goes wrong in a compiler child. A module of its own, because the child imports it."""

import ctypes
import os
import signal
import time


def process_id(vocabulary):
    return os.getpid()


def hang(vocabulary):
    time.sleep(600)


def spin_in_native_code(vocabulary):
    sum(range(10**15))


def dawdle(seconds, vocabulary):
    time.sleep(seconds)
    return "done"


def crawl(seconds, vocabulary):
    started = time.process_time()
    while time.process_time() - started < seconds:
        pass
    return os.nice(0)


def die_once(path, vocabulary):
    if not path.exists():
        path.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return "done"


def segfault(*_):
    ctypes.string_at(0)


def hoard(vocabulary):
    return len(bytes(1024**3) + b"!")
