"""Which of a chat request's fields the client passes on. The server ignores a field that it does not know."""

from difflib import get_close_matches

from gramserve.servers import Json

PASSED_ON = frozenset(
    """
    model max_tokens max_completion_tokens max_output_tokens min_tokens on_max_tokens on_repetition stop
    stop_token_ids truncate_prompt_tokens seed temperature top_p top_k min_p presence_penalty
    frequency_penalty repetition_penalty logit_bias fields source_spans priority cache_salt prompt_cache_key
    prompt_cache_options user user_id safety_identifier metadata reasoning reasoning_effort
    thinking_token_budget chat_template_kwargs add_generation_prompt continue_final_message schema_in_prompt
    response_format text structured_outputs json_schema guided_json guided_regex guided_choice guided_grammar
    regex grammar ebnf tools tool_choice parallel_tool_calls
    """.split()  # noqa: SIM905
)

_ONLY_THE_VALUE = "The client returns only the answer's value"
REFUSED = {
    "messages": "The messages are the first argument",
    "n": "The client returns one answer. For more, give `map` the input several times",
    "stream": "The method decides that: call `stream` or `parse`",
    "stream_options": _ONLY_THE_VALUE,
    "logprobs": f"{_ONLY_THE_VALUE}. For its confidence, pass `fields=True`",
    "top_logprobs": _ONLY_THE_VALUE,
    "token_trace": _ONLY_THE_VALUE,
}

_SAMPLING = ("top_p", "top_k", "min_p")


def chat_fields(keywords: Json) -> Json:
    """The chat request's fields, with the client's defaults.

    A keyword that would have no effect raises `TypeError`, since the server ignores unknown fields.
    """
    given = {name: value for name, value in keywords.items() if value is not None}
    for name, value in given.items():
        if name in REFUSED:
            asks_for_nothing = value == 1 if name == "n" else not value
            if not asks_for_nothing:
                raise TypeError(f"`{name}` is not supported. {REFUSED[name]}.")
        elif name not in PASSED_ON:
            hint = "".join(f" Did you mean `{each}`?" for each in get_close_matches(name, PASSED_ON, 1, 0.8))
            raise TypeError(f"`{name}` is neither the client's keyword nor a field of a chat request.{hint}")
    if given.get("tools") and given.get("tool_choice") != "none":
        raise TypeError('The client returns no tool calls, so `tools` needs `tool_choice="none"`.')
    # Sampling fields do nothing at temperature 0, so with any of them the model's default applies.
    greedy = {} if any(name in given for name in _SAMPLING) else {"temperature": 0}
    return {"on_max_tokens": "close"} | greedy | {name: given[name] for name in given if name in PASSED_ON}
