import os

import numpy as np
import pytest
import torch

os.environ["WANDB_MODE"] = "offline"
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MPLBACKEND"] = "Agg"
torch.set_num_threads(1)
pytest_plugins = ["image_files"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    np.random.seed(0)  # what an estimator draws from when it has no random_state


@pytest.fixture
def monoreg_cli(capsys, tmp_path, monkeypatch):
    """Runs the program in this process, in an empty folder. Gives (status, stdout, stderr)."""
    from monoreg.cli.main import main

    monkeypatch.chdir(tmp_path)

    def call(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return call
