import gc

from replicas.ipc.pulse import NO_JOB, Pulse
from replicas.ipc.shared_rows import new_shared_memory


def test_a_full_collection_is_no_jobs_work():
    pulse, seen, callbacks = Pulse(new_shared_memory()), {}, gc.callbacks.copy()
    pulse.rest_during_collections()
    gc.callbacks.append(lambda phase, info: seen.update({(phase, info["generation"]): pulse.read().job}))
    try:
        pulse.beat(7)
        gc.collect(0)
        gc.collect()
    finally:
        gc.callbacks[:] = callbacks
    assert (seen["start", 0], seen["start", 2], seen["stop", 2]) == (7, NO_JOB, 7)
