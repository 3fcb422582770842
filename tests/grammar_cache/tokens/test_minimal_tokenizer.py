import random
from functools import cache

from grammar_cache.tokens.minimal_tokenizer import MinimalTokenizer
from grammar_cache.tokens.vocabulary import Vocabulary

TOKENS = (b"a", b"b", b"ab", b"ba", b"abb", b"bbaa", b"aaaa", b"")


@cache
def fewest(text):
    return min((1 + fewest(text[len(token) :]) for token in TOKENS[:-1] if text.startswith(token)), default=0)


def test_one_speller_finds_the_fewest_tokens_for_text_after_text():
    speller, rng, text = (
        MinimalTokenizer(Vocabulary(TOKENS, {7: "<end>"}, (7,), False)),
        random.Random(0),
        b"",
    )
    for _ in range(500):
        text = bytes(rng.choices(b"ab", k=rng.randint(1, 6))) + text[rng.randint(0, 8) :]
        assert speller.count(text) == fewest(text)
        first = TOKENS[speller.first_token(text)]
        assert text.startswith(first)
        assert fewest(text[len(first) :]) == fewest(text) - 1
