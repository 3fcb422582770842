"""Work that goes wrong in a compiler child. A module of its own, because the child imports it."""

import ctypes
import os
import signal
import time
from types import SimpleNamespace

import jsonschema_rs


def process_id(vocabulary):
    return os.getpid()


def hang_once_slow(path, vocabulary):
    crawl(0.6, vocabulary)
    path.write_text(str(os.getpid()))
    time.sleep(600)


def divide_by_zero(*_):
    return 1 / 0


def crawl_in_a_callback(seconds, vocabulary):
    """jsonschema-rs takes any exception in a keyword of ours to mean that the value is invalid."""
    keywords = {"slow": lambda *_: SimpleNamespace(validate=lambda _: crawl(seconds, vocabulary))}
    return jsonschema_rs.validator_for({"slow": True}, keywords=keywords).is_valid(0)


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
