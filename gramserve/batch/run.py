"""Asks about each row that the journal lacks, and writes the answers as they come."""

from contextlib import aclosing
from typing import TextIO

from tqdm import tqdm

from gramserve.batch.journal import Journal
from gramserve.batch.tasks import Task
from gramserve.concurrency import finishing
from gramserve.notes import note_line
from gramserve.servers import Server


async def run(
    task: Task,
    total: int,
    model: str | None,
    journal: Journal,
    server: Server,
    concurrency: int,
    terminal: TextIO,
) -> None:
    for note in await task.check(server, model):
        print(note_line(note), file=terminal)
    rows = enumerate(task.rows(), start=1)
    work = (task.answer(server, model, number, row) for number, row in rows if not journal.has(number))
    pace = 0.2 if terminal.isatty() else 10
    with tqdm(
        total=total, initial=journal.finished, unit="row", file=terminal, mininterval=pace, smoothing=0
    ) as bar:
        async with aclosing(finishing(work, concurrency)) as batches:
            async for lines in batches:
                journal.write(lines)
                if journal.failed:
                    bar.set_postfix(failed=journal.failed, refresh=False)
                bar.update(len(lines))
