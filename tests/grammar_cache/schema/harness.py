"""Lowers a schema for a vocabulary of bytes, and asks its grammar about texts."""

import json
from dataclasses import replace

import pytest

from grammar_cache.compile.lowering import lower
from grammar_cache.constraint import Schema
from grammar_cache.errors import ConstraintError
from grammar_cache.grammar.nodes import Checked
from grammar_cache.grammar.parser import Parser
from grammar_cache.tokens.vocabulary import Vocabulary

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_6 = "http://json-schema.org/draft-06/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
DRAFT_2020 = "https://json-schema.org/draft/2020-12/schema"


def vocabulary_of(byte_values):
    tokens = (*(bytes([byte]) for byte in byte_values), b'{"', b'":', b'",', b'"}', b"true", b"null", b"")
    return Vocabulary(tokens, {len(tokens) - 1: "<end>"}, (len(tokens) - 1,), adds_prefix_space=False)


BYTES = vocabulary_of(range(256))


def as_text(value):
    return json.dumps(value, ensure_ascii=False)


class Lowered:
    def __init__(self, schema, *, closed=False, compact=False, vocabulary=BYTES):
        text = schema if isinstance(schema, str) else json.dumps(schema)
        lowered = lower(Schema(text, compact, closed), vocabulary)
        self.grammar, self.notes, self.last_check = lowered.grammar, lowered.notes, lowered.whole_answer
        self.fates = {(note.pointer, note.how) for note in self.notes}
        self.reads = Parser(self.grammar).accepts

    def accepts(self, value):
        return self.reads(as_text(value))

    def bad_witnesses(self):
        """Those that are no sentence of their own node. A key's witness may start with its comma."""
        return [
            node.witness
            for node_id, node in self.grammar.nodes.items()
            if isinstance(node, Checked)
            and node.witness is not None
            and not Parser(replace(self.grammar, root=node_id)).accepts(node.witness)
        ]


def refusal(schema, **options):
    with pytest.raises(ConstraintError) as caught:
        Lowered(schema, **options)
    return caught.value
