"""Strings guesses together into a draft, and splits it as the model's tokenizer would."""

import codecs
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

from transformers import AutoTokenizer

from grammar_cache.guiding.cursor import Cursor
from grammar_cache.guiding.guide import Guide
from grammar_cache.vocabulary import Vocabulary
from replicas.drafting.copying import continuations, rest_of_value
from replicas.drafting.json_text import Habits, JsonText
from replicas.drafting.odds import Guess, Odds
from replicas.drafting.structure import after_value, forced, json_guesses
from replicas.settings import EngineSettings

MAX_DRAFT = 24
_MAX_DRAFT_CHARACTERS = 96
_CONTEXT_TOKENS = 3


class Drafting:
    """What all of one engine's drafters share."""

    def __init__(self, settings: EngineSettings, vocabulary: Vocabulary) -> None:
        self.forces_tokens = "forced_tokens" in settings.levers
        self.from_grammar = "grammar_drafts" in settings.levers
        self.from_copies = "copy_drafts" in settings.levers
        self.vocabulary = vocabulary
        self.odds = Odds()
        self.habits = Habits(maxsize=1024)
        self._marker_names = {ord(stand_in): name for name, stand_in in vocabulary.stand_ins.items()}
        self._tokenizer = AutoTokenizer.from_pretrained(settings.model_id).backend_tokenizer

    def split(self, context: str, text: str) -> list[int]:
        """The tokens of `text` as it follows `context`, or none if no token ends between the two."""
        tokens, wanted = self.vocabulary.tokens, text.encode()
        for before in (context, ""):
            written = (before + text).translate(self._marker_names)
            token_ids: list[int] = self._tokenizer.encode(written, add_special_tokens=False).ids
            spelled = b""
            for count, token_id in enumerate(reversed(token_ids), start=1):
                if token_id >= len(tokens) or not tokens[token_id]:
                    break
                spelled = tokens[token_id] + spelled
                if spelled == wanted:
                    return token_ids[-count:]
        return []

    def text_of(self, token_ids: list[int]) -> str:
        return b"".join(self.vocabulary.tokens[token_id] for token_id in token_ids).decode(errors="ignore")


class Drafter:
    def __init__(self, drafting: Drafting, prompt_ids: list[int], guide: Guide | None) -> None:
        self._shared = drafting
        self._guide = guide
        self._prompt = drafting.text_of(prompt_ids)
        self._expected: list[tuple[int, str]] = []
        """The last guess in full, with each token's kind. What was too unlikely to feed still teaches."""
        self.restart([])

    def restart(self, output: list[int]) -> None:
        """Starts over from `output`, after tokens were taken back."""
        is_json = self._guide is not None and self._guide.is_json
        self._json = JsonText(self._shared.habits) if is_json else None
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        self._output: list[int] = []
        self._text = self._prompt
        self._quoted_up_to = 0
        self._expected = []
        self._forced: list[int] = []
        for token_id in output:
            self.observe(token_id)

    def observe(self, token_id: int) -> None:
        if self._expected:
            expected, kind = self._expected.pop(0)
            self._shared.odds.learn(kind, token_id == expected)
            self._expected = self._expected if token_id == expected else []
        self._forced = self._forced[1:] if self._forced[:1] == [token_id] else []
        piece = self._decoder.decode(self._shared.vocabulary.tokens[token_id])
        self._output.append(token_id)
        self._text += piece
        if self._json:
            self._json.read(piece, learn=True)

    def forced_token(self) -> int | None:
        """The next token, if the grammar leaves the model no say in the text.

        Left to itself, a model that wanted other words spells these in odd pieces, and then loses its way.
        """
        if not self._forced and self._guide is not None and self._shared.forces_tokens:
            # The last token could run on into text that is not forced.
            self._forced = self._split(self._guide.cursor.forced_text())[:-1]
        return self._forced[0] if self._forced else None

    def _split(self, text: str) -> list[int]:
        return self._shared.split(self._shared.text_of(self._output[-_CONTEXT_TOKENS:]), text) if text else []

    def propose(self, limit: int, least_odds: float) -> list[int]:
        """Up to `limit` tokens, each at least that likely to be reached and accepted."""
        guesses = [] if self._decoder.getstate()[0] else list(self._guesses(least_odds))
        token_ids = self._split("".join(guess.text for guess in guesses))
        self._expected = list(zip(token_ids, self._kinds(token_ids, guesses), strict=True))
        odds = accumulate((self._shared.odds.of(kind) for _, kind in self._expected), float.__mul__)
        return token_ids[: min(limit, MAX_DRAFT, sum(each >= least_odds for each in odds))]

    def _kinds(self, token_ids: list[int], guesses: list[Guess]) -> Iterator[str]:
        """A token is as likely as the least likely guess that starts in it, or else as one that goes on."""
        starts = list(
            zip(accumulate((len(g.text.encode()) for g in guesses), initial=0), guesses, strict=False)
        )
        end, current = 0, ""
        for token_id in token_ids:
            end += len(self._shared.vocabulary.tokens[token_id])
            begun = []
            while starts and starts[0][0] < end:
                begun.append(current := starts.pop(0)[1].kind)
            yield min(begun, key=self._shared.odds.of, default=f"{current}, further")

    def _guesses(self, least_odds: float) -> Iterator[Guess]:
        cursor = None if self._guide is None else self._guide.cursor
        json = self._json and replace(self._json)
        drafted, odds = "", 1.0
        # Punctuation joins what follows it into one token, so a guess does not stop at any.
        while (odds >= least_odds or not drafted[-1:].isalnum()) and len(drafted) < _MAX_DRAFT_CHARACTERS:
            for guess in self._candidates(drafted, json, cursor):
                if not guess.text:
                    continue
                if cursor is None or (after := cursor.after(guess.text.encode())).alive:
                    break
            else:
                return
            yield guess
            drafted, odds, cursor = (
                drafted + guess.text,
                odds * self._shared.odds.of(guess.kind),
                cursor and after,
            )
            if json:
                json.read(guess.text, learn=False)

    def _candidates(self, drafted: str, json: JsonText | None, cursor: Cursor | None) -> Iterator[Guess]:
        from_grammar, from_copies = self._shared.from_grammar, self._shared.from_copies
        is_in_value = json is not None and bool(json.word) and not json.wants_key
        if from_grammar and cursor:
            yield from json_guesses(json, cursor) if json else forced(cursor)
        if from_copies and json and is_in_value:
            yield from self._quotations(json)
        if from_copies and (is_in_value or not json or not from_grammar):
            yield from continuations(self._text + drafted)
        if from_grammar and json and is_in_value and not json.word.startswith('"'):
            yield from after_value(
                replace(json, last="value"), "after a literal" if json.word[-1] > "9" else "after a digit"
            )

    def _quotations(self, json: JsonText) -> Iterator[Guess]:
        if found := rest_of_value(self._prompt, json.word, self._quoted_up_to):
            rest, end = found
            is_string = json.word.startswith('"')
            yield Guess(
                rest,
                f"quoted {'text' if is_string else 'digits'}, length class {min(len(json.word) // 4, 3)}",
            )
            if not rest:
                self._quoted_up_to = end - len(json.word)
                if is_string:
                    yield Guess('"', "end of a quotation")
                else:
                    yield from after_value(replace(json, last="value"), "after quoted digits")
