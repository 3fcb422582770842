"""Runs jsonschema-rs with our custom keywords, under a limit of CPU time.

All validation comes through here: `validator.py` passes our normalised schema, and `last_check.py` the
caller's original.

jsonschema-rs treats any exception in a custom keyword as "invalid". So a keyword that fails or runs out of
time stores its error in the `_Run`. Every later keyword then fails, and the error is raised after the call.

Some verdicts are disputed: validators differ on whether draft 4's integers include 1.0, and a pattern may run
out of backtracking steps. Such a value is validated under both assumptions. If the results differ, it is
neither valid nor invalid, and is never generated.
"""

import json
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from decimal import Decimal
from functools import cache, lru_cache, partial
from time import thread_time
from typing import Any, NoReturn

import idna
import jsonschema_rs

from grammar_cache.errors import ConstraintError
from grammar_cache.regular.determinize import determinize, matches_of
from grammar_cache.regular.dfa import Dfa
from grammar_cache.regular.reader import read_pattern
from grammar_cache.regular.rust import in_rust_syntax
from grammar_cache.schema.formats import FORMATS

MAX_BACKTRACKING_STEPS = 100_000
MAX_SECONDS = 0.25
"""The limit of CPU time for one verdict."""
LONG_LIST = 100

NO_POINT = "x-gramserve-noPoint"
TRY_KEYS = "x-gramserve-tryKeys"
_TIME_CHECK = "x-gramserve-pace"

_URI = "json-schema:///document/root.json"
_BRANCHING = frozenset(
    {"allOf", "anyOf", "oneOf", "if", "dependencies", "dependentSchemas", "patternProperties"}
    | {"unevaluatedItems", "unevaluatedProperties"}
)
_LISTS = ("allOf", "enum", "dependentRequired")
_SAFE_STEPS_TIMES_LENGTH = 10_000_000
_State = tuple[str, int, dict[str, Dfa | None]]


class Evaluator:
    def __init__(self, schema: Any, draft: int, patterns: Iterable[str]) -> None:
        """Raises `ValueError` if jsonschema-rs cannot read the schema."""
        self.__setstate__((json.dumps(schema), draft, {source: matches_of(source) for source in patterns}))

    def verdict(self, value: Any) -> bool | None:
        """Whether `value` is valid, or None if validators differ."""
        run = _Run(self._automata)
        first = run.validate(self._compiled, value)
        run.is_second_pass = True
        return None if run.has_dispute and run.validate(self._compiled, value) != first else first

    def __getstate__(self) -> _State:
        return self._state

    def __setstate__(self, state: _State) -> None:
        schema, draft, self._automata = self._state = state
        # The `$ref` skips metaschema validation, which would refuse even a malformed `title`.
        self._compiled = jsonschema_rs.Draft202012Validator(
            {"$ref": _URI},
            registry=jsonschema_rs.Registry([(_URI, json.loads(schema))], draft, retriever=_never_fetch),
            offline=True,
            pattern_options=_engine(MAX_BACKTRACKING_STEPS),
            keywords=_CUSTOM_KEYWORDS,
        )


def with_time_check(schema: dict[str, Any]) -> dict[str, Any]:
    """Adds a time check to a subschema whose keywords can multiply the work of validation.

    The check goes in `allOf`, which jsonschema-rs runs before other branching keywords. The caller's own
    `allOf` keeps its indices unless it is long.
    """
    long = {
        key for key in _LISTS if isinstance(schema.get(key), list | dict) and len(schema[key]) > LONG_LIST
    }
    if _BRANCHING.isdisjoint(schema) and not long:
        return schema
    parts, clock = schema.get("allOf", []), {_TIME_CHECK: True}
    parts = [clock, *parts] if "allOf" in long else [*parts, clock]
    # Move long lists after the time check. They hold no subschema, so no reference can break.
    later = {key: schema[key] for key in long & {"enum", "dependentRequired"}}
    kept = {key: value for key, value in schema.items() if key not in later}
    return kept | {"allOf": [*parts, later] if later else parts}


def with_rust_keys(pattern_properties: dict[str, Any]) -> dict[str, Any]:
    # The empty groups keep the keys distinct when two patterns have the same Rust spelling.
    return {
        in_rust_syntax(read_pattern(source)) + "(?:)" * number: held
        for number, (source, held) in enumerate(pattern_properties.items())
    }


def may_backtrack(source: str) -> bool:
    """Without lookarounds and backreferences, Rust matches a pattern in linear time."""
    spelled = in_rust_syntax(read_pattern(source))
    return spelled.count("(?") > spelled.count("(?:")


@lru_cache(maxsize=256)
def backtracker(source: str, steps: int) -> jsonschema_rs.Draft202012Validator:
    schema = {"pattern": in_rust_syntax(read_pattern(source))}
    return jsonschema_rs.Draft202012Validator(schema, pattern_options=_engine(steps))


def _engine(steps: int) -> jsonschema_rs.FancyRegexOptions:
    return jsonschema_rs.FancyRegexOptions(backtrack_limit=steps, syntax="engine")


def _never_fetch(uri: str) -> NoReturn:
    raise LookupError(uri)


class _Run:
    """The state of one verdict. Threads share an evaluator, but never a run."""

    def __init__(self, automata: dict[str, Dfa | None]) -> None:
        self.automata = automata
        self.has_dispute = self.is_second_pass = False
        self.error: BaseException | None = None
        self._spent, self._read_at = 0.0, thread_time()

    def validate(self, compiled: jsonschema_rs.Draft202012Validator, value: Any) -> bool:
        _RUN.set(self)
        # This call also proves that the stack has room for a keyword, which could not record an overflow.
        self.check_time()
        is_valid = compiled.is_valid(value)
        if self.error:
            raise self.error
        return is_valid

    def check_time(self) -> None:
        now = thread_time()
        # Cap each interval, so that one pause of the garbage collector cannot use up the limit.
        self._spent += min(now - self._read_at, MAX_SECONDS / 2)
        self._read_at = now
        if self._spent >= MAX_SECONDS:
            raise _too_slow()

    def assume(self, first: bool, second: bool) -> bool:
        """Picks between two assumptions by the current pass, and records whether they differ."""
        self.has_dispute |= first != second
        return second if self.is_second_pass else first


_RUN: ContextVar[_Run] = ContextVar("run")


class _Keyword:
    """Adapts a predicate to the interface of jsonschema-rs for custom keywords."""

    def __init__(self, holds: Callable[[_Run, Any, Any], bool], _schema: Any, argument: Any, _path: Any):
        self._holds, self._argument = holds, argument

    def validate(self, value: Any) -> None:
        run = _RUN.get()
        try:
            if run.error is None:
                run.check_time()
                if self._holds(run, self._argument, value):
                    return
        except BaseException as error:
            run.error = error
        raise ValueError


def _is_multiple(_run: _Run, step: int | float, value: Any) -> bool:
    """Divides the decimals that were written, not the doubles nearest to them."""
    if type(value) not in (int, float, Decimal):
        return True
    (above, below), (step_above, step_below) = _ratio(value), _ratio(step)
    return not above * step_below % (below * step_above)


def _ratio(number: int | float | Decimal) -> tuple[int, int]:
    return (Decimal(repr(number)) if isinstance(number, float) else number).as_integer_ratio()


def _has_no_point(run: _Run, _argument: Any, value: Any) -> bool:
    return run.assume(True, not (isinstance(value, float) and value.is_integer()))


def _has_format(_run: _Run, name: str, value: Any) -> bool:
    """Every draft gets the formats of 2020-12."""
    if not isinstance(value, str) or name not in FORMATS:
        return True
    if FORMATS[name].widened and _generated(name).accepts(value):
        return True
    return _format(name).is_valid(value) and (name != "idn-hostname" or _is_idna(value))


def _is_idna(hostname: str) -> bool:
    """A stricter test: jsonschema-rs first maps capitals and lookalikes, which most validators do not."""
    try:
        idna.encode(hostname)
    except UnicodeError:
        return False
    return True


@cache
def _format(name: str) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator({"format": name}, validate_formats=True)


@cache
def _generated(name: str) -> Dfa:
    return determinize(read_pattern(FORMATS[name].generated))


def _has_pattern(run: _Run, source: str, value: Any) -> bool:
    """Matches in linear time if the pattern has a DFA, and otherwise by limited backtracking."""
    if not isinstance(value, str):
        return True
    if automaton := run.automata.get(source):
        return automaton.accepts(value)
    is_found = _search(source, value)
    return run.assume(is_found is True, is_found is not False)


def _try_keys(run: _Run, sources: list[str], value: Any) -> bool:
    """Times `patternProperties` key by key in advance, since jsonschema-rs cannot be stopped inside it."""
    for key in value if isinstance(value, dict) else ():
        for source in sources:
            _search(source, key)
            run.check_time()
    return True


def _search(source: str, text: str) -> bool | None:
    """Whether the pattern is found in `text`. None if the backtracking steps ran out.

    One step may read the whole text, so for a long text the step limit starts low and rises while time
    allows.
    """
    steps = MAX_BACKTRACKING_STEPS
    while steps > 10 and steps * len(text) > _SAFE_STEPS_TIMES_LENGTH:
        steps //= 10
    while True:
        matcher, started = backtracker(source, steps), thread_time()
        error = next(matcher.iter_errors(text), None)
        if error is None or isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Pattern):
            return error is None
        if steps == MAX_BACKTRACKING_STEPS:
            return None
        if 10 * (thread_time() - started) > MAX_SECONDS:
            raise _too_slow()
        steps *= 10


def _too_slow() -> ConstraintError:
    return ConstraintError(
        f"Validating one value takes more than the limit of {MAX_SECONDS:g} s of CPU. Use fewer branches, "
        "fewer nested 'unevaluatedProperties' or 'unevaluatedItems', or patterns that backtrack less.",
        "constraint_too_complex",
    )


# Keywords that jsonschema-rs lacks or reads differently. Checks and the last check both use these.
_CUSTOM_KEYWORDS: dict[str, Any] = {
    "pattern": partial(_Keyword, _has_pattern),
    "multipleOf": partial(_Keyword, _is_multiple),
    "format": partial(_Keyword, _has_format),
    NO_POINT: partial(_Keyword, _has_no_point),
    TRY_KEYS: partial(_Keyword, _try_keys),
    # The last two are annotations, which jsonschema-rs would assert in drafts 6 and 7.
    **dict.fromkeys((_TIME_CHECK, "contentEncoding", "contentMediaType"), partial(_Keyword, lambda *_: True)),
}
