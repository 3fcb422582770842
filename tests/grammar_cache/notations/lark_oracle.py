"""Asks the `lark` package, and makes small random grammars whose terminals run together in every way."""

import itertools
import random
import re

import lark

ALPHABET = "ab- "

_ATOMS = ["a", "b", "a", "b", "-", " ", "[ab]", "[a-]", ".", r"\w", "[^a]"]
_ASSERTIONS = [r"\b", r"\B", "$", "^", "(?<=a)", "(?<!b)", "(?<!a-)"]
_COUNTS = ["*", "+", "?", "*?", "+?", "??", "{1,2}"]
_IGNORED = ['" "', "/ +/", "/-[ab]*/", "/-.*?-/", "/ (?!b)/", '"a "', "/ *-/"]


def parses(outside: lark.Lark, text: str) -> bool:
    try:
        outside.parse(text)
    except lark.UnexpectedInput:
        return False
    except RuntimeError as error:  # Lark trips when it has found several parses
        assert "multiple start symbol items" in str(error)
    return True


def all_texts(alphabet: str, longest: int) -> list[str]:
    return ["".join(each) for size in range(longest + 1) for each in itertools.product(alphabet, repeat=size)]


def random_grammar(rng: random.Random) -> str:
    terminals = [f"T{number}: {_terminal(rng)}" for number in range(3)]
    rules = [f"{name}: {_rule(rng, 2)}" for name in ("start", "other")]
    ignored = [f"%ignore {each}" for each in rng.sample(_IGNORED, rng.choice([0, 0, 1, 1, 2]))]
    return "\n".join(rules + terminals + ignored)


def _rule(rng: random.Random, depth: int) -> str:
    if not depth:
        return rng.choice(["T0", "T1", "T2", "T0", "T1", "T2", "other", '"a"', '"b"', '"ab"', '"-"'])
    left, right = _rule(rng, depth - 1), _rule(rng, rng.randrange(depth))
    forms = ["{} {}", "{} {}", "({} | {})", "({})+ {}", "{} ({})*", "({})? {}", "{} ({})?", "({} | {})~1..2"]
    return rng.choice(forms).format(left, right)


def _terminal(rng: random.Random) -> str:
    while True:
        regex = _regex(rng, 2)
        if re._parser.parse(regex).getwidth()[0]:  # Lark refuses a terminal that may be empty
            return (
                f"/{regex}/" if rng.random() < 0.8 else f'/{regex}/ | "{rng.choice(["ab", "ab-a", "a b"])}"'
            )


def _regex(rng: random.Random, depth: int) -> str:
    if not depth:
        return rng.choice(_ASSERTIONS if rng.random() < 0.1 else _ATOMS)
    left, right = _regex(rng, depth - 1), _regex(rng, rng.randrange(depth))
    count = rng.choice(_COUNTS)
    forms = [
        f"{left}{right}",
        f"(?:{left}|{right})",
        f"(?:{left}){count}{right}",
        f"{left}(?:{right}){count}",
        f"{left}(?:{right}){count}",
        rng.choice([f"{left}(?={right})", f"{left}(?!{right})", f"(?!{left}){right}"]),
    ]
    return rng.choice(forms)
