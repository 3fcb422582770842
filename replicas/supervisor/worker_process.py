"""The supervisor's handle on one worker: its process, its jobs, and a watchdog on its heartbeat."""

import os
import socket
from collections.abc import Callable
from multiprocessing.reduction import send_handle
from typing import Literal

from grammar_cache.forking.children import Child, Preload
from replicas.ipc.channel import Channel
from replicas.ipc.heartbeat import NO_JOB, Beat, Heartbeat
from replicas.ipc.messages import Abort, JobUpdates
from replicas.ipc.sent_constraints import SentConstraints
from replicas.ipc.shared_rows import new_shared_memory
from replicas.settings import EngineSettings
from replicas.supervisor.supervised_job import SupervisedJob
from replicas.workers.lanes import COMMON, Lane

Fault = Literal["overdue", "crashed"]

FROZEN_AFTER_POLLS = 100
"""A worker with jobs beats every second. After this many polls with no beat and no CPU use, it is lost."""


def warm_up_workers(settings: EngineSettings) -> None:
    """Has the fork server load the vocabulary, which takes seconds. After that a fork takes milliseconds."""
    _new_child(settings, COMMON, 1).reap()


def _new_child(settings: EngineSettings, lane: Lane, workers: int) -> Child:
    preloads = {"model": Preload("replicas.workers.process:preload", settings.model_id)}
    return Child("replicas.workers.process:serve", preloads, settings, lane, workers)


class WorkerProcess:
    def __init__(
        self,
        settings: EngineSettings,
        lane: Lane,
        workers: int,
        connect: Callable[[int, int], None],
        on_updates: Callable[["WorkerProcess", JobUpdates], None],
        on_crash: Callable[["WorkerProcess"], None],
    ) -> None:
        """`connect` hands the engine its end of the worker's socket, and the shared memory of the masks."""
        self.lane = lane
        self.jobs: dict[int, SupervisedJob] = {}
        self.sequences = 0
        self._sent = SentConstraints()
        self.child = _new_child(settings, lane, workers)
        masks, heartbeat = new_shared_memory(), new_shared_memory()
        self._heartbeat = Heartbeat(heartbeat)
        engines_end, workers_end = socket.socketpair()
        with engines_end, workers_end, self.child.pipe as pipe:
            for descriptor in (workers_end.fileno(), masks, heartbeat):
                send_handle(pipe, descriptor, self.child.pid)
            connect(engines_end.fileno(), masks)
            self._channel = Channel(
                os.dup(pipe.fileno()), lambda updates: on_updates(self, updates), lambda: on_crash(self)
            )
        os.close(masks)
        self._last_beat: Beat | None = None
        self._cpu_s: list[float] = []
        """The worker's CPU time at each poll since its heartbeat last changed."""

    @property
    def current_job(self) -> SupervisedJob | None:
        return self.jobs.get(self._heartbeat.read().job)

    def start(self, job: SupervisedJob) -> None:
        self.jobs[job.number] = job
        self.sequences += job.sequences
        self._channel.send(job.start_message(self._sent))

    def forget(self, job: SupervisedJob) -> None:
        del self.jobs[job.number]
        self.sequences -= job.sequences

    def abort(self, job: SupervisedJob) -> None:
        self.forget(job)
        self._channel.send(Abort(job.number))

    def poll(self) -> Fault | None:
        """Checks the heartbeat. Call at a fixed interval, since a freeze is measured in polls."""
        beat = self._heartbeat.read()
        if beat != self._last_beat or not (self.jobs or beat.job != NO_JOB):
            self._last_beat, self._cpu_s = beat, []
            return None
        self._cpu_s.append(now := self.child.cpu_seconds())
        if beat.job != NO_JOB and now - self._cpu_s[0] > self.limit_s:
            return "overdue"
        is_frozen = len(self._cpu_s) > FROZEN_AFTER_POLLS and self._cpu_s[-FROZEN_AFTER_POLLS] == now
        return "crashed" if is_frozen else None

    @property
    def limit_s(self) -> float:
        """The CPU time limit for what the worker is doing now."""
        return self.lane.load_limit_s if self._heartbeat.read().is_loading else self.lane.step_limit_s

    def close(self) -> None:
        self._channel.close()
        self.child.reap()
        self._heartbeat.close()
