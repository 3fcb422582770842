"""Encodes the questions of /v1/decisions: all share one prompt, and each option is a label to score.

The answer is JSON. The closing quote marks a label's end, so a label that is a prefix of another is not
favoured.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from os.path import commonprefix
from typing import NamedTuple

from deployments.dialect.message import Message
from replicas.request import Question

_OPENING = "Question:"
_ANSWER = '{{"answer": {}}}'


class Option(NamedTuple):
    value: str | bool
    description: str = ""


class Query(NamedTuple):
    instructions: str
    options: list[Option]


class QuestionEncoder:
    """Tokenises the shared input only twice, however many questions there are."""

    def __init__(
        self,
        turns: list[Message],
        encode_chat: Callable[[list[Message]], list[int]],
        encode_answer: Callable[[str], list[int]],
    ) -> None:
        self._encode_chat, self._encode_answer = encode_chat, encode_answer
        self.prompt_ids = self._before_question(turns)
        self._before_lone_question = len(self._before_question([]))

    def question(self, query: Query) -> Question:
        asked = self._encode_question([], _question_text(query))[self._before_lone_question :]
        labels = [self._encode_answer(_ANSWER.format(_in_json(option))) for option in query.options]
        shared = _common_prefix([label[:-1] for label in labels])
        return Question([*asked, *shared], [label[len(shared) :] for label in labels])

    def _before_question(self, turns: list[Message]) -> list[int]:
        return _common_prefix([self._encode_question(turns, "A"), self._encode_question(turns, "B")])

    def _encode_question(self, turns: list[Message], question: str) -> list[int]:
        text = f"{_OPENING} {question}"
        if turns and (last := turns[-1]).role == "user":
            return self._encode_chat([*turns[:-1], replace(last, content=f"{last.content}\n\n{text}")])
        return self._encode_chat([*turns, Message("user", text)])


def _question_text(query: Query) -> str:
    meanings = (f"{_in_json(each)}: {each.description}\n" for each in query.options if each.description)
    # List the options without the answer's form: shown that, a small model copies its first option.
    options = ", ".join(map(_in_json, query.options))
    return f"{query.instructions.strip()}\nOptions: {options}\n{''.join(meanings)}Answer in JSON."


def _in_json(option: Option) -> str:
    return json.dumps(option.value, ensure_ascii=False)


def _common_prefix(sequences: list[list[int]]) -> list[int]:
    return list(commonprefix(sequences))  # noqa: RUF071 (these are not file paths)
