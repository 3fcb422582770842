"""What one job does to the others in its batch. `test_workers.py` has those that hang or crash."""

from dataclasses import replace
from types import SimpleNamespace

from grammar_cache.constraint import Regex
from grammar_cache.guiding.guide import Guide
from replicas.request import Delivered
from replicas.settings import EngineSettings
from replicas.workers.lanes import COMMON
from tests.replicas.engine.inline import InlineEngine, joined, run

A = ord("a")


def steps_of(core, *jobs):
    for each in jobs:
        core.add(each)
    steps = []
    while core.has_work:
        steps.append(core.step())
    return steps


def test_a_resumed_answer_is_read_again_in_slices_between_which_others_start(core, job):
    core.add(job(Regex("a{50}"), max_tokens=50, delivered=(Delivered(answer=[A] * 49),)))
    core.add(job())
    for _ in range(2):
        core.worker.work_in_background()
    assert [opening.job for opening in core.worker.take_reply().new_sequences] == [2]
    assert core.worker.has_background_work


def test_a_job_that_overruns_a_little_with_each_token_is_given_up_as_slow(core, job, monkeypatch):
    clock, take = [0.0], Guide._take

    def slow_take(*arguments):
        clock[0] += 0.1
        return take(*arguments)

    monkeypatch.setattr(Guide, "_take", slow_take)
    monkeypatch.setattr(
        "replicas.workers.worker.time", SimpleNamespace(thread_time=lambda: clock[0], monotonic=float)
    )
    core.worker._lane = COMMON
    slow, plain = run(core, job(Regex("[A-z]{8}")), job(max_tokens=30, min_tokens=30))
    assert (core.slow, len(joined(slow, "token_ids")) < 4, plain[-1].completion_tokens) == ([1], True, 30)


def test_a_long_prompt_yields_to_others_for_as_much_work_as_its_chunks_are(tiny_model, byte_vocabulary, job):
    folder = tiny_model(max_position_embeddings=4096)
    core = InlineEngine(
        EngineSettings(folder, 4096, "float32", 1 << 22, max_step_tokens=256), byte_vocabulary
    )
    forward, sizes = core.runner._forward, []
    core.runner._forward = lambda batch: sizes.append(len(batch.token_ids)) or forward(batch)
    run(core, job(prompt=b"cd" * 300, max_tokens=1))
    assert sizes == [256, 256, 88], "with no others about, chunks fill the step"

    sizes.clear()
    long, short = job(prompt=b"ab" * 400, max_tokens=1), job(max_tokens=1)
    steps = steps_of(core, long, short, job(max_tokens=60, min_tokens=60))
    assert short in steps[0].events and long in steps[-1].events
    chunks = [index for index, size in enumerate(sizes) if size >= 128]
    assert max(sizes) < 160
    assert chunks[1] > 10 and chunks[-1] - chunks[-2] == 1

    sizes.clear()
    run(core, job(prompt=b"ef" * 1200, max_tokens=1))
    assert (sizes[0], max(sizes)) == (128, 256), "they grow again once the others have stayed away"


def test_the_prompts_of_one_request_share_one_claim_to_slots(settings, byte_vocabulary, job):
    core = InlineEngine(replace(settings, max_batch_size=2), byte_vocabulary)
    for _ in range(4):
        core.add(job(min_tokens=8, group_id="many"))
    core.step()
    core.add(other := job(max_tokens=1))
    assert other in core.step().events


def test_a_salt_keeps_a_prefix_from_other_tenants(core, job):
    salts = [b"one", b"two", b"", b"one", b""]
    finishes = [run(core, job(prompt=b"x" * 40, cache_salt=salt))[0][-1] for salt in salts]
    assert [finish.cached_prompt_tokens for finish in finishes] == [0, 0, 0, 32, 32]
