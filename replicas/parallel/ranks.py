"""The ranks of one replica, and how they talk. Tensors go by NCCL between GPUs, and all else by gloo."""

import socket
from datetime import timedelta
from functools import cached_property
from typing import Any

import torch
import torch.distributed
from torch.nn.functional import pad

from replicas.ipc.messages import Meeting

dist: Any = torch.distributed  # its stubs lack most of what groups are made with

_MEETING_TIME = timedelta(minutes=10)
_LOADING_TIME = timedelta(hours=1)
# A follower waits for the next step for as long as no request comes. The engine's own watch finds a hang.
_FOR_EVER = timedelta(days=3650)
_SENT_DTYPES = (torch.int64, torch.uint8, torch.float32, torch.float16, torch.bfloat16)
_MOST_DIMENSIONS = 3


def share_of(size: int, rank: int, count: int) -> range:
    """All shares but the last have one length."""
    length = -(-size // count)
    return range(min(rank * length, size), min((rank + 1) * length, size))


class Ranks:
    """One rank that has no others to talk to. It gives the right shapes, which is all that a probe needs."""

    def __init__(self, count: int, rank: int = 0) -> None:
        self.count, self.rank = count, rank

    def share_of(self, size: int) -> range:
        return share_of(size, self.rank, self.count)

    def summed(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def gathered(self, tensor: torch.Tensor, size: int) -> torch.Tensor:
        """The shares side by side, in the last dimension."""
        return pad(tensor, (0, size - tensor.shape[-1]))


class JoinedRanks(Ranks):
    def __init__(self, store: Any, host: str, count: int, rank: int) -> None:
        super().__init__(count, rank)
        self._store, self._host = store, host

    @classmethod
    def lead(cls, host: str, count: int) -> tuple["JoinedRanks", Meeting]:
        """Given no socket, torch would listen on every interface."""
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        port = listener.getsockname()[1]
        store = dist.TCPStore(
            host, port, count, True, _MEETING_TIME, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return cls(store, host, count, rank=0), Meeting(host, port, count)

    @classmethod
    def follow(cls, meeting: Meeting, host: str, rank: int) -> "JoinedRanks":
        store = dist.TCPStore(meeting.host, meeting.port, meeting.ranks, timeout=_MEETING_TIME)
        return cls(store, host, meeting.ranks, rank)

    def meet(self) -> None:
        """Returns once all have come. From then on, one that dies makes the others' calls fail."""
        self._store.set(f"here {self.rank}", "")
        self._store.wait([f"here {rank}" for rank in range(self.count)])
        options = dist.ProcessGroupGloo._Options()
        options._devices, options._timeout = [dist.ProcessGroupGloo.create_device(self._host)], _FOR_EVER
        self._gloo: Any = dist.ProcessGroupGloo(
            dist.PrefixStore("gloo", self._store), self.rank, self.count, options
        )

    def summed(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.numel():
            self._group_for(tensor).allreduce([tensor := tensor.contiguous()]).wait()
        return tensor

    def gathered(self, tensor: torch.Tensor, size: int) -> torch.Tensor:
        own = pad(tensor, (0, len(share_of(size, 0, self.count)) - tensor.shape[-1])).contiguous()
        shares = [torch.empty_like(own) for _ in range(self.count)]
        if own.numel():
            self._group_for(own).allgather([shares], [own]).wait()
        return torch.cat(shares, dim=-1)[..., :size].contiguous()

    def least(self, number: int) -> int:
        """The first call once a rank has loaded. No health check runs yet, so it has its own deadline."""
        options = dist.AllreduceOptions()
        options.reduceOp, options.timeout = dist.ReduceOp.MIN, _LOADING_TIME
        self._gloo.allreduce([least := torch.tensor([number])], options).wait()
        return int(least)

    def send(self, tensor: torch.Tensor) -> None:
        """From the leader's host memory to all others'. Its dtype and its shape go first."""
        padding = [0] * (_MOST_DIMENSIONS - tensor.ndim)
        header = torch.tensor([_SENT_DTYPES.index(tensor.dtype), tensor.ndim, *tensor.shape, *padding])
        for each in (header, tensor.contiguous().view(-1).view(torch.uint8)):
            self._gloo.broadcast([each]).wait()

    def receive(self) -> torch.Tensor:
        self._gloo.broadcast([header := torch.empty(2 + _MOST_DIMENSIONS, dtype=torch.int64)]).wait()
        dtype, dimensions, *shape = header.tolist()
        tensor = torch.empty(shape[:dimensions], dtype=_SENT_DTYPES[dtype])
        self._gloo.broadcast([tensor.view(-1).view(torch.uint8)]).wait()
        return tensor

    def _group_for(self, tensor: torch.Tensor) -> Any:
        return self._nccl if tensor.is_cuda else self._gloo

    @cached_property
    def _nccl(self) -> Any:
        store = dist.PrefixStore("nccl", self._store)
        return dist.ProcessGroupNCCL(store, self.rank, self.count, dist.ProcessGroupNCCL.Options())
