"""Top-level fields that we do not read. One that was meant to change the answer is refused, never ignored."""

import re
from collections.abc import Collection
from difflib import get_close_matches

from deployments.errors import bad_request
from deployments.wire.body import Json

# What OpenAI, vLLM and llama.cpp offer and we lack, with the values that ask for nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "add_generation_prompt": (True,),
    "add_special_tokens": (),
    "allowed_token_ids": (),
    "audio": (),
    "bad_words": ([],),
    "best_of": (1,),
    "cache_salt": (),
    "chat_template": (),
    "continue_final_message": (False,),
    "documents": ([],),
    "echo": (False,),
    "enable_thinking": (),
    "function_call": ("none", "auto"),
    "functions": ([],),
    "guided_whitespace_pattern": (),
    "ignore_eos": (False,),
    "include_stop_str_in_output": (False,),
    "length_penalty": (1,),
    "logits_processors": ([],),
    "mirostat": (0,),
    "modalities": (["text"],),
    "n_predict": (-1,),
    "prompt_embeds": (),
    "prompt_logprobs": (),
    "repeat_penalty": (1,),
    "return_token_ids": (False,),
    "skip_special_tokens": (True,),
    "stop_token_ids": ([],),
    "structural_tag": (),
    "suffix": ("",),
    "thinking": (),
    "thinking_budget": (),
    "tool_choice": ("none", "auto"),
    "tools": ([],),
    "truncate_prompt_tokens": (),
    "typical_p": (1,),
    "use_beam_search": (False,),
    "verbosity": ("medium",),
    "web_search_options": (),
}

# These only look like constraints.
_HARMLESS = {"guided_decoding_backend"}

_SOUNDS_LIKE_A_CONSTRAINT = re.compile(
    r"guided|schema|grammar|regex|bnf|lark|json|structur|constrain|format|whitespace|additionalproperties"
    r"|^(choices?|pattern|responsemodel|outputconfig)$"
)


def refuse_stray_fields(body: Json, known: Collection[str]) -> None:
    by_letters = {_letters(name): name for name in known}
    for name, value in body.items():
        if value is None or name in known or name in _HARMLESS:
            continue
        if name in _UNSUPPORTED:
            if value not in _UNSUPPORTED[name]:
                raise bad_request(f"`{name}` is not supported.", name, "unsupported_parameter")
        elif advice := _advice(name[:100], value, by_letters):
            raise bad_request(
                f"`{name[:100]}` is not a known field. {advice}", name[:100], "unknown_parameter"
            )


def _advice(name: str, value: object, known_by_letters: dict[str, str]) -> str | None:
    """What the caller should write instead, or None if the field seems to be a client's own."""
    letters = _letters(name)
    if letters in ("extrabody", "nvext") and value:
        return "Put the fields inside it at the top level of the body."
    if close := get_close_matches(letters, known_by_letters, n=1, cutoff=0.8):
        return f"Did you mean `{known_by_letters[close[0]]}`?"
    if _SOUNDS_LIKE_A_CONSTRAINT.search(letters):
        return "Constraints go in `response_format` or `structured_outputs`, and their options in the latter."
    return None


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
