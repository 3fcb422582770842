import gc

from replicas.ipc.heartbeat import NO_JOB, Heartbeat
from replicas.ipc.shared_rows import new_shared_memory


def test_a_full_collection_is_no_jobs_work():
    heartbeat, seen, callbacks = Heartbeat(new_shared_memory()), {}, gc.callbacks.copy()
    heartbeat.excuse_full_collections()
    gc.callbacks.append(lambda phase, info: seen.update({(phase, info["generation"]): heartbeat.read().job}))
    try:
        heartbeat.beat(7)
        gc.collect(0)
        gc.collect()
    finally:
        gc.callbacks[:] = callbacks
    assert (seen["start", 0], seen["start", 2], seen["stop", 2]) == (7, NO_JOB, 7)
