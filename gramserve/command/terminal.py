"""Keeps the terminal for the command's own output, and redirects Ray's to a log file."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import click
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_CAUSE = re.compile(r"^[\w.]*(?:Error|Exception): (.+)", re.MULTILINE)


@dataclass(frozen=True)
class Terminal:
    out: TextIO
    err: TextIO
    log: Path

    def failure(self, message: str) -> click.ClickException:
        """Logs Serve's traceback, and returns an error with only its last cause and the log's path."""
        print(message, flush=True)
        message = _COLOUR.sub("", message).strip()
        cause = (_CAUSE.findall(message) or [message.partition("\n")[0]])[-1]
        return click.ClickException(f"{cause}\nThe log is {self.log}")


@contextmanager
def logging_to(log: Path | None) -> Iterator[Terminal]:
    """Redirects the file descriptors, since Ray's native code and child processes write to them too."""
    if log is None:
        descriptor, name = tempfile.mkstemp(prefix="gramserve-", suffix=".log")
        os.close(descriptor)
        log = Path(name)
    with log.open("a") as file, open(os.dup(1), "w", 1) as out, open(os.dup(2), "w", 1) as err:
        _redirect(file, file)
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        try:
            yield Terminal(out, err, log.absolute())
        finally:
            _redirect(out, err)


def _redirect(out: TextIO, err: TextIO) -> None:
    for stream, file in ((sys.stdout, out), (sys.stderr, err)):
        stream.flush()
        os.dup2(file.fileno(), stream.fileno())


class StatusLine:
    """A spinner that names the current stage. If the output is not a terminal, it prints a line for each."""

    def __init__(self, file: TextIO) -> None:
        self._console = Console(file=file, highlight=False, markup=False, soft_wrap=True)
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        self._progress = Progress(
            *columns,
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._progress.add_task("", total=None)
        self._stage = ""

    def __enter__(self) -> "StatusLine":
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.live.stop()

    def show(self, stage: str) -> None:
        if stage != self._stage and not self._console.is_terminal:
            self._console.print(stage)
        self._stage = stage
        self._progress.update(self._task, description=stage)
