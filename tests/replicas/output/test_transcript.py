import random

import pytest

from replicas.output.transcript import Transcript


def stream(tokens, stop=(), drop_leading_space=False):
    """The contents released after each token, and last of all what was flushed."""
    transcript = Transcript(0, tokens.__getitem__, tuple(stop), drop_leading_space)
    releases = []
    for token_id in range(len(tokens)):
        transcript.append(token_id, None)
        if transcript.cut_at_stop_string(lambda _: True):
            break
        transcript.release()
        releases.append(transcript.take())
    transcript.flush()
    return [*releases, transcript.take()]


def texts(releases):
    return [content.text if content else "" for content in releases]


def test_a_character_is_released_whole_with_all_its_tokens():
    releases = stream([b"a\xe2", b"\x82", b"\xac", b"b"])
    assert texts(releases) == ["", "", "a€", "b", ""]
    assert releases[2].token_ids == (0, 1, 2)


def test_an_unfinished_character_is_dropped_and_a_stray_byte_replaced():
    assert "".join(texts(stream([b"\xff", b"a\xe2"]))) == "\ufffda"


def test_a_stop_string_across_tokens_is_never_released():
    assert texts(stream([b"one", b" E", b"N", b"D two"], stop=["END"])) == ["one", "", "", " "]


def test_a_false_start_is_released_as_soon_as_it_is_known():
    assert texts(stream([b"E", b"N", b"x", b"E"], stop=["END"])) == ["", "", "ENx", "", "E"]


def test_only_the_first_space_is_dropped():
    assert "".join(texts(stream([b"", b"  a", b" b"], drop_leading_space=True))) == " a b"


@pytest.mark.parametrize("seed", range(100))
def test_the_stream_is_the_text_before_its_first_stop_string(seed):
    rng = random.Random(seed)
    stop = "".join(rng.choices("abé", k=rng.randint(1, 4)))
    text = "".join(rng.choices("abé", k=30))
    encoded = text.encode()
    cuts = [0, *sorted(rng.sample(range(1, len(encoded)), 15)), None]
    tokens = [encoded[cuts[i] : cuts[i + 1]] for i in range(16)]
    assert "".join(texts(stream(tokens, stop=[stop]))) == text.partition(stop)[0]
