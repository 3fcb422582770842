import pytest
import regress

from grammar_cache.constraint import Choice, Literal, Regex

OPTIONS = ["yes", "yesterday", "", "né", "日本", 'a"b\\', "x|y", "line\nbreak"]


def choice(texts):
    return Choice(tuple(map(Literal, texts)))


@pytest.mark.parametrize(
    ("pattern", "accepted", "rejected"),
    [
        ("a|bc", ["a", "bc"], ["abc", "xa", ""]),
        ("", [""], ["a"]),
        (r"^\d(\.\d+)?$", ["1", "1.25"], ["12", "1\n", "٣"]),
        (r"(?=.*\d)(?!0)\w{3}", ["ab1"], ["abc", "0ab"]),
        (r"(?i)é\p{Script=Greek}", ["Éλ"], ["eλ"]),
        ("^.{6000}$", ["a" * 6000], ["a" * 5999]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_regex_matches_the_whole_answer(misjudged, pattern, accepted, rejected):
    assert not misjudged(Regex(pattern), accepted, rejected)


@pytest.mark.parametrize(
    ("pattern", "named"),
    [
        ("(a", "missing ')'"),
        (r"(a)\1", "backreference"),
        ("a\0", "NUL"),
        ("(" * 101 + ")" * 101, "nest deeper"),
        ("a(?=b)c", "unsatisfiable"),
    ],
    ids=lambda value: value[:16],
)
def test_refusals_name_the_fault(refusal, pattern, named):
    assert named in refusal(Regex(pattern))


@pytest.mark.parametrize(
    "pattern",
    [r"[\w.]+@\w+\.(com|org)", r"(\d{1,3}\.){3}\d{1,3}", r"(?!.*e)[^x]{5,40}é", r"(😀|[ぁ-ゟ]+ ){2,}"],
)
def test_regress_matches_random_answers(answers, pattern):
    outside = regress.Regex(f"^(?:{pattern})$", "u")
    assert [text for text in answers(Regex(pattern)) if not outside.find(text)] == []


def test_choices_are_literal(misjudged):
    assert not misjudged(choice(OPTIONS), OPTIONS, ["ye", "yest", "x", "yesyes", "YES"])


def test_random_answers_are_choices(answers):
    written = set(answers(choice(OPTIONS), count=16))
    assert len(written) > 1
    assert written <= set(OPTIONS)
