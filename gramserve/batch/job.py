"""One run of a task, which requests the rows that have no reusable answer in the journal."""

from collections import Counter
from collections.abc import Iterator
from contextlib import aclosing, closing, contextmanager
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from gramserve.batch import journal_v1
from gramserve.batch.answers import Answer
from gramserve.batch.errors import BatchError, output_conflict
from gramserve.batch.journal import Journal, journal_path
from gramserve.batch.output_file import OutputFile, has_content
from gramserve.batch.snapshot import Entry
from gramserve.batch.tasks import Task, note_line
from gramserve.transport.concurrency import completed_batches
from gramserve.transport.servers import Json, Server


@contextmanager
def opened_job(task: Task, output: Path, model: Json) -> Iterator["Job"]:
    """`model` is the part of the model's identity that the flags give, before any server is reached."""
    if output.resolve().is_relative_to(task.source.path.resolve()):
        raise BatchError("--output must lie outside the input.")
    if has_content(output) and not journal_path(output).exists():
        raise output_conflict(output, "exists, and no job of gramserve's wrote it")
    output.parent.mkdir(parents=True, exist_ok=True)
    journal_v1.convert(output, task.source, task.snapshot)
    with closing(Journal(output, journal_path(output))) as journal:
        yield Job(task, output, journal, model)


class Job:
    def __init__(self, task: Task, output: Path, journal: Journal, model: Json) -> None:
        self.task, self.journal, self._file = task, journal, OutputFile(output, journal)
        identity = task.identity | model
        if has_content(output):
            self._file.check()
        elif not journal.fact("was_edited") or journal.difference_from(identity):
            journal.clear()  # deleting the output starts the job again
        is_renamed = journal.has_answers and journal.fact("input") != task.source.path.name
        if is_renamed and not any(journal.answer(entry.key) for entry in task.snapshot):
            raise output_conflict(output, "was begun with another input")
        journal.bind_to(identity)
        journal.write(input=task.source.path.name)
        self._is_pending = bytearray(map(self._needs_asking, task.snapshot))

    @property
    def pending(self) -> int:
        return sum(self._is_pending)

    def results(self) -> Iterator[tuple[Entry, Answer]]:
        for entry, is_pending in zip(self.task.snapshot, self._is_pending, strict=True):
            if refusal := self.task.refusal(entry.row):
                yield entry, Answer.failure(refusal)
            elif not is_pending and (answer := self.journal.answer(entry.key)):
                yield entry, answer

    def write_output(self) -> None:
        self._file.replace(lambda file: self.task.write(file, self.results))

    async def run(self, server: Server, model: str | None, concurrency: int, terminal: TextIO) -> None:
        """Appends rows to the output as they finish, and rewrites it in order when the run ends or stops."""
        identity = await server.model_identity(model or self.task.first_model)
        self.task.check_model(identity)
        self.journal.bind_to({key: value for key, value in identity.items() if key != "model"})
        for note in await self.task.check(server, model):
            print(note_line(note), file=terminal)
        self.write_output()
        try:
            await self._ask(server, model, concurrency, terminal)
        finally:
            self.write_output()

    async def _ask(self, server: Server, model: str | None, concurrency: int, terminal: TextIO) -> None:
        async def answered(index: int, entry: Entry) -> tuple[int, Entry, Answer]:
            return index, entry, await self.task.answer(server, model, entry.row)

        work = (answered(*each) for each in enumerate(self.task.snapshot) if self._is_pending[each[0]])
        total, refresh_s, problems = (
            self.task.snapshot.count,
            0.2 if terminal.isatty() else 10,
            Counter[str](),
        )
        with tqdm(
            total=total,
            initial=total - self.pending,
            unit="row",
            file=terminal,
            mininterval=refresh_s,
            smoothing=0,
        ) as bar:
            async with aclosing(completed_batches(work, concurrency)) as batches:
                async for batch in batches:
                    lines = b"".join(self.task.lines(entry, answer) for _, entry, answer in batch)
                    self._file.append(lines, [(entry.key, answer) for _, entry, answer in batch])
                    for index, _, answer in batch:
                        self._is_pending[index] = False
                        problems.update({answer.outcome} - {"answered"})
                    bar.set_postfix(problems, refresh=False)
                    bar.update(len(batch))

    def _needs_asking(self, entry: Entry) -> bool:
        if self.task.refusal(entry.row):
            return False
        return not ((answer := self.journal.answer(entry.key)) and self.task.is_reusable(answer))
