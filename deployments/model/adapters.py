"""Completes each adapter's entry in the config from its own files, when the application is built."""

import json
from pathlib import Path
from typing import Any

from deployments.dialect.template_files import TEMPLATE_FILES, Templates, read_templates
from deployments.model.reading import read_chat_tokenizer
from deployments.model.spec import AdapterSpec, ModelSpec
from grammar_cache.tokens.pretrained import read_end_ids
from replicas.adapters.bases import is_another_model
from replicas.adapters.files import CONFIG, adapter_folder, pinned_adapter, refusal
from replicas.errors import AdapterUnavailableError, EngineStartError, InputError

_TOKENIZER_FILES = [*TEMPLATE_FILES, "tokenizer.json"]


def read_adapter_specs(model: ModelSpec) -> dict[str, AdapterSpec]:
    if not model.config.adapters:
        return {}
    specs, tokenizer = {}, read_chat_tokenizer(model)
    for name, adapter_id in model.config.adapters.items():
        try:
            specs[name] = _read(adapter_id, model, tokenizer)
        except AdapterUnavailableError as error:  # unpinned, each replica could load a different revision
            raise EngineStartError(naming(name, error.message)) from None
        except InputError as error:
            specs[name] = AdapterSpec(adapter_id, refusal=error.message)
    return specs


def naming(name: str, refusal: str) -> str:
    return refusal.replace("adapter", f"adapter {name!r}", 1)


def _read(adapter_id: str, model: ModelSpec, tokenizer: Any) -> AdapterSpec:
    source = pinned_adapter(adapter_id)
    folder = adapter_folder(source, [CONFIG, *_TOKENIZER_FILES])
    try:
        base = _json(folder / CONFIG).get("base_model_name_or_path")
        if base and is_another_model(base, model.config.id):
            raise refusal(
                f"it was made for {Path(base).name}. If that is this model under another name, "
                f"clear `base_model_name_or_path` in its {CONFIG}"
            )
        return AdapterSpec(source, _own_templates(folder, model, tokenizer))
    except (ValueError, KeyError, TypeError) as error:
        raise refusal(f"its files are damaged ({error!r:.100})") from None


def _own_templates(folder: Path, model: ModelSpec, tokenizer: Any) -> Templates | None:
    """The adapter's chat templates, or None if they are the model's.

    Vocabulary and end tokens stay the model's.
    """
    renamed, models = _renamed_tokens(folder, tokenizer), tokenizer.chat_template or {}
    found = read_templates(folder, model.takes_images) or models
    templates = {name: _with_variables(each, renamed) for name, each in found.items()}
    if end := renamed.get("eos_token"):
        _check_end(end, model, tokenizer)
    if templates == models:
        return None
    _check_added_tokens(folder, "\n".join(templates.values()), tokenizer)
    return templates


def _renamed_tokens(folder: Path, tokenizer: Any) -> dict[str, str]:
    """The special tokens, by role, that the adapter's tokenizer spells differently from the model's."""
    settings = _json(folder / "tokenizer_config.json")
    named = {role: token for role in ("bos_token", "eos_token") if (token := settings.get(role))}
    texts = {role: token["content"] if isinstance(token, dict) else token for role, token in named.items()}
    return {role: text for role, text in texts.items() if text != getattr(tokenizer, role)}


def _with_variables(template: str, variables: dict[str, str]) -> str:
    """Prepends assignments to a template. They add no text, since Jinja drops the line break after each."""
    used = (name for name in variables if name in template)
    return "".join(f"{{% set {name} = {variables[name]!r} %}}\n" for name in used) + template


def _check_end(end: str, model: ModelSpec, tokenizer: Any) -> None:
    if tokenizer.backend_tokenizer.token_to_id(end) not in read_end_ids(model.folder(), tokenizer):
        raise refusal(
            f"it ends an answer with {end}, which is no `eos_token_id` in this model's generation_config.json"
        )


def _check_added_tokens(folder: Path, templates: str, tokenizer: Any) -> None:
    in_file = _json(folder / "tokenizer.json").get("added_tokens", ())
    in_settings = _json(folder / "tokenizer_config.json").get("added_tokens_decoder", {})
    added = {token["content"]: token["id"] for token in in_file}
    added |= {token["content"]: int(index) for index, token in in_settings.items()}
    for text, index in added.items():
        if text in templates and tokenizer.backend_tokenizer.token_to_id(text) != index:
            raise refusal(f"its chat template writes {text}, which this model's tokenizer does not have")


def _json(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.exists() else {}
