"""The labelled rows of an evaluation: the task of answering them, and the judging of its results."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from gramserve.batch.answers import Answer, as_text
from gramserve.batch.columns import plain
from gramserve.batch.errors import BatchError
from gramserve.batch.inputs.rows import Row
from gramserve.batch.inputs.source import Source
from gramserve.batch.labeller import Labeller
from gramserve.batch.labelling import Labelling, LabellingOptions
from gramserve.batch.shapes import Shape, Steps, name_of
from gramserve.batch.snapshot import Entry
from gramserve.evaluation.judging import Judge
from gramserve.evaluation.labels import read_labels
from gramserve.evaluation.report import JudgedRow


class Evaluation:
    def __init__(
        self,
        source: Source,
        labellers: Sequence[Labeller],
        expected: str | None,
        loose: Sequence[str],
        limit: int | None,
    ) -> None:
        """The labellers differ only in their prompts."""
        shape, examples = labellers[0].shape, labellers[0].prompt.examples
        asked = list(dict.fromkeys(column for each in labellers for column in each.prompt.columns))
        labels = read_labels(source.rows(asked), shape, expected, asked)
        shown = {tuple(each.values.values()) for each in examples}

        def is_an_example(row: Row) -> bool:
            return tuple(as_text(row.values.get(name)) for name in labellers[0].prompt.columns) in shown

        unseen = [each for each in labels.rows if not is_an_example(each.row)]
        self._source, self._judge = (
            source,
            Judge(shape, labels, [_field_named(name, shape) for name in loose]),
        )
        self._expected = {row.number: value for row, value in unseen[:limit]}
        self.notes = []
        if left_out := len(labels.rows) - len(unseen):
            self.notes.append(f"Rows that are also examples are left out: {left_out}.")
        if unlabelled := [
            name_of(steps) for steps, each in shape.walk() if not each.parts and steps not in labels.fields
        ]:
            self.notes.append(f"Fields that no row has a label for are not judged: {', '.join(unlabelled)}.")

    def task(self, output: Path, labeller: Labeller, options: LabellingOptions) -> Labelling:
        return Labelling(
            self._source, output, labeller, replace(options, only_rows=self._expected, needs_fields=True)
        )

    def judged(self, results: Iterable[tuple[Entry, Answer]]) -> list[JudgedRow]:
        return [
            JudgedRow(entry, answer, self._judge.judge(answer, self._expected[entry.row.number]))
            for entry, answer in results
        ]


def _field_named(name: str, shape: Shape) -> Steps:
    """A list of texts is named with or without its `[]`."""
    fields = {
        plain(name_of(steps)).removesuffix("[]"): steps for steps, each in shape.walk() if not each.parts
    }
    if (wanted := plain(name).removesuffix("[]")) not in fields:
        raise BatchError(f"--loose {name} names no field. The fields are: {', '.join(fields)}.")
    return fields[wanted]
