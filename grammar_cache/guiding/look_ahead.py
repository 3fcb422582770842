"""Retries a value that the model has begun and cannot finish.

A mask sees one token ahead. Under `format: date`, a model that copies "5 November" may write the `5`, and
only then find ` November` barred. When the mask overrules the model like that, other likely starts of the
value are tried, and the whole value with the best log-probability is kept. A value that is never overruled
costs no extra decode step.
"""

import heapq
import math
from dataclasses import dataclass, field
from os.path import commonprefix

from grammar_cache.guiding.json_text import JsonText
from grammar_cache.guiding.judge import Judge, Refusal
from grammar_cache.guiding.policies import Backtrack, Decision, Rewrite, Take
from grammar_cache.guiding.prediction import Likelihood
from grammar_cache.guiding.state import AnswerState, Prefix

OVERRULED = math.log(0.01)
"""The model is overruled where no allowed token's log-probability is within this of the top token's."""
MAX_TRIALS = 4
MAX_TOKENS = 32
"""The limit for one trial. A value is not streamed until it is complete or this long."""
OPENING_TOKENS = 3
"""How far into a value other starts may branch off. Free text is compared by only one token more."""

_MASKED_STARTS = 4
_FREE_TEXT = 40
"""With this many next characters allowed, the value is free text, which has no dead ends."""

_Path = tuple[int, ...]


@dataclass
class _Search:
    """The search for one value. A path is its tokens from `start` on, and a score their log-probability."""

    start: int
    json: JsonText | None
    """The JSON state at `start`. None if the value is the whole of a regex or choice answer."""
    scores: list[float] = field(default_factory=lambda: [0.0])
    """The score of each prefix of the current path, by length."""
    starts: list[tuple[float, _Path]] = field(default_factory=list)
    """A heap of the paths that are yet to be tried, by their negated scores."""
    seen: set[_Path] = field(default_factory=set)
    is_overruled: bool = False
    trials: int = 0
    best: _Path = ()
    best_score: float = -math.inf


class LookAhead:
    def __init__(self, state: AnswerState, judge: Judge) -> None:
        self._state = state
        self._judge = judge
        self._tokens = state.constraint.vocabulary.tokens
        self._search: _Search | None = None
        self._decided = 0
        """The answer's length at the end of the last value that a search chose."""

    @property
    def is_watching(self) -> bool:
        return self._search is not None

    @property
    def is_searching(self) -> bool:
        return bool(self._search and self._search.is_overruled)

    @property
    def needs_likelihood(self) -> bool:
        """Whether the next token starts a value or continues a watched one."""
        if self._search:
            return True
        state, json = self._state, self._state.last.json
        is_start = json.awaits_value if json else state.constraint.is_one_value and not len(state)
        return is_start and len(state) >= self._decided

    def forget(self, decided: int = 0) -> None:
        """Drops the current search, and watches no value that starts before `decided` tokens."""
        self._search, self._decided = None, decided

    def review(self, decision: Decision, likelihood: Likelihood) -> Decision:
        """Must be called only while `needs_likelihood` holds."""
        self._search = search = self._search or _Search(len(self._state), self._state.last.json)
        if isinstance(decision, Backtrack) and len(self._state) > search.start:
            return decision
        if not isinstance(decision, Take) or decision.intervention or not self._is_scalar(decision.prefix):
            return self._next_trial(search, decision, None)

        prefix = decision.prefix
        path = (*self._path(search), prefix.token_id)
        is_whole = self._ends_value(search, prefix.json) or not self._tokens[prefix.token_id]
        is_whole = is_whole or (
            search.json is None and prefix.cursor.complete and not prefix.cursor.next_bytes()
        )
        score = self._score(search, path, is_whole, likelihood)
        if score <= search.best_score:
            return self._next_trial(search, decision, None)
        if not is_whole and len(path) < MAX_TOKENS and not self._may_stop_free_text(search, prefix):
            return decision
        search.best, search.best_score = path, score
        return self._next_trial(search, decision, path)

    def _score(self, search: _Search, path: _Path, is_whole: bool, likelihood: Likelihood) -> float:
        """Adds the newest token to the score, and notes whether the mask overruled the model."""
        logprobs = {other: likelihood.logprob(other) for other in likelihood.top_logits}
        top_token, token_id = max(logprobs, key=logprobs.__getitem__), path[-1]
        if self._is_equivalent(search, top_token, token_id, is_whole):
            token_id = top_token
        floor = logprobs[top_token] + OVERRULED
        if likelihood.logprob(token_id) < floor:  # the sampler may also have drawn it by chance
            logprobs |= {
                other: likelihood.logprob(other) for other in likelihood.likeliest_allowed(_MASKED_STARTS)
            }
            search.is_overruled |= not any(self._is_in_grammar(t) for t in logprobs if logprobs[t] >= floor)
        del search.scores[len(path) :]
        self._note_starts(search, path, logprobs)
        search.scores.append(search.scores[-1] + likelihood.logprob(token_id))
        return search.scores[-1]

    def _note_starts(self, search: _Search, path: _Path, logprobs: dict[int, float]) -> None:
        """Queues each alternative to the path's newest token as another way to start the value."""
        search.seen.add(path)
        if self._content_tokens(search) < OPENING_TOKENS:
            for token_id, logprob in logprobs.items():
                heapq.heappush(search.starts, (-search.scores[-1] - logprob, (*path[:-1], token_id)))

    def _is_equivalent(self, search: _Search, top_token: int, taken: int, is_whole: bool) -> bool:
        """Whether two tokens differ only in whitespace, or in what follows the value, as `",` and `"}`."""
        json, wanted = self._state.last.json, self._tokens[top_token]
        if top_token == taken or not json or not wanted:
            return top_token == taken
        if not json.word:
            return wanted.strip() in (b"", self._tokens[taken].strip())
        ends_at_once = self._ends_value(search, json.after(wanted[:1].decode(errors="replace")))
        return is_whole and ends_at_once and (json.word[0] != '"' or self._tokens[taken][:1] == b'"')

    def _is_in_grammar(self, token_id: int) -> bool:
        return self._judge.verdict(token_id) not in (Refusal.GRAMMAR, Refusal.CHECK)

    def _is_scalar(self, prefix: Prefix) -> bool:
        json = self._state.last.json
        return (
            not json
            or bool(json.word)
            or self._tokens[prefix.token_id].lstrip()[:1] not in (b"[", b"{", b"]")
        )

    def _ends_value(self, search: _Search, json: JsonText | None) -> bool:
        if search.json is None:
            return False
        return json is None or json.last == "value" or json.separators != search.json.separators

    def _content_tokens(self, search: _Search) -> int:
        """How many of the value's tokens so far are more than whitespace and an opening quote."""
        return sum(
            not (each.json and each.json.awaits_value) for each in self._state.prefixes[search.start + 1 :]
        )

    def _may_stop_free_text(self, search: _Search, prefix: Prefix) -> bool:
        """Whether a trial of free text can stop.

        Such text is released at once, or compared by its start if it was overruled, since a long text never
        has the best score.
        """
        cursor = prefix.cursor
        if prefix.json and prefix.json.awaits_value:
            return False
        is_free = cursor.parser.next_characters(cursor.position).size >= _FREE_TEXT
        return is_free and (not search.is_overruled or self._content_tokens(search) >= OPENING_TOKENS)

    def _next_trial(self, search: _Search, decision: Decision, finished: _Path | None) -> Decision:
        """Ends the current trial, which `decision` would continue, and starts the next or keeps the best."""
        while search.is_overruled and search.best and search.starts and search.trials < MAX_TRIALS:
            negated_score, path = heapq.heappop(search.starts)
            if -negated_score <= search.best_score:
                break
            if path not in search.seen and self._is_worth_trying(search, path):
                search.seen.add(path)
                search.trials += 1
                return self._rewrite(search, path)
        self._search = None
        self._decided = search.start + len(search.best)
        return decision if search.best in ((), finished) else self._rewrite(search, search.best)

    def _is_worth_trying(self, search: _Search, path: _Path) -> bool:
        text = b"".join(self._tokens[token_id] for token_id in path)
        adds_text = bool(self._tokens[path[-1]].strip())
        return adds_text and self._state.prefixes[search.start].cursor.after(text).alive

    def _rewrite(self, search: _Search, path: _Path) -> Rewrite:
        kept = len(commonprefix([self._path(search), path[:-1]]))  # noqa: RUF071 (these are not file paths)
        return Rewrite(search.start + kept, path[kept:])

    def _path(self, search: _Search) -> _Path:
        return tuple(prefix.token_id for prefix in self._state.prefixes[search.start + 1 :])
