"""The three compilers behind one interface. These functions run in the pool's children."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import llguidance
import llguidance.hf
import llguidance.torch
import numpy as np
import torch
import xgrammar
from transformers import AutoTokenizer

from benchmarks.suite import Group
from grammar_cache.compile.compiler import compile_constraint, judge
from grammar_cache.compile.masks import tokenizer_info
from grammar_cache.constraint import Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.guiding.guide import Guide
from grammar_cache.guiding.loaded import LoadedConstraint
from grammar_cache.guiding.outcome import Accept, End
from grammar_cache.guiding.prediction import ranking_by
from grammar_cache.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class Verdicts:
    accepted: list[bool]
    uses_checks: bool = False


@dataclass(frozen=True)
class Timing:
    compile: float
    masks: list[float]


@dataclass(frozen=True)
class _Matcher:
    fill: Callable[[torch.Tensor], Any]
    accept: Callable[[int], Any]


class Gramserve:
    def __init__(self, model: str, vocabulary: Vocabulary, **options: Any) -> None:
        self._options = options
        self._vocabulary = vocabulary

    def verdicts(self, schema: str, texts: list[str]) -> Verdicts:
        compiled = compile_constraint(Schema(schema, **self._options), self._vocabulary)
        uses_checks = any(note.how == "checked" for note in compiled.verdict.notes)
        return Verdicts(judge(compiled, texts, self._vocabulary), uses_checks)

    def compile(self, schema: str) -> Callable[[], _Matcher]:
        compiled = compile_constraint(Schema(schema), self._vocabulary)

        def matcher() -> _Matcher:
            guide = Guide(LoadedConstraint.unpack(compiled, self._vocabulary))
            indifferent = ranking_by(np.zeros(len(self._vocabulary.tokens)))
            return _Matcher(
                lambda bitmask: guide.fill_mask(bitmask, 0),
                lambda token_id: guide.advance(token_id, indifferent) in (Accept(token_id), End(token_id)),
            )

        return matcher


class Xgrammar:
    """xgrammar's own converter: lazy and with open objects for verdicts, and at its defaults for timing."""

    def __init__(self, model: str, vocabulary: Vocabulary) -> None:
        info = tokenizer_info(vocabulary)
        self._lazy = xgrammar.GrammarCompiler(info, cache_enabled=False, enable_dynamic_compilation=True)
        self._eager = xgrammar.GrammarCompiler(info, max_threads=1, cache_limit_bytes=64 << 20)

    def verdicts(self, schema: str, texts: list[str]) -> Verdicts:
        grammar = self._compiled(self._lazy, schema, strict=False)
        matchers = [xgrammar.GrammarMatcher(grammar) for _ in texts]
        return Verdicts(
            [m.accept_string(text) and m.is_completed() for m, text in zip(matchers, texts, strict=True)]
        )

    def compile(self, schema: str) -> Callable[[], _Matcher]:
        matcher = xgrammar.GrammarMatcher(self._compiled(self._eager, schema, strict=True))
        return lambda: _Matcher(matcher.fill_next_token_bitmask, matcher.accept_token)

    def _compiled(
        self, compiler: xgrammar.GrammarCompiler, schema: str, strict: bool
    ) -> xgrammar.CompiledGrammar:
        try:
            return compiler.compile_json_schema(schema, strict_mode=strict)
        except (RuntimeError, ValueError) as error:
            raise ConstraintError(str(error)) from None


class Llguidance:
    def __init__(self, model: str, vocabulary: Vocabulary) -> None:
        tokenizer: Any = AutoTokenizer.from_pretrained(model)
        self._tokenizer = llguidance.hf.from_tokenizer(tokenizer)

    def verdicts(self, schema: str, texts: list[str]) -> Verdicts:
        start = self._matcher(schema)
        tokens = [(start.deep_copy(), self._tokenizer.tokenize_str(text)) for text in texts]
        return Verdicts([m.consume_tokens(token_ids) and m.is_accepting() for m, token_ids in tokens])

    def compile(self, schema: str) -> Callable[[], _Matcher]:
        matcher = self._matcher(schema)
        return lambda: _Matcher(
            lambda bitmask: llguidance.torch.fill_next_token_bitmask(matcher, bitmask), matcher.consume_token
        )

    def _matcher(self, schema: str) -> llguidance.LLMatcher:
        grammar = json.dumps({"grammars": [{"json_schema": json.loads(schema)}]})
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ConstraintError(matcher.get_error())
        return matcher


CONTENDERS: dict[str, Callable[..., Any]] = {
    "gramserve": partial(Gramserve, disable_additional_properties=False, key_order="any"),
    "gramserve-defaults": Gramserve,
    "xgrammar": Xgrammar,
    "llguidance": Llguidance,
}


@cache
def _contender(name: str, model: str, vocabulary: Vocabulary) -> Any:
    return CONTENDERS[name](model, vocabulary)


def verdicts(name: str, model: str, group: Group, vocabulary: Vocabulary) -> Verdicts:
    texts = [text for text, _ in group.instances]
    result: Verdicts = _contender(name, model, vocabulary).verdicts(json.dumps(group.schema), texts)
    return result


def timing(name: str, model: str, schema: Any, token_ids: list[int], vocabulary: Vocabulary) -> Timing:
    """Times the compile, then each token's mask and acceptance for as long as the tokens are accepted."""
    contender = _contender(name, model, vocabulary)
    started = time.perf_counter()
    new_matcher = contender.compile(json.dumps(schema))
    result = Timing(time.perf_counter() - started, [])
    matcher, bitmask = new_matcher(), xgrammar.allocate_token_bitmask(1, len(vocabulary.tokens))
    for token_id in token_ids:
        started = time.perf_counter()
        matcher.fill(bitmask)
        if not matcher.accept(token_id):
            break
        result.masks.append(time.perf_counter() - started)
    return result
