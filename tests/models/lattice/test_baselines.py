from importlib.resources import files

import pytest
import torch
from hydra.utils import instantiate
from lattice_checks import scramble, train, worst_drop
from omegaconf import OmegaConf

from monoreg import Constraints, Domain, InputError, audit
from monoreg.layers import Lattice
from monoreg.layers.kronecker import KroneckerLattice
from monoreg.models import (
    Crystals,
    LipschitzNetwork,
    MinMaxNetwork,
    MonotoneMLP,
    PositiveMLP,
    SmoothMinMaxNetwork,
    load,
    save,
)
from monoreg.models.fitting.learner import EncodedRows, FitContext
from monoreg.models.fitting.objectives import Logistic
from monoreg.models.lattice.crystals import crystallize
from monoreg.training import Trainer

DIRECTIONS = [1, 0, -1, 0, 1, 0]
CONSTRAINTS, DOMAIN = Constraints.from_directions(DIRECTIONS), Domain([0] * 6, [1] * 6)
NAMES = [
    "dln",
    "dln_paper",
    "dln_paper_nine",
    "crystals",
    "min_max",
    "positive_mlp",
    "monotone_mlp",
    "lipschitz",
    "smooth_min_max",
    "kronecker",
]


def configured(name, x, y):
    config = OmegaConf.create(files("monoreg.conf").joinpath("model", f"{name}.yaml").read_text())
    targets = {"targets": y} if name == "crystals" else {}
    return instantiate(config)(CONSTRAINTS, DOMAIN, data=x, **targets)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_each_configured_model_learns_is_monotone_is_proved_and_saves(name, tmp_path):
    x = torch.rand(128, 6)
    y = x[:, :1] - x[:, 2:3] - x[:, 1:2] - 0.3 * x[:, 4:5]
    model = configured(name, x, y)
    steps = 400 if name == "dln_paper_nine" else 200  # Each wide calibrator starts nearly flat.
    assert train(model, x, y, steps, torch.optim.Adam(model.parameters(), 0.01)) < 0.5 * y.var()
    assert worst_drop(model.eval(), DIRECTIONS, x[:20]) < 1e-4
    assert audit(model, CONSTRAINTS, DOMAIN).status == "proved"
    save(model, tmp_path / "model.safetensors")
    assert torch.equal(load(tmp_path / "model.safetensors")(x), model(x))
    assert torch.equal(model(3 * x - 1), model((3 * x - 1).clamp(0, 1)))
    assert worst_drop(scramble(model.double()), DIRECTIONS, x[:20].double()) < 1e-12


@pytest.mark.parametrize("name", ["lipschitz", "smooth_min_max", "kronecker"])
def test_baselines_are_proved_for_any_weights_and_only_for_their_own_directions(name):
    model = scramble(configured(name, None, None), 0.5)
    assert audit(model, CONSTRAINTS, DOMAIN).status == "proved"
    assert audit(model, Constraints(decreasing=[0]), DOMAIN).status == "refuted"
    with pytest.raises(InputError, match="cannot keep `convex`"):
        type(model)(Constraints([0], convex=[0]), DOMAIN)


def test_a_lipschitz_net_has_slopes_up_to_twice_its_constant():
    x = torch.linspace(0, 1, 64)[:, None]
    model = LipschitzNetwork(Constraints([0]), Domain([0], [1]), hidden=[16, 16], lipschitz=1.5)
    train(model, x, (x > 0.5).float() - 0.2 * x, 200)
    slopes = 63 * model(x).diff(dim=0)
    assert -1e-4 < slopes.min() < 0.1 and 2.8 < slopes.max() < 3 + 1e-4
    model.body.directions.fill_(0.5)
    model.body.first.data.fill_(-2)
    assert model.body.guarantee().signs.isnan().all()  # g may now outweigh the added term.
    model.body.directions.fill_(1)
    assert model.body.guarantee().signs.tolist() == [[1]]
    model.body.later[0].data[0, 0] = torch.nan
    assert model.body.guarantee().signs.isnan().all()


def test_a_sharp_smooth_min_max_is_the_min_of_maxes_of_planes():
    model, x = SmoothMinMaxNetwork(Constraints([0], [1]), Domain([0, 0], [1, 1])), torch.rand(9, 2)
    model.log_sharpness.data.fill_(12)
    planes = x @ (model.weight.exp() * torch.tensor([1, -1])).T + model.bias
    torch.testing.assert_close(model(x)[:, 0], planes.view(9, 6, 6).amax(2).amin(1))


def test_a_kronecker_lattice_equals_the_full_lattice_through_its_vertices():
    factored = scramble(KroneckerLattice(3, [1, -1, 0], terms=3, size=3).double())
    full, x = Lattice(3, [1, -1, 0], size=3, bounds=None).double(), torch.rand(50, 3)
    full.weight.data[0] = factored(torch.cartesian_prod(*[torch.tensor([0, 0.5, 1])] * 3))[:, 0]
    torch.testing.assert_close(full(x), factored(x))


def test_the_papers_net_starts_as_the_paper_says():
    model = configured("dln_paper", None, None)
    weights = model.layers[1].coefficients()
    assert weights[weights != 0].abs().mean().item() == pytest.approx(2, abs=0.1)
    assert (model.layers[1].bias == -6).all()
    assert model.layers[2].curve(0)[0][[0, -1]].tolist() == [-100, 100]


@pytest.mark.parametrize("binary", [False, True])
def test_crystals_groups_the_features_that_interact(binary):
    x = torch.rand(3000, 6)
    y = 8 * ((x[:, 1] - 0.5) * (x[:, 5] - 0.5) + x[:, 0] * x[:, 3]) + x[:, 4] - x[:, 2]
    y = (y - 2).sigmoid().bernoulli() if binary else y
    # As many rows again, of no weight to speak of, in which other pairs interact.
    other = 40 * ((x[:, 1] - 0.5) * (x[:, 3] - 0.5) + x[:, 0] * x[:, 4])
    y = torch.cat([y, (other - 10).sigmoid().bernoulli() if binary else other])
    rows = EncodedRows(x.repeat(2, 1), y, torch.tensor([1] * 3000 + [1e-6] * 3000))
    given = {"data": rows.x, "targets": rows.y, "weights": rows.weight}
    if binary:
        given = {"context": FitContext(CONSTRAINTS, DOMAIN, Logistic(), rows, rows)}
    model = Crystals(CONSTRAINTS, DOMAIN, lattices=3, lattice_inputs=2, **given)
    assert sorted(model.architecture["groups"]) == [[0, 3], [1, 5], [2, 4]]


def test_crystals_first_fit_guesses_no_loss_and_keeps_to_its_device_and_generator(monkeypatch):
    fits, x = [], torch.rand(50, 6)
    monkeypatch.setattr(Trainer, "fit", lambda self, task, data: fits.append((self, task.loss)))
    torch.manual_seed(1)
    model = Crystals(CONSTRAINTS, DOMAIN, data=x, targets=x[:, 0].round())
    after = torch.get_rng_state()
    assert {trainer.device for trainer, _ in fits} == {"cpu"}
    assert fits[0][1](torch.tensor([[4.0]]), torch.ones(1), torch.ones(1)) == 9
    torch.manual_seed(1)
    Crystals(CONSTRAINTS, DOMAIN, groups=model.architecture["groups"], data=x)
    assert torch.equal(torch.get_rng_state(), after)
    rows = EncodedRows(x, x[:, 0].round(), torch.ones(50))
    context = FitContext(
        CONSTRAINTS, DOMAIN, Logistic(), rows, rows, trainer=Trainer(device="meta")
    )
    Crystals(CONSTRAINTS, DOMAIN, context=context)
    assert (fits[-1][0].device, fits[-1][1]) == ("meta", context.objective.mean)


@pytest.mark.parametrize(
    ("features", "count", "axes"), [(9, 3, 3), (4, 7, 4), (30, 20, 5), (1, 2, 1)]
)
def test_every_feature_has_a_place_and_no_lattice_has_one_twice(features, count, axes):
    strength = torch.rand(features, features) ** 8
    groups = crystallize(torch.rand(features) ** 8, strength + strength.T, count, axes)
    assert [len(set(group)) for group in groups] == [axes] * count
    assert set().union(*groups) == set(range(features))


def test_min_max_is_the_max_of_mins_of_planes():
    model, x = MinMaxNetwork(CONSTRAINTS, DOMAIN, groups=2, group_size=2), torch.rand(9, 6)
    a, b, c, d = model.planes(x).unbind(1)
    assert torch.equal(model(x)[:, 0], torch.maximum(torch.minimum(a, b), torch.minimum(c, d)))


def test_monotone_mlp_fits_a_concave_curve_that_a_positive_mlp_cannot():
    x = torch.linspace(0, 1, 64)[:, None]
    y, arguments = (4 * x).clamp(max=1), (Constraints([0]), Domain([0], [1]))
    assert train(MonotoneMLP(*arguments, hidden=[16, 16]), x, y, 300) < 0.1 * y.var()
    assert train(PositiveMLP(*arguments, hidden=[16, 16]), x, y, 300) > 0.4 * y.var()


def test_bad_arguments_are_named():
    with pytest.raises(InputError, match="data= and targets="):
        Crystals(CONSTRAINTS, DOMAIN, data=torch.rand(9, 6))
    with pytest.raises(InputError, match="9 finite numbers"):
        Crystals(CONSTRAINTS, DOMAIN, data=torch.rand(9, 6), targets=[1, 2])
    with pytest.raises(InputError, match="list of widths"):
        PositiveMLP(CONSTRAINTS, DOMAIN, hidden=[])
    with pytest.raises(InputError, match="even widths"):
        LipschitzNetwork(CONSTRAINTS, DOMAIN, hidden=[7])
