"""Labels get the probabilities that plain transformers gives each of them alone."""

import json
from dataclasses import replace

import pytest
import torch
from pytest import approx

from grammar_cache.constraint import Schema
from replicas.request import Question, ScoringRequest
from replicas.settings import EngineSettings
from tests.replicas.engine.inline import InlineEngine, Job, joined, run
from tests.replicas.model.architectures import ARCHITECTURES
from tests.replicas.model.traffic import plain_model, random_tokens

LABELS = [list(each) for each in (b'bill"', b'billing_refund"', b'billing_duplicate_charge"', b"x", b"bill")]


@torch.inference_mode()
def rows_after(model, context, label):
    return model(torch.tensor([context + label])).logits[0, len(context) - 1 : -1].log_softmax(1)


def alone(model, context, label):
    return rows_after(model, context, label)[range(len(label)), label].tolist()


def engine(folder, vocabulary, **settings):
    return InlineEngine(
        EngineSettings(folder, 256, "float32", **{"kv_cache_bytes": 1 << 20} | settings), vocabulary
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llama", {}),
        ("llama", {"kv_cache_bytes": 16 * 16 * 256, "max_step_tokens": 32, "optimisations": frozenset()}),
        ("mistral", {"max_batch_size": 2}),
        ("lfm2", {}),
    ],
)
def test_questions_beside_other_work(tiny_model, byte_vocabulary, job, name, settings):
    folder, prompt = tiny_model(name, **ARCHITECTURES[name]), random_tokens(70, 0)
    questions = [Question(random_tokens(size, size), LABELS) for size in (0, 3, 9, 10, 26, 60)]
    scoring = Job(ScoringRequest.of(prompt, questions))
    finishes, _ = run(engine(folder, byte_vocabulary, **settings), scoring, job(max_tokens=90, min_tokens=90))
    model = plain_model(folder)
    assert sorted(finish.choice for finish in finishes) == [*range(6)]
    for finish in finishes:
        for label, scored in zip(LABELS, finish.scores, strict=True):
            expected = alone(model, prompt + questions[finish.choice].token_ids, label)
            assert [each.logprob for each in scored] == approx(expected, abs=1e-3)


def test_the_input_and_shared_starts_are_computed_once(tiny_model, byte_vocabulary, monkeypatch):
    core, fed = engine(tiny_model(), byte_vocabulary), []
    forward = core.runner._forward
    monkeypatch.setattr(core.runner, "_forward", lambda batch: fed.extend(batch.token_ids) or forward(batch))
    labels = [[7] * 10 + [end, end] for end in (1, 2, 3)]
    run(core, Job(ScoringRequest.of([9] * 160, [Question([first], labels) for first in range(20, 30)])))
    assert (fed.count(9), fed.count(7)) == (160, 10 * 10)


def test_more_labels_than_a_record_has_tokens(tiny_model, byte_vocabulary):
    labels = [[first, 7] for first in range(100)]
    [[finish]] = run(
        engine(tiny_model(), byte_vocabulary), Job(ScoringRequest.of([1, 2], [Question([], labels)]))
    )
    model = plain_model(tiny_model())
    for label, scored in zip(labels, finish.scores, strict=True):
        assert [each.logprob for each in scored] == approx(alone(model, [1, 2], label), abs=1e-3)


def test_a_whole_prompt_with_its_alternatives(tiny_model, byte_vocabulary):
    prompt = [*random_tokens(200, 0), 256, 269]
    request = ScoringRequest.of(prompt[:1], [Question([], [prompt[1:]])], top_logprobs=2)
    [[finish]] = run(engine(tiny_model(), byte_vocabulary), Job(request))
    rows = rows_after(plain_model(tiny_model()), prompt[:1], prompt[1:])
    for token, row in zip(*finish.scores, rows, strict=True):
        assert token.logprob == approx(float(row[token.token_id]), abs=1e-3)
        assert token.rank == approx(1 + int((row > row[token.token_id]).sum()), abs=1)
        assert [each.logprob for each in token.alternatives] == approx(row.topk(2).values.tolist(), abs=1e-3)


@pytest.mark.parametrize("name", ["llama", "lfm2"])
def test_alternatives_are_scored_in_their_place_and_change_no_answer(tiny_model, byte_vocabulary, job, name):
    options = {"a": ["x", "xy", "z"], "b": [True, False], "c": [1.5, 12.5]}
    schema = {
        "type": "object",
        "properties": {k: {"enum": v} for k, v in options.items()},
        "required": [*options],
    }
    plain = job(Schema(json.dumps(schema), disable_any_whitespace=True), max_tokens=50, n=2)
    asking = Job(replace(plain.request, wants_fields=True), plain.constraint)
    folder = tiny_model(name, **ARCHITECTURES[name])
    expected, events = run(engine(folder, byte_vocabulary), plain, asking)
    for finish in (event for event in events if getattr(event, "fields", None)):
        text = "".join(joined(events, "text", finish.choice))
        assert text == "".join(joined(expected, "text", finish.choice))
        for field, (key, values) in zip(finish.fields, options.items(), strict=True):
            before = list(b"Hello" + text[: text.index(f'"{key}":') + 4].encode())
            labels = [
                list((json.dumps(value) + {"a": "", "b": ",", "c": "}"}[key]).encode()) for value in values
            ]
            shares = torch.tensor(
                [sum(alone(plain_model(folder), before, label)) for label in labels]
            ).softmax(0)
            assert dict(field.alternatives) == approx(
                dict(zip(values, shares.tolist(), strict=True)), abs=1e-3
            )
    assert sum(bool(getattr(event, "fields", None)) for event in events) == 2


def test_alternatives_take_a_few_steps_however_many_there_are(tiny_model, byte_vocabulary, job, monkeypatch):
    words = [f"{chr(first)}{chr(second)}word" for first in range(97, 113) for second in range(97, 113)]
    plain = job(Schema(json.dumps({"enum": words})), max_tokens=20)
    core, steps, counts = engine(tiny_model(), byte_vocabulary), [], []
    forward = core.runner._forward
    monkeypatch.setattr(core.runner, "_forward", lambda batch: steps.append(1) or forward(batch))
    for wants_fields in (False, True):
        [events] = run(core, Job(replace(plain.request, wants_fields=wants_fields), plain.constraint))
        counts.append(len(steps) - sum(counts))
    [field] = events[-1].fields
    assert counts[1] - counts[0] <= 6
    assert (len(field.alternatives), sum(each.probability for each in field.alternatives)) == (256, approx(1))
