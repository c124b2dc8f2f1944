"""Estimators, model files and resumed runs on a simulated accelerator."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from awkward import mlp
from torch import nn
from torch.utils.data import TensorDataset

from monoreg import (
    BoundPenalty,
    Constraints,
    Domain,
    GradientPenalty,
    MixupSampler,
    Regularized,
    audit,
)
from monoreg.models import MLP, DeepLatticeNetwork, MonotoneRegressor, SteeredEnsemble, load, save
from monoreg.training import Supervised, Trainer

SMALL_MLP = partial(MLP, hidden=[4])
MIXUP = partial(GradientPenalty.over, sampler=partial(MixupSampler, n=32))
ESTIMATORS = {
    "default": {},
    "mixup": {"model": SMALL_MLP, "penalty": MIXUP},
    "bound": {"model": SMALL_MLP, "penalty": BoundPenalty},
    "lattices": {"model": partial(DeepLatticeNetwork, lattices=2, lattice_inputs=2)},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_fits_and_is_saved_and_audited(accelerator, name, tmp_path):
    x = pd.DataFrame(np.random.rand(60, 2), columns=["size", "age"])
    trainer = Trainer(max_steps=3, device=accelerator.device.type, progress=False)
    model = MonotoneRegressor(increasing=["size"], trainer=trainer, **ESTIMATORS[name])
    model.fit(x, x["size"] - x["age"])
    save(model, tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors")
    np.testing.assert_allclose(loaded.predict(x), model.predict(x), atol=1e-6)
    assert name == "mixup" or audit(loaded, budget=5).status == "proved"


def test_a_step_of_the_default_model_never_waits_for_the_device(cuda):
    def waits(steps):
        cuda.reset_counts()
        trainer = Trainer(max_steps=steps, validate_every=steps, device="cuda", progress=False)
        model = partial(SteeredEnsemble, members=2, width=4, head=4)
        x = np.random.default_rng(0).random((60, 2))
        MonotoneRegressor(increasing=[0], model=model, trainer=trainer).fit(x, x.sum(1))
        return cuda.synchronisations.total()

    assert waits(12) == waits(18) > 0  # From the twelfth step on, the scales learn too.


def test_a_network_is_saved_from_the_device(accelerator, tmp_path):
    net = SMALL_MLP(Constraints(increasing=[0]), Domain([0, 0], [1, 1])).to(accelerator.device)
    x = torch.rand(8, 2, device=accelerator.device)
    save(net, tmp_path / "net.safetensors")
    assert torch.equal(load(tmp_path / "net.safetensors").to(x.device)(x), net(x))


def test_a_resumed_run_ends_as_one_that_was_left_alone(accelerator, tmp_path):
    def fit(**options):
        torch.manual_seed(0)
        x = torch.rand(32, 4)
        penalty = MIXUP(Constraints(increasing=[0]), Domain.from_data(x))
        model = Regularized(mlp(nn.Tanh()), penalty, every=4)
        task = Supervised(model, nn.functional.mse_loss, validation=(x, -x[:, :1]))
        trainer = Trainer(
            max_steps=9, validate_every=3, checkpoint_seconds=0, device=accelerator.device.type
        )
        trainer.fit(task, TensorDataset(x, -x[:, :1]), **options)
        return model.state_dict()

    def interrupt(figures):
        if figures["step"] == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(log=interrupt, checkpoint=tmp_path / "checkpoint.pt")
    resumed, expected = fit(checkpoint=tmp_path / "checkpoint.pt"), fit()
    assert all(torch.equal(resumed[name], expected[name]) for name in expected)
