"""Work that goes wrong in a compiler child. A module of its own, because the child imports it."""

import ctypes
import os
import time


def process_id(vocabulary):
    return os.getpid()


def hang(vocabulary):
    time.sleep(600)


def segfault(vocabulary):
    ctypes.string_at(0)


def hoard(vocabulary):
    return len(bytes(1024**3) + b"!")
