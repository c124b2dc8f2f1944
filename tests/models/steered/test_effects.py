from dataclasses import replace
from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from monoreg import Constraints, Domain, audit
from monoreg.data.stored import StoredRows
from monoreg.models import (
    MonotoneClassifier,
    MonotoneRegressor,
    SteeredEnsemble,
    export_onnx,
    load,
    save,
)
from monoreg.models.steered.effects.lookup import EffectTable, RandomEffects

SMALL = partial(SteeredEnsemble, members=4, width=16, head=8)
BRIEF = replace(SteeredEnsemble.trainer, max_steps=100)
NOISE = 0.5


def visits(rows=3000, seed=0, spread=1.0):
    """Each of 300 days has an effect of its own, and is known by its month and its day alone."""
    random = np.random.default_rng(seed)
    x = pd.DataFrame({"up": random.integers(0, 9, rows), "size": random.random(rows)})
    x = x.assign(month=random.integers(0, 10, rows), day=random.integers(0, 30, rows))
    of_days = np.random.default_rng(99).normal(0, spread, (10, 30))
    return x, x.up / 4 + of_days[x.month, x.day] + random.normal(0, NOISE, rows)


def piece(seed, which):
    return tuple(part.iloc[which] for part in visits(1000, seed))


def regressor(**options):
    given = {"model": SMALL, "trainer": BRIEF, "random_state": 0} | options
    return MonotoneRegressor(increasing=["up"], **given)


def error(model, x, y):
    return np.mean((model.predict(x) - y) ** 2)


@pytest.fixture(scope="module")
def fitted():
    return regressor().fit(*visits())


def test_a_combination_of_values_gets_the_effect_that_the_networks_miss(fitted):
    without = regressor(model=partial(SMALL, random_effects=False)).fit(*visits())
    assert without.network_.effects.tables == 0
    assert error(fitted, *visits(seed=1)) < 1.3 * NOISE**2 < error(without, *visits(seed=1)) / 2
    assert sorted(fitted.network_.effects.inputs.tolist()) == [2, 3]
    assert fitted.audit().status == "proved"


@pytest.mark.parametrize("seed", range(3))
def test_noise_gets_no_effects(seed):
    assert regressor().fit(*visits(1000, seed, spread=0)).network_.effects.tables == 0


def test_groups_that_are_held_out_whole_get_no_effects():
    x, y = visits()
    model = regressor().fit(x, y, groups=30 * x.month + x.day)
    assert model.network_.effects.tables == 0


def test_validation_rows_on_which_the_effects_fail_keep_them_out():
    alike, later = visits(500, seed=1), visits(500, seed=1, spread=0)
    assert regressor().fit(*visits(), validation=alike).network_.effects.tables > 0
    assert regressor().fit(*visits(), validation=later).network_.effects.tables == 0


def test_streamed_rows_count_for_the_effects():
    pieces = [StoredRows(1000, partial(piece, seed)) for seed in (2, 3, 4, 5)]
    model = regressor().fit(*visits(400), validation=visits(1000, seed=6), more_rows=pieces)
    assert error(model, *visits(seed=1)) < 1.3 * NOISE**2


def test_a_spike_in_a_constrained_column_is_not_followed():
    x, y = visits(spread=0)
    with pytest.warns(UserWarning, match="against the constraint"):
        model = regressor().fit(x, y + 5 * (x.up == 3))
    assert np.diff(model.predict(x.iloc[[0] * 9].assign(up=range(9)))).min() >= 0


def test_a_spike_is_learned_for_classes_and_the_value_of_one_row_is_not_kept():
    random = np.random.default_rng(0)
    amount = np.r_[random.integers(0, 200, 4000), random.uniform(0, 200, 100)]
    y = random.random(len(amount)) < np.where(amount % 20 == 7, 0.9, 0.1)
    model = MonotoneClassifier(model=SMALL, trainer=BRIEF, random_state=0).fit(amount[:, None], y)
    beside, at_spike = model.response([[106], [107]])
    assert beside < 0.3 < 0.6 < at_spike
    kept = model.network_.effects.values[0, :-1]
    assert len(kept) == 200
    assert (kept == kept.round()).all()


def test_held_out_outputs_have_the_effects_but_not_the_rows_own_targets():
    x, y = visits()
    model = regressor(loss="quantile", quantile=[0.1, 0.9]).fit(x, y)
    test, actual = visits(seed=1)
    low, high = model.predict(test).T
    assert np.mean((low < actual) & (actual < high)) == pytest.approx(0.8, abs=0.05)
    assert np.mean(high - low) < 4 * NOISE


def test_the_effects_survive_saving_and_a_state_dict(fitted, tmp_path):
    x, _ = visits(50, seed=1)
    save(fitted, tmp_path / "model.safetensors")
    np.testing.assert_array_equal(
        load(tmp_path / "model.safetensors").predict(x), fitted.predict(x)
    )
    fresh = SteeredEnsemble(**fitted.network_.architecture).double()
    fresh.load_state_dict(fitted.network_.state_dict())
    assert torch.equal(fresh(fitted.encode(x).double()), fitted.network_(fitted.encode(x).double()))


def test_the_first_layer_and_the_contributions_hold_the_effects(fitted):
    x, _ = visits(20, seed=1)
    layer, inputs = fitted.network_.first_layer(), fitted.encode(x).double()
    found = layer.rest(layer.features(inputs) @ layer.weight)
    torch.testing.assert_close(found, fitted.network_(inputs))
    np.testing.assert_allclose(fitted.explain(x).sum(axis=1), fitted.predict(x))


@pytest.mark.slow
def test_the_effects_are_exported(fitted, tmp_path):
    x = visits(500, seed=1)[0].astype(float)
    x.loc[:3, "day"] = [0.5, -3, 99, 28.5]
    export_onnx(fitted, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(None, {name: x[name].to_numpy() for name in x})
    np.testing.assert_allclose(found, fitted.predict(x), atol=1e-6)


def table(inputs, values, effects):
    return EffectTable(inputs, np.float32(values), np.float32(effects)[:, None, None])


def test_unknown_values_and_combinations_add_nothing():
    tables = [table((2,), [[0.1], [-5]], [1, 2]), table((0, 2), [[3, 0.1], [4, 7]], [10, 20])]
    x = torch.tensor([[3, 0, 0.1], [4, 0, 0.1], [4, 0, 7], [3, 0, 7], [9, 0, -5], [4, 0, np.inf]])
    for dtype in (torch.float32, torch.float64):
        effects = RandomEffects(1).fill(tables).to(dtype)
        assert effects(x.to(dtype).T).tolist() == [[11, 1, 20, 0, 2, 0]]


def test_a_state_with_effects_of_a_constrained_input_is_not_proved():
    box, constraints = Domain([0, 0], [1, 1]), Constraints([0])
    model = SMALL(constraints, box)
    model.effects.fill([table((1,), [[0.5]], [9])])
    assert audit(model, constraints, box).status == "proved"
    model.effects.fill([table((0,), [[0.5]], [9])])
    assert audit(model, constraints, box, budget=1).status != "proved"
