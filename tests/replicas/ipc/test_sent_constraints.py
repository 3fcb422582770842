import pickle
import random

from grammar_cache.compiled import CompiledConstraint, Verdict
from replicas.ipc import sent_constraints
from replicas.ipc.sent_constraints import SentConstraints


def test_both_ends_forget_the_same_constraints(monkeypatch):
    monkeypatch.setattr(sent_constraints, "_BYTES", 100)
    constraints = [CompiledConstraint(Verdict((), 1), "x" * size, b"") for size in (10, 20, 30, 45, 60, 101)]
    supervisor, worker, by_digest = SentConstraints(), SentConstraints(), 0
    for constraint in random.Random(0).choices(constraints, k=200):
        sent = pickle.loads(pickle.dumps(supervisor.to_send(constraint)))
        assert worker.received(sent) == constraint
        by_digest += isinstance(sent, bytes)
    assert 20 < by_digest < 150
