import json
from datetime import timedelta
from random import Random

import jsonschema_rs
import pytest
from pydantic import NaiveDatetime, TypeAdapter

from benchmarks.judge import is_valid
from grammar_cache.regular.determinize import determinize
from grammar_cache.regular.reader import read_pattern
from grammar_cache.schema.formats import FORMATS
from tests.grammar_cache.schema.harness import DRAFT_4, Lowered

EXAMPLES = {
    "date": (["2024-02-29", "2000-02-29"], ["2023-02-29", "1900-02-29", "2023-04-31", "2023-4-01"]),
    "time": (["23:59:59.5+01:00"], ["24:00:00Z", "12:00:00"]),
    "date-time": (["2021-07-04T08:00:00Z"], ["2021-02-31T08:00:00Z", "2021-07-04"]),
    "duration": (
        ["P1Y2M3DT4H", "P2W"],
        ["P", "PT", "P1S", "-P", "P1DT", "PT1.S", "PT1.5H", "PT5S1H", "P1Y2W"],
    ),
    "email": (["first.last+tag@mail.example"], ["first..last@mail.example", "nobody"]),
    "idn-email": (["a@b.example", "jürgen@müller.de"], ["a", "a@b--.example"]),
    "hostname": (["a-b.example"], ["-a.example", "a_b", "a" * 64]),
    "idn-hostname": (["a.example", "müller.de"], ["a..b", "¡.example"]),
    "ipv4": (["192.0.2.255"], ["192.0.2.256", "192.0.02.1"]),
    "ipv6": (["::", "2001:db8::1", "::ffff:192.0.2.1"], ["1::2::3", "12345::"]),
    "uri": (["https://a.example/b?c=%20#d", "urn:x:y"], ["/b", "https://a b"]),
    "uri-reference": (["../b", ""], ["\\b"]),
    "iri": (["https://a.example/é"], ["é"]),
    "iri-reference": (["é"], ["a b"]),
    "uri-template": (["/a/{b}{?c,d}"], ["/a/{b"]),
    "uuid": (["0" * 8 + "-0000" * 3 + "-" + "F" * 12], ["0" * 32]),
    "json-pointer": (["", "/a~1b"], ["a", "/~2"]),
    "relative-json-pointer": (["0#", "2/a", "12"], ["01", "/a"]),
    "regex": (["^(a|b)+[0-9]{2}$"], ["(a", "*"]),
}


def random_text(dfa, random):
    """Favours the ends of each range of characters, where validators are likeliest to differ."""
    text, state, patience = "", 0, random.choice([2, 10, 40])
    while state not in dfa.accepting or (dfa.edges[state] and random.randrange(patience)):
        members, state = random.choice(dfa.edges[state])
        first, last = random.choice(list(members.ranges()))
        text += chr(random.choice([first, last, random.randint(first, last)]))
    return text


def verdicts(text, name):
    schema = {"format": name}
    by_rust = jsonschema_rs.Draft202012Validator(schema, validate_formats=True).is_valid(text)
    return by_rust, is_valid(json.dumps(text), schema)


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_asserted_even_in_the_oldest_draft(name):
    valid, invalid = EXAMPLES[name]
    lowered = Lowered({"$schema": DRAFT_4, "format": name})
    assert list(filter(lowered.accepts, valid + invalid)) == valid


@pytest.mark.filterwarnings("ignore::FutureWarning")  # Python's `re`, of odd classes
@pytest.mark.parametrize("name", FORMATS)
def test_two_validators_accept_what_we_generate_and_reject_what_we_offer_as_unlike_it(name, texts=60):
    random, known = Random(name), FORMATS[name]
    generated, superset = (
        determinize(read_pattern(known.generated)),
        determinize(read_pattern(known.superset)),
    )
    lowered = known.is_checked and Lowered({"format": name})
    for _ in range(texts):
        text = random_text(generated, random)
        if len(text) <= (known.max_length or len(text)) and (not lowered or lowered.accepts(text)):
            by_rust, by_python = verdicts(text, name)
            assert by_python and (by_rust or known.widened), text
        at = random.randint(0, len(text))
        damaged = text[:at] + random.choice(["", *" \n-+.:/@0٣T{"]) + text[at + random.randint(0, 1) :]
        if not superset.accepts(damaged):
            assert verdicts(damaged, name) == (False, False), damaged


@pytest.mark.parametrize("sign", [1, -1])
def test_a_duration_may_be_any_that_pydantic_writes(sign):
    adapter = TypeAdapter(timedelta)
    lowered = Lowered(adapter.json_schema())
    assert lowered.fates == {("/format", "narrowed"), ("/format", "interpreted")}
    for seconds in (0, 0.000001, 1.5, 3605, 86_400.25, 400 * 86_400, 999_999_999 * 86_400):
        text = adapter.dump_json(timedelta(seconds=sign * seconds)).decode()
        assert lowered.reads(text) and lowered.last_check.passes(text), text
    assert not lowered.last_check.passes('"PT5S1H"')


def test_what_must_be_no_duration_is_none_of_pydantics_either():
    lowered = Lowered({"not": {"format": "duration"}})
    assert list(filter(lowered.accepts, ["PT1.5S", "-P1D", "soon"])) == ["soon"]


def test_the_note_says_that_even_a_naive_datetime_gets_a_zone():
    lowered = Lowered(TypeAdapter(NaiveDatetime).json_schema())
    assert lowered.accepts("2031-10-12T17:45:00Z") and not lowered.accepts("2031-10-12T17:45:00")
    [note] = lowered.notes
    assert "without a zone" in note.detail and "NaiveDatetime" in note.detail
