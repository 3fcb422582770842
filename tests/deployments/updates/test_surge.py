import pytest

from deployments.updates.surge import Footprint, able_to_surge


def model(version="old", replicas=1, cpus=0, gpus=0):
    return Footprint(version, {"CPU": cpus, "GPU": gpus}, replicas)


@pytest.mark.parametrize(
    ("old", "new", "free", "has_room"),
    [
        (model(), model("new"), [{}], True),
        (model(gpus=1), model("new", gpus=1), [{"CPU": 8}], False),
        (model(gpus=1), model("new", gpus=1), [{}, {"GPU": 1}], True),
        (model(cpus=1), model("new", cpus=2), [{"CPU": 1}, {"CPU": 1}], False),
        (model(gpus=1 / 3), model("new", gpus=1 / 3), [{"GPU": 0.3333}], True),
        (model(replicas=3, gpus=1), model("new", gpus=1), [{"GPU": 1}], True),
        # The first new one fits, but the old one that it frees leaves too little for the second.
        (model(replicas=2, cpus=1), model("new", cpus=2), [{"CPU": 2}], False),
        (model(gpus=1), model("new", replicas=2, gpus=1), [{"GPU": 1}], False),
    ],
)
def test_a_model_surges_only_if_every_new_replica_will_fit(old, new, free, has_room):
    assert able_to_surge({"a": new}, {"a": old}, free) == ({"a"} if has_room else set())


@pytest.mark.parametrize(
    ("other_was", "has_room"),
    [({}, False), ({"a": model(gpus=1)}, False), ({"a": model("new", gpus=1)}, True)],
    ids=["added", "changed", "unchanged"],
)
def test_a_spare_gpu_is_counted_once(other_was, has_room):
    wanted = dict.fromkeys("ab", model("new", gpus=1))
    assert ("b" in able_to_surge(wanted, {"b": model(gpus=1), **other_was}, [{"GPU": 1}])) == has_room
