from copy import deepcopy
from unittest.mock import Mock

from ray.exceptions import RayActorError

from deployments.config import RecoveryConfig
from deployments.model.client import ModelClient
from grammar_cache.constraint import Keyed, Regex
from grammar_cache.errors import UnknownConstraintError
from replicas.events import Content, Finish
from replicas.request import Delivered, GenerationRequest
from tests.deployments.handles import Stream


async def test_the_next_replica_is_told_what_each_choice_of_each_prompt_has_sent():
    before = [Content(choice, "x", (choice,)) for choice in range(4)] + [Finish(1, "stop", None, 1, 0)]
    after = [Finish(choice, "stop", None, 1, 0) for choice in (0, 2, 3)]
    replicas, metrics = Mock(), Mock()
    responses, sent = [Stream(before, RayActorError()), Stream(after)], []
    replicas.options().options().remote = lambda requests, *_: (
        sent.append(deepcopy(requests)) or responses.pop(0)
    )
    requests = [GenerationRequest([prompt], 8, n=2) for prompt in (7, 8)]

    stream = ModelClient(replicas, ("model", 64), RecoveryConfig(), metrics).stream(requests, None)

    assert [events async for events in stream] == [before, after]
    assert [request.delivered for request in sent[1]] == [
        (Delivered(answer=[0]), Delivered(answer=[1], is_finished=True)),
        (Delivered(answer=[2]), Delivered(answer=[3])),
    ]
    metrics.count.assert_called_once_with("resumes")


async def test_a_constraint_goes_by_its_key_until_no_cache_has_it():
    events, replicas, sent = [Finish(0, "stop", None, 1, 0)], Mock(), []
    responses = [Stream(events), Stream(UnknownConstraintError()), Stream(events)]
    replicas.options().options().remote = lambda _, keyed, __: sent.append(keyed) or responses.pop(0)
    client, keyed = ModelClient(replicas, ("model", 64), RecoveryConfig(), Mock()), Keyed("key", Regex("a"))
    for _ in range(2):
        assert await client.generate([GenerationRequest([7], 8)], keyed) == events
    assert sent == [("key", None), ("key", None), keyed]
