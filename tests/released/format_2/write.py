"""Wrote the files beside it, at commit 2a7f02f. Never run it again: users hold files like them."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save_file
from torch import nn

import monoreg
from monoreg import Constrained, Constraints, Domain, models
from monoreg.training import Trainer

HERE = Path(__file__).parent
FEATURES = ["debt", "income", "age", "late", "grade", "region", "purpose", "opened", "owner"]
TABLE = ["data=table", "data.path=export.csv", "data.target=default", "data.increasing=[rate]"]
TABLE += ["data.positive_class=yes", "data.missing=[-999]", "data.dates=day_first"]
QUICK = ["trainer.max_steps=10", "experiment.audit_seconds=1", "logger=none"]
COMMANDS = {
    "diabetes": ["compare", "methods=[mixup,constrained]", "model.hidden=[4]", "seeds=1"],
    "table": ["train", *TABLE, "model.members=2", "model.width=4", "model.head=4"],
}


def table():
    random, n = np.random.default_rng(0), 150
    frame = pd.DataFrame(
        {
            "debt": random.uniform(0, 40, n).round(2),
            "income": np.where(random.random(n) < 0.1, np.nan, random.lognormal(10, 1, n).round()),
            "age": random.integers(18, 80, n),
            "late": random.choice([0, 1, 2, 3, 98], n),
            "grade": random.choice(["A", "B", "C"], n),
            "region": random.choice([f"r{i}" for i in range(30)], n),
            "purpose": random.choice(["car", "house", None], n),
            "opened": [f"2024-{1 + i % 12:02}-{1 + i % 27:02}" for i in range(n)],
            "owner": random.random(n) < 0.5,
            "years": random.uniform(0.1, 1, n).round(2),
        }
    )
    score = frame.debt / 10 + ((frame.age - 45) / 30) ** 2 + random.normal(0, 1, n)
    return frame.assign(
        default=np.where(score > 2, "yes", "no"),
        rating=np.array(["low", "mid", "high"])[np.digitize(score, [1.5, 3])],
        count=random.poisson(frame.years * np.exp(score / 3)),
        cost=np.exp(score / 3).round(3),
        amount=(100 * score).round(1),
    )


def write_export(rows):
    """The rows as a European spreadsheet saves them, so that the model stores their spelling."""
    export = pd.DataFrame(
        {
            "rate": [f"{debt:.2f}%".replace(".", ",") for debt in rows.debt],
            "income": rows.income.fillna(-999).astype(int),
            "opened": pd.to_datetime(rows.opened).dt.strftime("%d/%m/%Y"),
            "grade": rows.grade,
            "default": rows.default,
        }
    )
    export.to_csv("export.csv", sep=";", index=False)


def estimators(rows):
    x, with_exposure = rows[FEATURES], rows[[*FEATURES, "years"]]
    steered = partial(models.SteeredEnsemble, members=2, width=4, head=4)
    trees = partial(models.BoostedTrees, trials=1, learning_rate=0.5)
    given = {
        "increasing": ["debt", "late"],
        "decreasing": ["income"],
        "valley": ["age"],
        "special": {"late": [98]},
        "ordered": {"grade": ["A", "B", "C"]},
        "model": steered,
        "trainer": Trainer(max_steps=30, lr=0.03),
        "random_state": 0,
    }
    classifier = partial(models.MonotoneClassifier, **given)
    regressor = partial(models.MonotoneRegressor, **given)
    yield "logistic", classifier(positive_class="yes").fit(x, rows.default)
    yield "first_class_positive", classifier(positive_class="no").fit(x, rows.default)
    yield "ordinal", classifier(classes=["low", "mid", "high"]).fit(x, rows.rating)
    for loss in ("squared", "absolute", "quantile"):
        yield loss, regressor(loss=loss, quantile=0.8).fit(x, rows.amount)
    yield "quantiles", regressor(loss="quantile", quantile=[0.1, 0.5, 0.9]).fit(x, rows.amount)
    yield "poisson", regressor(loss="poisson", exposure="years").fit(with_exposure, rows["count"])
    yield "gamma", regressor(loss="gamma").fit(x, rows.cost)
    yield "tweedie", regressor(loss="tweedie", power=1.3).fit(x, rows["count"])
    for name, model in {
        "BoostedTrees": trees,
        "Blend": partial(models.Blend, members=[steered, trees]),
        "AutoLatticeNetwork": partial(models.AutoLatticeNetwork, lattices=2),
        "ConstrainedMLP": partial(models.ConstrainedMLP, hidden=[4], head=4, keypoints=4),
    }.items():
        yield name, classifier(positive_class="yes", model=model).fit(x, rows.default)
    each_output = classifier(classes=["low", "mid", "high"], model=trees)
    yield "trees_for_each_output", each_output.fit(x, rows.rating)


def networks():
    x, images = torch.rand(64, 3), torch.rand(2, 3, 16, 16)
    box = Constraints([0], [1]), Domain.from_data(x)
    shaped = Constraints([0], convex=[0], concave=[1]), box[1]
    small = {"data": x, "lattices": 2, "lattice_inputs": 2, "keypoints": 4}
    layers = [{"layer": "calibrator", "keypoints": 4}, {"layer": "lattice"}]
    for net in (
        models.MLP(*box, data=x, hidden=[4], activation="elu"),
        models.TwoTower(*box, width=4, bottleneck=2),
        models.ConstrainedMLP(*shaped, data=x, hidden=[4], head=5, keypoints=4),
        models.SteeredEnsemble(*box, data=x, outputs=2, members=2, width=4, head=5),
        models.AutoLatticeNetwork(*box, targets=x.sum(1), **small),
        models.DeepLatticeNetwork(*box, **small),
        models.Crystals(*box, targets=x.sum(1), **small),
        models.KroneckerLatticeNetwork(*box, data=x, terms=2, keypoints=4),
        models.LatticeStack(*box, layers, data=x),
        models.MinMaxNetwork(*box, data=x, groups=2, group_size=2),
        models.SmoothMinMaxNetwork(*box, data=x, groups=2, group_size=2, hidden=4),
        models.LipschitzNetwork(*box, data=x, hidden=[4]),
        models.PositiveMLP(*box, data=x, hidden=[4]),
        models.MonotoneMLP(*box, data=x, hidden=[4]),
    ):
        yield net, 2 * x[:16] - 0.5
    yield models.ConvClassifier(3, 2, widths=[2, 4], strides=[2, 2], hidden=4), images
    yield models.ConvVAE(16, latents=2, width=2, hidden=4), images


def constrained_modules(data=None):
    """A state dict loads into a module that is built with the same arguments. Tests call this."""
    domain = Domain([0] * 5, [1] * 5)
    each = {
        "directions": (Constraints([0], [1]), {}),
        "odd_width": (Constraints([0], [1]), {"hidden": 5, "outputs": 2}),
        "curvature": (Constraints([0, 2], [1], convex=[0, 3], concave=[1]), {"hidden": 6}),
        "turns": (Constraints(valley=[0], peak=[1]), {"hidden": 4, "keypoints": 5}),
        "each_output": (
            {0: Constraints(decreasing=[0], convex=[0]), 1: Constraints([1], peak=[0])},
            {"hidden": 4},
        ),
    }
    for name, (constraints, options) in each.items():
        backbone = nn.Sequential(nn.Linear(5, 4), nn.Tanh())
        yield name, Constrained(backbone, constraints, domain, width=4, data=data, **options)


@torch.no_grad()
def perturbed(module):
    for weight in module.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return module.eval()


def write_estimators(rows):
    recorded = {}
    for name, model in estimators(rows):
        models.save(model, f"estimators/{name}.safetensors")
        recorded[name] = {
            "response": model.response(rows.head(30)).tolist(),
            "predict": model.predict(rows.head(30)).tolist(),
        }
        if hasattr(model, "classes_"):
            columns = model.predict_proba(rows.head(30)).T.tolist()
            recorded[name]["probabilities"] = dict(zip(model.classes_, columns, strict=True))
    Path("predictions.json").write_text(json.dumps(recorded) + "\n")


@torch.no_grad()
def write_modules():
    tensors = {}
    for net, x in networks():
        name = type(net).__name__
        tensors |= {f"{name} input": x.clone(), f"{name} output": perturbed(net)(x).contiguous()}
        models.save(net, f"networks/{name}.safetensors")
    Path("constrained").mkdir()
    x = torch.rand(64, 5)
    for name, module in constrained_modules(x):
        beyond = 2 * x[:16] - 0.5
        outputs = perturbed(module)(beyond).contiguous()
        tensors |= {f"{name} input": beyond, f"{name} output": outputs}
        save_file(module.state_dict(), f"constrained/{name}.safetensors")
    save_file(tensors, "outputs.safetensors")
    sampler = monoreg.AdversarialSampler(Domain([0, 0], [1, 1]), pool=4)
    penalty = monoreg.GradientPenalty(Constraints([0]), sampler)
    wrapped = monoreg.Regularized(nn.Linear(2, 1), penalty, weight="auto", every=2)
    with torch.enable_grad():
        for batch in torch.rand(6, 8, 2):
            (wrapped(batch).square().mean() + wrapped.regularization(batch)).backward()
    save_file(wrapped.state_dict(), "regularized_state.safetensors")


def write_runs():
    from monoreg.cli.main import main as command

    commands = {name: [*words, *QUICK, f"output_dir={name}"] for name, words in COMMANDS.items()}
    for name, words in commands.items():
        assert command(words) == 0
        shutil.rmtree(f"{name}/work")
        for page in [*Path(name).rglob("*.html"), *Path(name).rglob("*.svg")]:
            page.unlink()
    scoring = ["model_file=table/model.safetensors", "input=export.csv", "output=scored.csv"]
    assert command(["predict", *scoring]) == 0
    Path("commands.json").write_text(json.dumps(commands) + "\n")


def main():
    os.chdir(HERE)
    torch.manual_seed(0)
    table().to_csv("rows.csv", index=False)
    rows = pd.read_csv("rows.csv")
    write_export(rows)
    write_estimators(rows)
    write_modules()
    write_runs()


if __name__ == "__main__":
    main()
