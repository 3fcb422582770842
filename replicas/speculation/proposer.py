"""Proposes drafts: chains guesses at the next text, and tokenises them as the model's tokenizer would."""

import codecs
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate

from cachetools import LRUCache
from tokenizers import Tokenizer

from grammar_cache.guiding.cursor import Cursor
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.json_text import JsonText, WhitespaceHistory
from grammar_cache.tokens.minimal_tokenizer import MinimalTokenizer
from grammar_cache.tokens.vocabulary import Vocabulary
from replicas.settings import EngineSettings
from replicas.speculation.acceptance import AcceptanceRates, Guess
from replicas.speculation.grammar_guesses import after_value, forced, json_guesses
from replicas.speculation.prompt_lookup import WINDOW, PromptText, continuations, rest_of_value
from replicas.speculation.suffix_cache import SuffixCaches

MAX_DRAFT = 24
_MAX_DRAFT_CHARACTERS = 96
_CONTEXT_TOKENS = 3
_MAX_PARSER_THREADS = 64
"""With more parser threads (simultaneous parses) than this, guessing costs more than it gains."""
_KEPT_SPLITS = 4096
_KEPT_HISTORIES = 64


class SpeculationContext:
    """What all of one worker's jobs share: the vocabulary, the tokenizer and the proposers' statistics."""

    def __init__(self, settings: EngineSettings, vocabulary: Vocabulary, tokenizer: Tokenizer) -> None:
        self.jump_forward = "jump_forward" in settings.optimisations
        self.grammar_drafts = "grammar_drafts" in settings.optimisations
        self.prompt_lookup = "prompt_lookup" in settings.optimisations
        self.earlier_answers = SuffixCaches() if "earlier_answers" in settings.optimisations else None
        self.vocabulary = vocabulary
        self.max_model_len = settings.max_model_len
        self.acceptance = AcceptanceRates()
        self._whitespace: LRUCache[Hashable, WhitespaceHistory] = LRUCache(_KEPT_HISTORIES)
        self._marker_names = {ord(stand_in): name for name, stand_in in vocabulary.stand_ins.items()}
        self._tokenizer = tokenizer
        self.split = lru_cache(_KEPT_SPLITS)(self._split)

    def whitespace_under(self, salt: Hashable) -> WhitespaceHistory:
        return self._whitespace.setdefault(salt, LRUCache(maxsize=1024))

    def _split(self, preceding: str, text: str) -> list[int]:
        """The tokens of `text` as it follows `preceding`, or none if no token ends between the two."""
        tokens, wanted = self.vocabulary.tokens, text.encode()
        for before in (preceding, ""):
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

    def spelled(self, preceding: str, text: str) -> list[int]:
        """Like `split`, but falls back to the spelling with the fewest tokens."""
        return self.split(preceding, text) or MinimalTokenizer(self.vocabulary).spelled(text.encode())

    def text_of(self, token_ids: list[int]) -> str:
        return b"".join(map(self.vocabulary.tokens.__getitem__, token_ids)).decode(errors="ignore")


class Proposer:
    def __init__(
        self,
        context: SpeculationContext,
        prompt: PromptText,
        thought: list[int],
        guide: Guide | None,
        salt: Hashable = None,
    ) -> None:
        """Only answers with the same `salt` learn from each other."""
        self._context = context
        earlier = context.earlier_answers
        self._suffix_cache = earlier.under(guide.state.constraint, salt) if earlier and guide else None
        self._whitespace = context.whitespace_under(salt)
        self._guide = guide
        self._prompt = prompt
        self._before = (prompt.text[-2 * WINDOW :] + context.text_of(thought))[-2 * WINDOW :]
        self._expected: list[tuple[int, str]] = []
        """The whole last proposal, as (token, kind).

        Acceptance rates learn from all of it, even tokens not fed.
        """
        self.restart([])

    def restart(self, output: list[int]) -> None:
        """Resets the state to `output`, after a rewind or a resume."""
        self._json = self._guide.state.last.json if self._guide else None
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        self._last_tokens = output[-_CONTEXT_TOKENS:]
        tokens = self._context.vocabulary.tokens
        self._answer = self._decoder.decode(b"".join(tokens[token_id] for token_id in output[-WINDOW:]))
        """The last `WINDOW` characters of the answer."""
        self._quoted_up_to = 0
        self._expected = []
        self._forced: list[int] | None = None
        """The next tokens that the grammar forces. None until they are computed for this position."""

    def observe(self, token_id: int) -> None:
        if self._expected:
            expected, kind = self._expected.pop(0)
            self._context.acceptance.learn(kind, token_id == expected)
            self._expected = self._expected if token_id == expected else []
        self._forced = (self._forced[1:] or None) if self._forced and self._forced[0] == token_id else None
        piece = self._decoder.decode(self._context.vocabulary.tokens[token_id])
        self._last_tokens = [*self._last_tokens[1 - _CONTEXT_TOKENS :], token_id]
        self._answer = (self._answer + piece)[-WINDOW:]
        if self._json and not (self._json.word.startswith('"') and '"' not in piece):
            self._json.after(piece, self._whitespace)
        self._json = self._guide.state.last.json if self._guide else None

    def finish(self) -> None:
        if self._suffix_cache:
            self._suffix_cache.add(self._answer)

    def jump_forward_token(self) -> int | None:
        """The next token, if the grammar leaves the model no say in the text.

        A model that wanted another key would spell a forced `"name"` as `"n`, `a`, `me"`. It was never
        trained on such pieces, and its answer suffers. This is the tokenizer's own split.
        """
        if self._forced is None and self._guide is not None and self._context.jump_forward:
            # The last token could run on into text that is not forced.
            self._forced = self._split(self._guide.state.cursor.forced_text())[:-1]
        return self._forced[0] if self._forced else None

    def _split(self, text: str) -> list[int]:
        return self._context.split(self._context.text_of(self._last_tokens), text) if text else []

    def propose(self, limit: int, min_acceptance: float) -> list[int]:
        """Up to `limit` draft tokens, each with a chance of at least `min_acceptance` of being reached and
        accepted.
        """
        guesses = [] if self._decoder.getstate()[0] else list(self._guesses(min_acceptance))
        token_ids = self._split("".join(guess.text for guess in guesses))
        self._expected = list(zip(token_ids, self._kinds(token_ids, guesses), strict=True))
        chance = accumulate((self._context.acceptance.of(kind) for _, kind in self._expected), float.__mul__)
        return token_ids[: min(limit, MAX_DRAFT, sum(each >= min_acceptance for each in chance))]

    def _kinds(self, token_ids: list[int], guesses: list[Guess]) -> Iterator[str]:
        """Each token's kind: that of the weakest guess starting in the token, or else of the guess that it
        continues.
        """
        starts = list(
            zip(accumulate((len(g.text.encode()) for g in guesses), initial=0), guesses, strict=False)
        )
        end, current = 0, ""
        for token_id in token_ids:
            end += len(self._context.vocabulary.tokens[token_id])
            begun = []
            while starts and starts[0][0] < end:
                begun.append(current := starts.pop(0)[1].kind)
            yield min(begun, key=self._context.acceptance.of, default=f"{current}, further")

    def _guesses(self, min_acceptance: float) -> Iterator[Guess]:
        cursor = None if self._guide is None else self._guide.state.cursor
        json = self._json
        drafted, chance = "", 1.0
        # A draft never ends on punctuation, which the tokenizer may merge with the text after it.
        while (chance >= min_acceptance or not drafted[-1:].isalnum()) and len(
            drafted
        ) < _MAX_DRAFT_CHARACTERS:
            if cursor and len(cursor.position.threads) > _MAX_PARSER_THREADS:
                return
            for guess in self._candidates(drafted, json, cursor):
                if not guess.text:
                    continue
                if cursor is None or (after := cursor.after(guess.text.encode())).alive:
                    break
            else:
                return
            yield guess
            drafted, cursor = drafted + guess.text, cursor and after
            chance *= self._context.acceptance.of(guess.kind)
            # The text after the last bracket of a call's arguments is not JSON.
            json = after_guess if json and (after_guess := json.after(guess.text)).brackets else None

    def _candidates(self, drafted: str, json: JsonText | None, cursor: Cursor | None) -> Iterator[Guess]:
        """Guesses in order of preference.

        The suffix cache's goes before the first with a lower acceptance rate.
        """
        answer, rate = self._answer[-64:], self._context.acceptance.of
        suffix_guess = (
            next(self._suffix_cache.continuations(answer + drafted), None) if self._suffix_cache else None
        )
        for guess in self._grammar_and_prompt_guesses(drafted, json, cursor):
            if suffix_guess and rate(suffix_guess.kind) > rate(guess.kind):
                yield suffix_guess
                suffix_guess = None
            yield guess
        if suffix_guess:
            yield suffix_guess

    def _grammar_and_prompt_guesses(
        self, drafted: str, json: JsonText | None, cursor: Cursor | None
    ) -> Iterator[Guess]:
        grammar_drafts, prompt_lookup = self._context.grammar_drafts, self._context.prompt_lookup
        history = self._whitespace
        is_in_value = json is not None and bool(json.word) and not json.wants_key
        if grammar_drafts and cursor:
            yield from json_guesses(json, cursor, history) if json else forced(cursor)
        if prompt_lookup and json and is_in_value:
            yield from self._quotations(json)
        if prompt_lookup and cursor:
            yield Guess(cursor.likely_quote(), "rest of a quote")
        if prompt_lookup and (is_in_value or not json or not grammar_drafts):
            yield from continuations(self._before + self._answer + drafted, self._prompt)
        if grammar_drafts and json and is_in_value and not json.word.startswith('"'):
            yield from after_value(
                replace(json, last="value"),
                history,
                "after a literal" if json.word[-1] > "9" else "after a digit",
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
                    yield from after_value(
                        replace(json, last="value"), self._whitespace, "after quoted digits"
                    )
