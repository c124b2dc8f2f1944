from dataclasses import replace

import numpy as np

from monoreg.models import MonotoneRegressor, SteeredEnsemble
from monoreg.models.steered.network import MemberNetworks


def fit(monkeypatch, x, y):
    """The model, and the share that its ridge got."""
    mix_in, shares = MemberNetworks.mix_in, []

    def recorded(self, share, *rest):
        shares.append(share)
        mix_in(self, share, *rest)

    monkeypatch.setattr(MemberNetworks, "mix_in", recorded)
    trainer = replace(SteeredEnsemble.trainer, max_steps=200)
    model = MonotoneRegressor(increasing=[0, 1], trainer=trainer, random_state=0).fit(x, y)
    monkeypatch.undo()  # The audit trusts no class that was changed.
    return model, *shares


def linear_table(second_slope):
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 8))
    return x, x @ np.r_[1, second_slope, np.ones(6)] + random.normal(0, 1, 60)


def test_few_noisy_rows_lean_on_the_ridge(monkeypatch):
    assert fit(monkeypatch, *linear_table(1))[1] > 0.5


def test_the_ridge_keeps_a_constraint_that_the_data_go_against(monkeypatch):
    x, y = linear_table(-1)
    model, share = fit(monkeypatch, x, y)
    assert share > 0.1
    assert (model.predict(x + np.eye(8)[1]) >= model.predict(x)).all()
    assert model.audit().status == "proved"


def test_columns_that_interact_leave_the_ridge_out(monkeypatch):
    x = np.random.default_rng(0).normal(size=(400, 4))
    assert fit(monkeypatch, x, x[:, 2] * x[:, 3])[1] < 0.1
