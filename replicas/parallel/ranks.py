"""Collectives between a replica's ranks. GPU tensors go by NCCL, and everything else by gloo."""

import socket
from datetime import timedelta
from functools import cached_property
from typing import Any

import torch
import torch.distributed
from torch.nn.functional import pad

from replicas.ipc.messages import Meeting

dist: Any = torch.distributed  # its stubs lack most of what groups are made with

_RENDEZVOUS_TIMEOUT = timedelta(minutes=10)
_LOADING_TIMEOUT = timedelta(hours=1)
# A follower waits for the next step for as long as the server is idle. The engine's watchdog finds hangs.
_NO_TIMEOUT = timedelta(days=3650)
_SENT_DTYPES = (torch.int64, torch.uint8, torch.float32, torch.float16, torch.bfloat16)
_MOST_DIMENSIONS = 3


def share_of(size: int, rank: int, count: int) -> range:
    """The indices in one rank's shard. Only the last shards may be shorter."""
    length = -(-size // count)
    return range(min(rank * length, size), min((rank + 1) * length, size))


class Ranks:
    """A rank without peers. Its collectives only return the right shapes, which is all that a probe needs."""

    def __init__(self, count: int, rank: int = 0) -> None:
        self.count, self.rank = count, rank

    def share_of(self, size: int) -> range:
        return share_of(size, self.rank, self.count)

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def all_gather(self, tensor: torch.Tensor, size: int) -> torch.Tensor:
        """Concatenates the ranks' shards along the last dimension."""
        return pad(tensor, (0, size - tensor.shape[-1]))


class JoinedRanks(Ranks):
    def __init__(self, store: Any, host: str, count: int, rank: int) -> None:
        super().__init__(count, rank)
        self._store, self._host = store, host

    @classmethod
    def lead(cls, host: str, count: int) -> tuple["JoinedRanks", Meeting]:
        """Starts rank 0's store. We bind its socket, or torch would listen on every interface."""
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        port = listener.getsockname()[1]
        store = dist.TCPStore(
            host,
            port,
            count,
            True,
            _RENDEZVOUS_TIMEOUT,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        return cls(store, host, count, rank=0), Meeting(host, port, count)

    @classmethod
    def follow(cls, meeting: Meeting, host: str, rank: int) -> "JoinedRanks":
        store = dist.TCPStore(meeting.host, meeting.port, meeting.ranks, timeout=_RENDEZVOUS_TIMEOUT)
        return cls(store, host, meeting.ranks, rank)

    def meet(self) -> None:
        """Blocks until all ranks have joined. After that, a rank's death makes the others' calls fail."""
        self._store.set(f"here {self.rank}", "")
        self._store.wait([f"here {rank}" for rank in range(self.count)])
        options = dist.ProcessGroupGloo._Options()
        options._devices, options._timeout = [dist.ProcessGroupGloo.create_device(self._host)], _NO_TIMEOUT
        self._gloo: Any = dist.ProcessGroupGloo(
            dist.PrefixStore("gloo", self._store), self.rank, self.count, options
        )

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.numel():
            self._group_for(tensor).allreduce([tensor := tensor.contiguous()]).wait()
        return tensor

    def all_gather(self, tensor: torch.Tensor, size: int) -> torch.Tensor:
        own = pad(tensor, (0, len(share_of(size, 0, self.count)) - tensor.shape[-1])).contiguous()
        shares = [torch.empty_like(own) for _ in range(self.count)]
        if own.numel():
            self._group_for(own).allgather([shares], [own]).wait()
        return torch.cat(shares, dim=-1)[..., :size].contiguous()

    def all_reduce_min(self, number: int) -> int:
        """A rank's first collective after loading. No health check runs yet, so it has its own timeout."""
        options = dist.AllreduceOptions()
        options.reduceOp, options.timeout = dist.ReduceOp.MIN, _LOADING_TIMEOUT
        self._gloo.allreduce([least := torch.tensor([number])], options).wait()
        return int(least)

    def send(self, tensor: torch.Tensor) -> None:
        """Broadcasts a host tensor from rank 0. A header with its dtype and shape goes first."""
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
