"""Whatever the scheduler does, each row of logits equals that of plain transformers on the sequence alone."""

import re

import pytest

from replicas.model.caches.layout import CacheLayout, CacheSizes
from replicas.model.runner import ModelRunner
from replicas.settings import EngineSettings
from tests.replicas.model.architectures import ARCHITECTURES, FUSED, model_type
from tests.replicas.model.traffic import Traffic, random_tokens

STEP_TOKENS = 48
EVERYTHING = {"chunk", "reuse", "preemption", "accepted_draft", "rejected_draft", "take_back", "resume"}


@pytest.mark.parametrize(
    ("name", "path"), [*((name, "fused") for name in FUSED), *((name, "general") for name in ARCHITECTURES)]
)
def test_logits_equal_those_of_transformers(tiny_model, monkeypatch, name, path):
    monkeypatch.delattr(f"replicas.model.loading.{'General' if path == 'fused' else 'Fused'}Decoder")
    scarce = CacheSizes(pages=12, window_pages=12, snapshots=10)
    monkeypatch.setattr(CacheLayout, "sizes_within", lambda *_: scarce)
    folder = tiny_model(model_type(name), **ARCHITECTURES[name])
    optimisations = frozenset({"fusion"} if path == "fused" or name not in FUSED else ())
    settings = EngineSettings(
        folder, 128, "float32", max_step_tokens=STEP_TOKENS, optimisations=optimisations
    )
    traffic = Traffic(ModelRunner(settings), folder, STEP_TOKENS)
    shared = random_tokens(70, 0)
    traffic.answer([shared], new_tokens=4)
    traffic.answer([[*shared, 1, 2], shared[:40] + random_tokens(60, 1)], new_tokens=8)
    traffic.answer([random_tokens(length, length) for length in (1, 14, 46, 47, 31)], 20, dies_at_step=6)
    assert set(+traffic.seen) == EVERYTHING


def test_every_architecture_in_the_docs_is_covered(pytestconfig):
    table = (
        (pytestconfig.rootpath / "docs/reference/models.md")
        .read_text()
        .split("## Families")[1]
        .split("\n## ")[0]
    )
    cells = [row.split("|")[2] for row in table.splitlines() if row.startswith("|")][2:]
    documented = {name for cell in cells for name in re.findall(r"`(\w+)`", cell)}
    assert all("`" in cell for cell in cells)
    assert documented == {model_type(name).removesuffix("_text") for name in ARCHITECTURES}
