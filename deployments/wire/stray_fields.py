"""Top-level fields that we do not read. One that was meant to change the answer is refused, never ignored."""

import re
from collections.abc import Collection
from difflib import get_close_matches

from deployments.wire.body import Json
from grammar_cache.request_errors import bad_request

_MAX_FIELDS = 256

# Fields that other servers offer and we lack, each after the values that ask for nothing and so are allowed.
_NEUTRAL_VALUES: list[tuple[list[object], str]] = [
    ([], "add_special_tokens allowed_token_ids audio chat_template enable_thinking"),
    ([], "guided_whitespace_pattern prompt_embeds prompt_logprobs structural_tag thinking thinking_budget"),
    ([], "web_search_options"),
    ([False], "continue_final_message echo ignore_eos include_stop_str_in_output return_token_ids"),
    ([False], "use_beam_search"),
    ([True], "add_generation_prompt skip_special_tokens"),
    ([[]], "bad_words documents functions logits_processors mcp_servers tools"),
    ([1], "best_of length_penalty repeat_penalty typical_p"),
    ([0], "mirostat"),
    ([-1], "n_predict"),
    ([""], "suffix"),
    (["none", "auto"], "function_call tool_choice"),
    ([["text"]], "modalities"),
    # Safeguards: if we ignored one, the caller would believe it to be in force.
    ([False, {}], "moderation"),
    ([[]], "safeguards"),
    (["global"], "inference_geo"),
    ([60], "server_timeout_minutes"),
]
_UNSUPPORTED = {name: values for values, names in _NEUTRAL_VALUES for name in names.split()}

# Fields that sound like constraints, but can be ignored.
_HARMLESS = {"guided_decoding_backend"}

_SOUNDS_LIKE_A_CONSTRAINT = re.compile(
    r"guided|schema|grammar|regex|bnf|lark|json|structur|constrain|format|whitespace|additionalproperties"
    r"|^(choices?|pattern|responsemodel|outputconfig)$"
)


def refuse_stray_fields(body: Json, known: Collection[str]) -> None:
    if len(body) > _MAX_FIELDS:
        raise bad_request(f"The body has more than {_MAX_FIELDS} fields.")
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
