import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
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
    monkeypatch.setattr(ranks, "_join", seen.append)
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: None)
    with ranks.joined():
        assert seen == calls


KILLED_ONCE = """
import os, signal, sys
from pathlib import Path
from monoreg.cli.main import main
from monoreg.training.state import TrainingState

advance = TrainingState.advance

def advance_or_die(state, loss):
    if os.environ["RANK"] == "1":
        with open("steps.txt", "a") as steps:
            print(state.step, file=steps)
        if state.step == 50 and not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
    advance(state, loss)

TrainingState.advance = advance_or_die
sys.exit(main(sys.argv[1:]))
"""


@pytest.mark.slow
def test_ranks_stream_a_folder_and_a_killed_one_costs_the_steps_since_the_checkpoint(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"km": random.random(4000), "part": np.arange(4000) // 1000})
    rows["fare"] = 5 * rows["km"] + rows["part"] + random.normal(0, 0.1, 4000)
    rows.to_parquet(tmp_path / "rows", partition_cols=["part"])
    (tmp_path / "killed_once.py").write_text(KILLED_ONCE)
    data = ["data=table", "data.path=rows", "data.target=fare", "data.sample_rows=400"]
    steps = ["trainer.max_steps=200", "trainer.validate_every=20", "trainer.checkpoint_seconds=0"]
    words = [*data, "data.increasing=[km]", *steps, "logger=none", "~experiment.review"]
    torchrun("--max-restarts=1", "killed_once.py", "train", *words, cwd=tmp_path)
    taken = list(map(int, (tmp_path / "steps.txt").read_text().split()))
    assert [step for step in taken if step] == [*range(1, 51), *range(40, 200)]
    (result,) = pd.read_csv(tmp_path / "outputs/results.csv").itertuples()
    assert result.status == "proved"
    assert result.test < 0.13  # The noise is 0.1, and each rank has seen only some of the parts.
