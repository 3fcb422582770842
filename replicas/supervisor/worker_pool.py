"""Places jobs on workers, and moves them when a worker is lost. Only the job at fault can fail.

A moved job resumes after the events that it has delivered. The sampler's noise is keyed by position, so its
answer stays the same.
"""

import logging
from collections import Counter
from collections.abc import Callable

import joblib  # type: ignore[import-untyped]

from grammar_cache.errors import TooSlowError
from replicas.ipc.messages import JobUpdates
from replicas.settings import EngineSettings
from replicas.supervisor.supervised_job import SupervisedJob
from replicas.supervisor.worker_process import Fault, WorkerProcess
from replicas.workers.lanes import COMMON, LARGE, SLOW, Lane

logger = logging.getLogger(__name__)

_MAX_WORKERS = 8
"""The most workers in a lane. Eight judge the largest batch in a third of the time of a GPU's step."""
_SLOW_WORKERS = 4
_UNEVEN_SEQUENCES = 4
"""Jobs go to the worker that has their constraint loaded, until it has this many more sequences than another.
"""
_MOVES_IN_COMMON = 2
_MAX_UNEXPLAINED_LOSSES = 8


class WorkerPool:
    def __init__(self, settings: EngineSettings, connect: Callable[[int, int], None]) -> None:
        self.totals: Counter[str] = Counter()
        self._settings, self._connect = settings, connect
        # On a CPU the model's cores are idle while a step is judged, so there can be a worker for each.
        count = min(settings.threads or joblib.cpu_count(), _MAX_WORKERS)
        sizes = {COMMON: count, LARGE: count, SLOW: _SLOW_WORKERS}
        self._lanes: dict[Lane, list[WorkerProcess | None]] = {
            lane: [None] * size for lane, size in sizes.items()
        }
        """Each lane's workers. An entry is None until that worker is first needed."""
        self._places: dict[SupervisedJob, WorkerProcess] = {}

    @property
    def processes(self) -> list[WorkerProcess]:
        return [worker for lane in self._lanes.values() for worker in lane if worker]

    def start_common_lane(self) -> None:
        for index in range(len(self._lanes[COMMON])):
            self._worker_at(COMMON, index)

    def start(self, job: SupervisedJob) -> None:
        lane = SLOW if job.is_slow else LARGE if job.is_large or job.moves >= _MOVES_IN_COMMON else COMMON
        loads = [worker.sequences if worker else 0 for worker in self._lanes[lane]]
        index = job.constraint.digest[0] % len(loads) if job.constraint else 0
        if loads[index] - min(loads) >= (1 if lane is SLOW or not job.constraint else _UNEVEN_SEQUENCES):
            index = loads.index(min(loads))
        self._places[job] = worker = self._worker_at(lane, index)
        worker.start(job)

    def abort(self, job: SupervisedJob) -> None:
        if worker := self._places.pop(job, None):
            worker.abort(job)

    def poll(self) -> None:
        """Replaces failed workers, and closes idle slow ones. Call at a fixed interval."""
        for worker in self.processes:
            if fault := worker.poll():
                self._replace(worker, fault)
            elif worker.lane is SLOW and not worker.jobs:
                self._close(worker)  # the worker may still be busy for a client that has left

    def close(self) -> None:
        for worker in self.processes:
            self._close(worker)
        self._places.clear()

    def _worker_at(self, lane: Lane, index: int) -> WorkerProcess:
        workers = self._lanes[lane]
        workers[index] = worker = workers[index] or WorkerProcess(
            self._settings,
            lane,
            len(workers),
            self._connect,
            self._take_updates,
            on_crash=lambda worker: self._replace(worker, "crashed"),
        )
        return worker

    def _take_updates(self, worker: WorkerProcess, updates: JobUpdates) -> None:
        self.totals.update(updates.totals)
        for number in {*updates.events, *updates.failures, *updates.slow} & worker.jobs.keys():
            job = worker.jobs[number]
            if events := updates.events.get(number):
                job.deliver(events)
            if job.is_finished or number in updates.failures or number in updates.slow:
                self._places.pop(job).forget(job)
            if number in updates.failures:
                job.fail(updates.failures[number])
            elif number in updates.slow:
                job.is_slow = True
                self._move(job)

    def _replace(self, worker: WorkerProcess, fault: Fault) -> None:
        worker.child.kill()
        culprit, limit_s = worker.current_job, worker.limit_s
        logger.warning(
            "A worker %s, and its %d requests move",
            "took too long" if fault == "overdue" else "was lost",
            len(worker.jobs),
        )
        self._close(worker)
        for job in worker.jobs.values():
            del self._places[job]
            job.moves += 1
            job.unexplained_losses += culprit is None
            if job is culprit and (error := _blame(job, fault, limit_s)):
                job.fail(error)
            elif job.unexplained_losses > _MAX_UNEXPLAINED_LOSSES:
                job.fail(RuntimeError("Workers keep dying before they get on with this request."))
            else:
                self._move(job)

    def _move(self, job: SupervisedJob) -> None:
        self.totals["worker_moves"] += 1
        try:
            self.start(job)
        except (EOFError, OSError) as error:
            job.fail(RuntimeError(f"No worker could be started: {error!r}"))

    def _close(self, worker: WorkerProcess) -> None:
        workers = self._lanes[worker.lane]
        workers[workers.index(worker)] = None
        worker.close()


def _blame(job: SupervisedJob, fault: Fault, limit_s: float) -> Exception | None:
    """Marks the job as slow, and returns its error if it gets no retry.

    A first crash may be an outside kill.
    """
    was_slow, job.is_slow = job.is_slow, True
    if fault == "overdue":
        return TooSlowError.after(limit_s) if was_slow else None
    job.crashes += 1
    return RuntimeError("A worker crashed twice on this request.") if job.crashes > 1 else None
