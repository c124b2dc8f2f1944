import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from monoreg.training import ranks

WORKER = Path(__file__).with_name("ddp_worker.py")


def torchrun(*words, cwd):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, *words]
    return subprocess.run(
        command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True, timeout=600
    )


@pytest.mark.slow
def test_two_ranks_give_the_gradients_of_one_process(tmp_path):
    subprocess.run([sys.executable, WORKER, "alone"], cwd=tmp_path, check=True)
    torchrun(WORKER, "rank", cwd=tmp_path)
    alone, first, second = (
        torch.load(tmp_path / f"{name}.pt") for name in ("alone0", "rank0", "rank1")
    )
    assert all(any(each.any() for each in found) for found in alone["gradients"].values())
    torch.testing.assert_close(first["gradients"], alone["gradients"])
    torch.testing.assert_close(second["gradients"], alone["gradients"])
    assert not torch.equal(first["points"], second["points"])


@pytest.mark.slow
def test_only_one_rank_writes(tmp_path):
    done = torchrun("-m", "monoreg", "train", "method=mixup", "trainer.max_steps=20", cwd=tmp_path)
    assert done.stdout.count("Report:") == 1
    assert len(pd.read_csv(tmp_path / "outputs/results.csv")) == 1
    assert len(list(tmp_path.glob("outputs/wandb/offline-run-*"))) == 2  # the run, and the table


@pytest.mark.parametrize(
    ("gpus", "calls"), [(0, ["gloo"]), (1, [0, "gloo"]), (2, [1, "cpu:gloo,cuda:nccl"])]
)
def test_the_backend_and_the_gpu_suit_the_host(monkeypatch, gpus, calls):
    seen = []
    for name, value in {"LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "set_device", seen.append)
    monkeypatch.setattr(torch.distributed, "is_torchelastic_launched", lambda: True)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    monkeypatch.setattr(torch.distributed, "init_process_group", seen.append)
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: None)
    with ranks.joined():
        assert seen == calls
