import re
import string

import pytest
from transformers import AutoTokenizer, LlamaTokenizer

from deployments.dialect.message import Message
from deployments.dialect.prompts import PromptEncoder, PromptError, PromptTooLongError
from tests.conftest import TEST_MODEL

TEMPLATE = (
    "{{ bos_token }}{{ note }}{{ facts | tojson if facts }}{{ 1 // divisor if divisor is defined }}"
    "{% for m in messages %}"
    "{{ raise_exception('No system turns') if m.role == 'system' }}"
    "{{ m.role }} {{ m.name }}: {{ m.content }}{{ eos_token }}"
    "{% endfor %}assistant:"
)


def byte_level():
    return AutoTokenizer.from_pretrained(TEST_MODEL, chat_template=TEMPLATE)


def sentencepiece():
    pieces = ["<unk>", "<s>", "</s>", "▁", "▁a", "▁u", *string.ascii_letters, *string.punctuation]
    pieces += [f"<0x{byte:02X}>" for byte in range(256)]
    vocab = {piece: i for i, piece in enumerate(pieces)}
    return LlamaTokenizer(vocab=vocab, merges=[("▁", "a"), ("▁", "u")], chat_template=TEMPLATE)


@pytest.fixture(scope="module", params=[byte_level, sentencepiece])
def tokenizer(request):
    return request.param()


@pytest.fixture(scope="module")
def encoder(tokenizer):
    return PromptEncoder(tokenizer, context=1000)


def test_an_ordinary_chat_is_what_transformers_makes_of_it(tokenizer, encoder):
    turns = [{"role": "user", "content": " a café\n\n<s"}, {"role": "assistant", "content": "us > them "}]
    expected = tokenizer.apply_chat_template(turns, add_generation_prompt=True, note="a", return_dict=False)
    assert encoder.chat([Message(**turn) for turn in turns], {"note": "a"}) == expected


def test_a_typed_control_token_stays_text_in_a_chat(tokenizer, encoder):
    typed = f"a{tokenizer.eos_token}a"
    ids = encoder.chat([Message("user", typed, name=typed)], {"note": typed, "facts": {"list": [typed]}})
    assert ids.count(tokenizer.eos_token_id) == 1
    assert tokenizer.decode(ids, skip_special_tokens=True).count(typed) == 4


def test_a_control_token_in_a_text_is_the_token(tokenizer, encoder):
    assert tokenizer.eos_token_id in encoder.text(f"a{tokenizer.eos_token}a")


def test_a_control_token_in_a_key_stays_text(tokenizer, encoder):
    ids = encoder.chat([Message("user", "a")], {"facts": [{tokenizer.eos_token: 1}]})
    assert ids.count(tokenizer.eos_token_id) == 1
    assert tokenizer.eos_token in tokenizer.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize(
    "name", ["chat_template", "tokenize", "messages", "conversations", "self", "eos_token"]
)
def test_reserved_variables_are_refused(encoder, name):
    with pytest.raises(PromptError, match=f"`{name}` is reserved"):
        encoder.chat([Message("user", "a")], {name: "x"})


def test_a_template_that_raises_is_the_callers_error(encoder):
    with pytest.raises(PromptError, match="by zero"):
        encoder.chat([Message("user", "a")], {"divisor": 0})


def test_a_model_without_a_template_cannot_chat():
    tokenizer = sentencepiece()
    tokenizer.chat_template = None
    with pytest.raises(PromptError, match="no chat template"):
        PromptEncoder(tokenizer, 1000).chat([Message("user", "a")], {})


def test_a_huge_prompt_is_refused_after_a_small_part_of_it(tokenizer, encoder, monkeypatch):
    tokenised = []
    encode = tokenizer._encode_plus
    monkeypatch.setattr(
        tokenizer,
        "_encode_plus",
        lambda text, **options: tokenised.append(len(text)) or encode(text, **options),
    )
    with pytest.raises(PromptTooLongError):
        encoder.chat([Message("user", "a " * 1_000_000)], {})
    assert 0 < sum(tokenised) < 50_000


def test_a_long_prompt_that_just_fits_is_served(tokenizer):
    text = "understandably " * 5000
    ids = tokenizer.encode(text)
    assert PromptEncoder(tokenizer, len(ids) + 1).text(text) == ids
    with pytest.raises(PromptTooLongError):
        PromptEncoder(tokenizer, len(ids)).text(text)


EACH = "{% for m in messages %}"
TURN = "{{ m.role }}: {{ m.content }}\n"


@pytest.mark.parametrize(
    "template",
    [
        # Only the last system turn, only the first, roles that alternate, and no system turn.
        "{{ (messages | selectattr('role', 'eq', 'system') | list | last).content }}"
        + f"{EACH}{{% if m.role != 'system' %}}{TURN}{{% endif %}}{{% endfor %}}",
        f"{EACH}{{% if m.role != 'system' or loop.first %}}{TURN}{{% endif %}}{{% endfor %}}",
        f"{EACH}{{{{ raise_exception('Alternate') if m.role == (loop.nextitem or {{}}).role }}}}"
        f"{TURN}{{% endfor %}}",
        TEMPLATE,
    ],
)
def test_no_message_vanishes(template):
    tokenizer = sentencepiece()
    tokenizer.chat_template = template
    chat = [Message("system", "Terse."), Message("system", "French."), Message("user", "Tide?")]
    prompt = tokenizer.decode(PromptEncoder(tokenizer, 1000).chat(chat, {}))
    assert re.findall(r"Terse|French|Tide", prompt) == ["Terse", "French", "Tide"]


def test_a_message_that_the_template_always_drops_is_named():
    tokenizer = sentencepiece()
    tokenizer.chat_template = "{{ messages[-1].content }}"
    chat = [Message("user", "Tide?"), Message("assistant", "Noon."), Message("user", "Thanks")]
    with pytest.raises(PromptError, match=r"leaves out the user message that starts 'Tide\?'"):
        PromptEncoder(tokenizer, 1000).chat(chat, {})
