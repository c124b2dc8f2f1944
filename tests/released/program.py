"""A user's program, written against commit e437701. It uses every released name. Never edit it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import TensorDataset

from monoreg import (
    AdversarialSampler,
    BatchSampler,
    BoundPenalty,
    Constraints,
    Domain,
    GradientPenalty,
    GroupPenalty,
    InputError,
    LatentPenalty,
    LatentRankPenalty,
    MixupSampler,
    Regularized,
    Sampler,
    UniformSampler,
    audit,
    violation_rates,
)
from monoreg.data.table import Table, split
from monoreg.layers import (
    Calibrator,
    CategoricalCalibrator,
    ConstrainedLayer,
    Lattice,
    LinearEmbedding,
    plain_torch,
)
from monoreg.models import (
    MLP,
    Assembled,
    AutoLatticeNetwork,
    BoostedTrees,
    ConvClassifier,
    ConvVAE,
    Crystals,
    DeepLatticeNetwork,
    LatticeStack,
    MinMaxNetwork,
    MonotoneClassifier,
    MonotoneMLP,
    MonotoneRegressor,
    PositiveMLP,
    TwoTower,
    export_onnx,
    load,
    plot_calibration,
    plot_curves,
    plot_importance,
    save,
)
from monoreg.training import Supervised, Task, Trainer


class Corners(Sampler):
    def forward(self, x):
        upper = torch.rand(self.n, len(self.domain)) < 0.5
        return torch.where(upper, self.domain.high.to(x), self.domain.low.to(x))


class StepPenalty(nn.Module):
    def __init__(self, constraints, domain):
        super().__init__()
        self.step = 0.05 * domain.span * torch.tensor(constraints.directions(domain))

    def forward(self, model, x):
        return (model(x) - model(x + self.step.to(x))).relu().mean()


class Line(Assembled):
    def __init__(self, constraints, domain, data=None):
        super().__init__(constraints=constraints, domain=domain)
        self.linear = nn.Linear(len(domain), 1)

    def forward(self, x):
        return self.linear(x)


class Mean(Task):
    def __init__(self):
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(()))

    def forward(self, y):
        return {"loss": (y - self.mean).square().mean()}

    def validate(self):
        return {"loss": float(self(torch.ones(1))["loss"])}


def falling():
    net = nn.Linear(3, 1)
    with torch.no_grad():
        net.weight.copy_(torch.tensor([[-2.0, 1.0, -1.0]]))
    return net


def penalties():
    x, domain = torch.rand(32, 3), Domain([0, 0, 0], [1, 1, 1], names=["a", "b", "c"])
    constraints = Constraints(["a"], ["c"])
    assert constraints.increasing == ("a",) and constraints.directions(domain) == (1, 0, -1)
    assert Constraints.from_directions([1, 0, -1]) == Constraints(increasing=[0], decreasing=[2])
    assert domain.contains(domain.uniform(5)).all() and domain.index("b") == 1
    for sampler in (
        UniformSampler(domain, n=8),
        BatchSampler(domain),
        MixupSampler(domain, 8, torch.Generator()),
        AdversarialSampler(domain, n=8, pool=4, steps=1),
        Corners(domain, 8),
    ):
        assert sampler(x).shape[1] == 3
        model = Regularized(falling(), GradientPenalty(constraints, sampler), weight=10.0)
        assert abs(model.regularization(x).item() - 40) < 1e-3
        assert abs(float(model.omega) - 4) < 1e-4 and float(model.weight) == 10
        assert model(x).shape == (32, 1) and model.violation(x) == 1
    penalty = GradientPenalty.over(constraints, domain, sampler=MixupSampler)
    assert penalty(falling(), x) > 0
    model = Regularized(falling(), BoundPenalty(constraints, domain, margin=0.0), weight="auto")
    assert model.regularization(x) > 0
    model.finish()
    assert audit(model.model, constraints, domain).status == "proved"


def checks():
    x = torch.rand(32, 3)
    constraints, domain = Constraints(increasing=[0]), Domain.from_data(x)
    rate = violation_rates(falling(), constraints, domain, train=x, test=x, n=50, seed=1)["train"]
    assert (rate.value, rate.violations, rate.points, rate.method) == (1, 32, 32, "gradient")
    assert rate.by_feature == {0: 1} and rate.interval[1] == 1
    result = audit(falling(), constraints, domain, data=x, budget=30, seed=1, tolerance=1e-5)
    worst = result.counterexamples[0]
    assert (result.status, result.method, result.outside) == ("refuted", "search", 0)
    assert worst.before[0] < worst.after[0] and worst.feature == 0 and worst.output is None
    assert worst.values[0] < worst.values[1] and worst.drop == worst.outputs[0] - worst.outputs[1]
    assert worst.sentence() in str(result) and result.tried and result.seconds > 0
    result = audit(falling(), {0: constraints}, domain, transform=lambda y: -y)
    assert (result.status, result.method, result.everywhere) == ("proved", "structure", True)
    assert [tuple(claim) for claim in result.claims] == [(0, 1, 0)] and not result.obstacles
    assert result.box[0] == (float(x[:, 0].min()), float(x[:, 0].max()))
    assert audit(lambda rows: -rows[:, 0], constraints, domain).status == "refuted"
    try:
        Constraints([0], [0])
    except InputError as error:
        assert isinstance(error, ValueError)
    else:
        raise AssertionError("a feature went both ways")


def layers():
    numbers = Calibrator([[18, 30, 90], [0, 1e4, 1e6]], directions=[0, -1], convexity=[0, 1])
    grade = CategoricalCalibrator(["A", "B", "C"], order=[("A", "B", "C")])
    lattice, head = Lattice(3, directions=[0, 1, 1], size=[3, 2, 2]), LinearEmbedding(1, 1, 1)
    rows = torch.tensor([[25, 3e4, 2], [float("nan"), 5e5, 0]])

    def score():
        return head(lattice(torch.cat([numbers(rows[:, :2]), grade(rows[:, 2:])], dim=1)))

    with plain_torch():
        plain = score()
    torch.testing.assert_close(score(), plain)
    assert all(isinstance(each, ConstrainedLayer) for each in (numbers, grade, lattice, head))
    assert lattice.vertex_values().shape == (1, 3, 2, 2) and head.coefficients().min() >= 0
    assert len(numbers.curve(0)[0]) == 3 and grade.outputs()["A"] <= grade.outputs()["C"]
    assert numbers.laplacian() + numbers.hessian() + lattice.laplacian() + lattice.torsion() >= 0


def networks():
    x = torch.rand(64, 3)
    box = Constraints([0], [1]), Domain.from_data(x)
    for net in (
        AutoLatticeNetwork(*box, data=x, targets=x[:, 0], lattices=2),
        DeepLatticeNetwork(*box, data=x, lattices=2, lattice_inputs=2),
        Crystals(*box, data=x, groups=[[0, 1], [1, 2]], lattices=2, lattice_inputs=2),
        LatticeStack(*box, [{"layer": "calibrator"}, {"layer": "lattice"}], data=x),
        MinMaxNetwork(*box, groups=2, group_size=2),
        PositiveMLP(*box, hidden=[4]),
        MonotoneMLP(*box, hidden=[4]),
    ):
        assert net(x).shape == (64, 1) and audit(net, *box).status == "proved"
    for net in (MLP(*box, hidden=[4], activation="elu"), TwoTower(*box, width=4), Line(*box)):
        save(net, "net.safetensors")
        assert torch.equal(load("net.safetensors")(x), net(x))
    assert load("net.safetensors").architecture["constraints"] == box[0]


def training():
    x, task = torch.rand(64, 3), Mean()
    Trainer(epochs=100, lr=0.1).fit(task, TensorDataset(torch.ones(8)))
    assert abs(task.mean.item() - 1) < 0.1
    task = Supervised(nn.Linear(3, 3), nn.functional.mse_loss, (x, x))
    rounds = []
    Trainer(epochs=40).fit(task, TensorDataset(x, x), seed=1, log=rounds.append)
    assert rounds


def estimators():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"debt": random.random(150), "grade": random.choice(["A", "B"], 150)})
    frame["y"] = frame.debt + random.normal(0, 0.1, 150)
    table = Table(*split(frame, 0.2, 0.2, seed=0), "y", "regression", increasing=["debt"])
    (x, y), quick = table.xy("train"), replace(AutoLatticeNetwork.trainer, max_steps=30)
    given = {"increasing": ["debt"], "ordered": {"grade": ["A", "B"]}, "random_state": 0}
    model = MonotoneClassifier(positive_class=True, trainer=quick, **given).fit(x, y > 0.5)
    assert model.predict_proba(x).shape == (90, 2) and model.predict(x).dtype == bool
    assert ((model.decision_function(x) > 0) == (model.response(x) > 0.5)).all()
    assert model.positive_class_ is True and model.columns_ == {"debt": "number", "grade": "text"}
    assert model.network_(model.encode(x)).shape == (90, 1) and model.n_parameters_ > 0
    assert audit(model.network_, model.constraints_, model.domain_).status == "proved"
    assert audit(model, data=x).status == model.audit(x).status == "proved"
    for figure in (
        plot_curves(model, x, features=["debt"]),
        plot_calibration(model, x, y > 0.5),
        plot_importance(model, x, y > 0.5),
    ):
        assert figure.axes
    for options in (
        {"loss": "quantile", "quantile": 0.9, "validation_fraction": 0.2},
        {"model": partial(BoostedTrees, trials=1)},
        {"model": partial(AutoLatticeNetwork, lattices=2, shrinkage=3.0)},
        {"model": lambda constraints, domain: Line(constraints, domain)},
        {"model": lambda constraints, domain, **more: Line(constraints, domain, more["data"])},
        {"model": Line, "penalty": StepPenalty, "penalty_weight": 1.0},
        {"model": MLP, "penalty": BoundPenalty},
    ):
        model = MonotoneRegressor(trainer=quick, **given, **options)
        model.fit(x, y, np.ones(90), validation=table.xy("validation"))
        save(model, "model.safetensors")
        assert (load("model.safetensors").predict(x) == model.predict(x)).all()
    export_onnx(model, "model.onnx")


def images():
    x, y = torch.rand(4, 3, 16, 16), torch.tensor([0, 1, 0, 1])
    vae, factor = ConvVAE(16, latents=2, width=2, hidden=4), torch.zeros(4).long()
    z1, z2 = vae.encode(x)[0], vae.encode(x.flip(0))[0]
    assert LatentPenalty(temperature=1.0)(vae.decoder, z1, z2, x, x.flip(0), factor) >= 0
    assert LatentRankPenalty(margin=0.2, pull=0.1)(z1, z2, factor, torch.ones(4)) >= 0
    net = ConvClassifier(3, 2, widths=[2, 4], strides=[2, 2], hidden=4)
    assert net(x).shape == (4, 2)
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 196, 2))
    penalty = GroupPenalty("1", classes=2)
    assert penalty(net, x, y) >= 0 and penalty.totals(net, x).shape == (4, 2)
    assert penalty.predict(net, x).shape == penalty.anomaly_score(net, x).shape == (4,)
    assert penalty.heat_maps(net, x).shape == (4, 16, 16)


PARTS = [penalties, checks, layers, networks, training, estimators, images]

if __name__ == "__main__":
    for part in PARTS:
        part()
