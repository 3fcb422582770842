"""Every call that needs a real GPU. The rest of this back end also runs in Triton's interpreter."""

from collections.abc import Callable

import numpy as np
import torch

from replicas.model.backends.cuda.memory import Memory
from replicas.model.backends.interface import DeviceStep
from replicas.settings import DType


class Gpu:
    def __init__(self) -> None:
        self.device = torch.device("cuda", torch.cuda.current_device())
        self.processors: int = torch.cuda.get_device_properties(self.device).multi_processor_count
        self.capability = torch.cuda.get_device_capability(self.device)
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        self.default_dtype: DType = "bfloat16" if has_bfloat16 else "float16"
        self._capture_stream = torch.cuda.Stream(self.device)
        self._graph_memory = torch.cuda.graph_pool_handle()
        self._first_graph: torch.cuda.CUDAGraph | None = None
        """torch frees a memory pool with its last graph, so one graph is kept alive."""

    def memory(self) -> Memory:
        torch.cuda.empty_cache()  # torch caches the memory that loading has freed
        free, total = torch.cuda.mem_get_info(self.device)
        return Memory(total, free, held=torch.cuda.memory_reserved(self.device))

    def peak_memory_of(self, work: Callable[[], None]) -> int:
        """The most bytes that torch takes from the GPU for `work`, beyond what it holds now."""
        before = self.memory().held
        torch.cuda.reset_peak_memory_stats(self.device)
        work()
        torch.cuda.synchronize(self.device)
        return torch.cuda.max_memory_reserved(self.device) - before

    def begin_step(self) -> DeviceStep:
        return _Step()

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """Captures `work` as a CUDA graph. All graphs share one memory pool, so none may keep results in it.

        Work that syncs with the host, as some mixtures of experts do, cannot be captured and runs eagerly.
        """
        self._capture_stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._capture_stream):
                work()  # warm up: Triton may not compile, nor cuBLAS initialise, during a capture
                if _synchronises(work):
                    return work
        finally:
            torch.cuda.current_stream().wait_stream(self._capture_stream)
        graph = torch.cuda.CUDAGraph()
        # Dropping a graph frees its stream's cuBLAS workspace, so each graph gets a new one, from the pool.
        torch._C._cuda_clearCublasWorkspaces()
        try:
            with torch.cuda.graph(graph, self._graph_memory, self._capture_stream, "thread_local"):
                work()
        finally:
            torch._C._cuda_clearCublasWorkspaces()
        self._first_graph = self._first_graph or graph
        return graph.replay


class _Step:
    def __init__(self) -> None:
        self._began, self._forwarded, self._ended = (torch.cuda.Event(enable_timing=True) for _ in range(3))
        self._began.record()

    def end_forward(self) -> None:
        self._forwarded.record()

    def download(self, records: torch.Tensor) -> None:
        self._records = torch.empty(records.shape, dtype=records.dtype, pin_memory=True)
        self._records.copy_(records, non_blocking=True)
        self._ended.record()

    def wait(self) -> tuple[np.ndarray, float]:
        self._ended.synchronize()
        return self._records.numpy(), self._began.elapsed_time(self._forwarded) / 1000


def _synchronises(work: Callable[[], None]) -> bool:
    torch.cuda.set_sync_debug_mode("error")
    try:
        work()
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def find_gpu() -> Gpu | None:
    return Gpu() if torch.cuda.is_available() else None
