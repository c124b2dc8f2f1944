from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from monoreg import Constraints, Domain, InputError, audit
from monoreg.models import MonotoneClassifier, MonotoneRegressor, SteeredEnsemble, load, save
from monoreg.models.steered.network import MemberNetworks
from monoreg.models.steered.scales import Factors

SMALL = partial(SteeredEnsemble, members=3, width=16, head=8)
BRIEF = replace(SteeredEnsemble.trainer, max_steps=40)


def table(rows=400, seed=0):
    random = np.random.default_rng(seed)
    x = pd.DataFrame(random.random((rows, 4)), columns=["up", "down", "wave", "noise"])
    x["shop"] = random.choice(list("abcde"), rows)
    y = x.up * (1 + 2 * (x.shop == "b")) - x.down + np.sin(6 * x.wave) * (x.shop < "c")
    return x, y + random.normal(0, 0.1, rows)


def regressor(**options):
    given = {"model": SMALL, "trainer": BRIEF, "random_state": 0} | options
    return MonotoneRegressor(increasing=["up"], decreasing=["down"], **given)


def test_random_weights_keep_the_order_outside_the_domain_too():
    box, constraints = Domain([0] * 4, [1] * 4), Constraints([0], [2])
    model = SMALL(constraints, box, outputs=2)
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_()
    x = torch.randn(20_000, 4)
    step = torch.rand(20_000, 4) ** 6 * torch.tensor([1.0, 0, -1, 0])
    gain = (model(x + step) - model(x)).detach()
    assert gain.min() >= 0
    assert gain.max() > 0
    assert audit(model, dict.fromkeys((0, 1), constraints), box).status == "proved"
    flipped = {key: -each for key, each in model.state_dict().items() if key.endswith(".scale")}
    model.load_state_dict(model.state_dict() | flipped)
    assert audit(model, {0: constraints}, box).status == "refuted"


def test_it_learns_interactions_of_free_and_constrained_columns():
    (x, y), (test, actual) = table(), table(seed=1)
    model = regressor(trainer=replace(BRIEF, max_steps=250)).fit(x, y)
    assert model.score(test, actual) > 0.93
    assert model.audit().status == "proved"


def test_held_out_rows_scale_down_columns_that_only_fit_noise(monkeypatch):
    absorb, factors = MemberNetworks.absorb, []
    monkeypatch.setattr(MemberNetworks, "absorb", lambda s, f: (factors.append(f), absorb(s, f)))
    random = np.random.default_rng(0)
    x = random.random((300, 8))
    y = np.sin(12 * x[:, 1]) + random.normal(0, 0.5, 300)
    trainer = replace(BRIEF, max_steps=200, validate_every=200)
    network = MonotoneRegressor(model=SMALL, trainer=trainer, random_state=0).fit(x, y).network_
    scales, features = factors[0].into_layers, network.networks.features
    of_signal = scales[(features.source_input() == 1) & features.is_piece()]
    assert scales[features.source_input() > 1].mean() < 0.7 * of_signal.mean()


def test_absorbing_factors_keeps_the_outputs():
    model = SMALL(Constraints([0], [2]), Domain([0] * 4, [1] * 4), outputs=2).networks
    for weight in model.parameters():
        weight.data.normal_(0, 0.3)
    features = model.features(torch.rand(4, 9))
    factors = Factors(*torch.rand(2, len(features)), *torch.rand(3))
    expected = model(features, factors)
    model.absorb(factors)
    torch.testing.assert_close(model(features), expected)


def test_the_first_layer_and_the_rest_make_up_the_model():
    model, x = SMALL(Constraints([0], [2]), Domain([0] * 4, [1] * 4), outputs=2), torch.rand(9, 4)
    for weight in model.parameters():
        weight.data.normal_(0, 0.3)
    layer = model.first_layer()
    torch.testing.assert_close(layer.rest(layer.features(x) @ layer.weight), model(x))
    moved = layer.features(x * torch.tensor([1, 1, 0.5, 1])) != layer.features(x)
    assert layer.source_input[moved.any(0)].unique().tolist() == [2]


def test_it_is_the_default_and_survives_saving(tmp_path):
    x, y = table(100)
    x.loc[::7, "up"] = np.nan
    model = regressor(model=None, loss="quantile", quantile=[0.2, 0.8]).fit(x, y)
    save(model, tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors")
    assert type(loaded.network_) is SteeredEnsemble
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))
    assert loaded.audit().status == "proved"


@pytest.mark.parametrize(
    ("columns", "increasing"),
    [(["up"], ["up"]), (["shop"], []), (["same"], []), (["same", "wave"], ["same"])],
)
def test_tables_without_free_constrained_or_varying_columns(columns, increasing):
    x, y = table(60)
    x = x.assign(same=1.0)[columns]
    model = MonotoneClassifier(increasing=increasing, model=SMALL, trainer=BRIEF).fit(x, y > 0.5)
    assert np.isfinite(model.predict_proba(x)).all()
    assert not increasing or model.audit().status == "proved"


def test_levels_of_a_tiny_table_are_learned():
    x, y = pd.DataFrame({"shop": list("abc") * 4}), np.tile([0.0, 5.0, 2.0], 4)
    assert MonotoneRegressor(random_state=0).fit(x, y).score(x, y) > 0.99


def test_rare_events_get_ramps_in_the_tails():
    random = np.random.default_rng(0)
    x = pd.DataFrame(random.random((20_000, 3)), columns=["up", "down", "age"])
    model = regressor(loss="poisson", trainer=replace(BRIEF, max_steps=1))
    rare = model.fit(x, random.poisson(0.03, len(x))).network_.architecture["layout"]
    rows = x.head(rare["rows"])
    common = model.fit(rows, random.poisson(5, len(rows))).network_.architecture["layout"]
    assert rare["rows"] < len(x) / 10
    assert dict(rare["numbers"])[2] > dict(common["numbers"])[2]


def test_levels_of_very_few_rows_are_scored_as_the_average_level():
    x, y = table()
    x.loc[:2, "shop"], y[:3] = ["x", "x", "y"], 9.0
    model, row = regressor().fit(x, y), x.head(1)
    with pytest.warns(UserWarning, match="did not see"):
        assert model.predict(row) == model.predict(row.assign(shop="unseen"))


@pytest.mark.parametrize("shapes", [{"convex": [0], "concave": [1]}, {"concave": [0, 2]}])
def test_curvature_holds_for_random_weights(shapes):
    box, constraints = Domain([0] * 4, [1] * 4), Constraints([0], **shapes)
    model = SMALL(constraints, box).double().requires_grad_(False)
    for weight in model.parameters():
        weight.normal_()
    for shape, sign in (("convex", 1), ("concave", -1)):
        for column in shapes.get(shape, ()):
            x, step = torch.randn(2000, 4).double(), torch.eye(4)[column] * torch.rand(2000, 1)
            bend = sign * (model(x + step) + model(x - step) - 2 * model(x))
            assert bend.min() > -1e-9
            assert bend.max() > 0.01
    assert audit(model, constraints, box).status == "proved"


def test_a_fit_depends_on_its_seed_alone():
    x, y = table(100)
    state = torch.get_rng_state()
    first = regressor().fit(x, y).predict(x)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(5)
    np.testing.assert_array_equal(regressor().fit(x, y).predict(x), first)


def test_it_fits_when_float64_is_the_default():
    x, y = table(100)
    torch.set_default_dtype(torch.float64)
    try:
        assert regressor().fit(x, y).score(x, y) > 0.5
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_resumed_fit_equals_one_that_was_left_alone(tmp_path):
    def stop(figures):
        if figures["step"] == 30:
            raise KeyboardInterrupt

    x, y = table(100)
    model, path = regressor(trainer=replace(BRIEF, checkpoint_seconds=0)), tmp_path / "state.pt"
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, y, log=stop, checkpoint=path)
    log = []
    resumed = model.fit(x, y, log=log.append, checkpoint=path).predict(x)
    assert log[0]["step"] == 30
    np.testing.assert_array_equal(resumed, model.fit(x, y).predict(x))


def test_validation_rows_that_the_user_gives_are_not_trained_on():
    x, y = table(100)
    trainer = replace(BRIEF, validate_every=40)
    fits = [regressor(trainer=trainer).fit(x, y, validation=(x, y + k)) for k in (0, 9)]
    np.testing.assert_array_equal(*(each.predict(x) for each in fits))


def test_other_shapes_are_refused_by_name():
    with pytest.raises(InputError, match="SteeredEnsemble cannot keep `slopes`"):
        SteeredEnsemble(Constraints(slopes={0: (0, 1)}), Domain([0], [1]))
