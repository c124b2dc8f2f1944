"""This process's place among those that `torchrun` started. A lone process is rank 0 of 1."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import distributed

T = TypeVar("T")
_GROUPS_JOINED = "monoreg/groups_joined"  # a counter in torchrun's store


def rank() -> int:
    return distributed.get_rank() if _joined() else 0


def world_size() -> int:
    return distributed.get_world_size() if _joined() else 1


def from_first(value: T) -> T:
    """Rank 0's `value`, on every rank, so that all take the same branch."""
    box = [value]
    if world_size() > 1:
        distributed.broadcast_object_list(box)
    return box[0]


def from_all(value: T) -> list[T]:
    """Every rank's `value`, on every rank."""
    values = [value] * world_size()
    if world_size() > 1:
        distributed.all_gather_object(values, value)
    return values


@contextmanager
def joined() -> Iterator[None]:
    """Join the process group for the length of the block, if `torchrun` set one up."""
    if not (distributed.is_available() and distributed.is_torchelastic_launched()):
        yield
        return
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    # NCCL takes neither CPU tensors nor two ranks on one GPU; Gloo takes both.
    nccl = distributed.is_nccl_available() and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) <= gpus
    _join("cpu:gloo,cuda:nccl" if nccl else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def _join(backend: str) -> None:
    """Join under new keys, since torchrun's store keeps the addresses of ranks that have died."""
    store, own_rank, size = next(distributed.rendezvous("env://"))
    keys = distributed.PrefixStore(f"monoreg/{store.add(_GROUPS_JOINED, 0)}", store)
    distributed.init_process_group(backend, store=keys, rank=own_rank, world_size=size)
    if own_rank == 0:  # Gloo has connected all ranks by now, so each has read the count.
        store.add(_GROUPS_JOINED, 1)


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()
