from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from monoreg.training import Supervised, Trainer
from monoreg.training.threads import LARGE_WORK, one_thread, threads_for


@pytest.fixture(autouse=True)
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def test_large_work_gets_the_users_threads_back_inside_small_work():
    with one_thread():
        with threads_for(LARGE_WORK):
            assert torch.get_num_threads() == 2
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == 2


def test_blocks_in_several_threads_leave_the_number_as_it_was():
    barrier = Barrier(2)

    def work(_):
        with one_thread():
            barrier.wait()
        return torch.get_num_threads()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, range(2))) == [2, 2]
    assert torch.get_num_threads() == 2


def test_a_small_model_trains_on_one_thread():
    x, seen = torch.rand(8, 2), []
    task = Supervised(nn.Linear(2, 2), nn.functional.mse_loss, (x, x))
    Trainer(epochs=1).fit(
        task, TensorDataset(x, x), log=lambda _: seen.append(torch.get_num_threads())
    )
    assert (seen, torch.get_num_threads()) == ([1], 2)
