"""Wrote the files beside it, at commit e437701. Never run it again: users hold files like them."""

import importlib
import inspect
import json
import os
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from safetensors.torch import save_file

import monoreg
from monoreg import Constraints, Domain, models
from monoreg.training import Trainer

HERE = Path(__file__).parent
COMMANDS = {
    "diabetes": [
        "data=diabetes",
        "methods=[unconstrained,mixup,bound,dln]",
        "model.hidden=[4]",
        "model.lattices=2",
    ],
    "table": [
        "data=table",
        "data.path=rows.csv",
        "data.target=late",
        "data.increasing=[debt]",
        "data.positive_class=yes",
        "data.drop=[count,amount]",
        "methods=[dln]",
        "model.lattices=2",
    ],
}
QUICK = ["seeds=1", "trainer.max_steps=10", "experiment.audit_seconds=1", "logger=none"]


def table():
    random, n = np.random.default_rng(0), 120
    frame = pd.DataFrame(
        {
            "debt": random.uniform(0, 40, n).round(2),
            "income": np.where(random.random(n) < 0.1, np.nan, random.lognormal(10, 1, n).round()),
            "grade": random.choice(["A", "B", "C"], n),
            "region": random.choice([f"r{i}" for i in range(30)], n),
            "purpose": random.choice(["car", "house", None], n),
            "opened": [f"2024-{1 + i % 12:02}-{1 + i % 27:02}" for i in range(n)],
        }
    )
    score = frame.debt / 10 + random.normal(0, 1, n)
    return frame.assign(
        late=np.where(score > 2, "yes", "no"),
        count=random.poisson(np.exp(score / 4)),
        amount=(100 * score).round(1),
    )


def estimators(rows):
    x = rows.drop(columns=["late", "count", "amount"])
    given = {
        "increasing": ["debt"],
        "decreasing": ["income"],
        "ordered": {"grade": ["A", "B", "C"]},
        "model": partial(models.AutoLatticeNetwork, lattices=2),
        "trainer": Trainer(max_steps=20),
        "random_state": 0,
    }
    yield "logistic", models.MonotoneClassifier(positive_class="yes", **given).fit(x, rows.late)
    for loss in ("squared", "absolute", "quantile", "poisson"):
        model = models.MonotoneRegressor(loss=loss, quantile=0.8, **given)
        yield loss, model.fit(x, rows["count" if loss == "poisson" else "amount"])
    given["model"] = partial(models.BoostedTrees, trials=1, learning_rate=0.5)
    yield "BoostedTrees", models.MonotoneClassifier(positive_class="yes", **given).fit(x, rows.late)


def networks():
    x, images = torch.rand(64, 3), torch.rand(2, 3, 16, 16)
    box = Constraints([0], [1]), Domain.from_data(x)
    small = {"data": x, "lattices": 2, "lattice_inputs": 2, "keypoints": 4}
    layers = [{"layer": "calibrator", "keypoints": 4}, {"layer": "lattice"}]
    for net in (
        models.MLP(*box, data=x, hidden=[4], activation="elu"),
        models.TwoTower(*box, width=4, bottleneck=2),
        models.AutoLatticeNetwork(*box, targets=x.sum(1), **small),
        models.DeepLatticeNetwork(*box, **small),
        models.Crystals(*box, targets=x.sum(1), **small),
        models.LatticeStack(*box, layers, data=x),
        models.MinMaxNetwork(*box, data=x, groups=2, group_size=2),
        models.PositiveMLP(*box, data=x, hidden=[4]),
        models.MonotoneMLP(*box, data=x, hidden=[4]),
    ):
        yield net, x[:8]
    yield models.ConvClassifier(3, 2, widths=[2, 4], strides=[2, 2], hidden=4), images
    yield models.ConvVAE(16, latents=2, width=2, hidden=4), images


def signatures():
    for name in ("monoreg", "monoreg.layers", "monoreg.models", "monoreg.training"):
        module = importlib.import_module(name)
        for export in module.__all__:
            value = getattr(module, export)
            found = {f"{name}:{export}": value}
            for kind in value.__mro__ if inspect.isclass(value) else ():
                if kind.__module__.startswith("monoreg"):
                    public = (key for key in vars(kind) if not key.startswith(("_", "set_")))
                    found |= {f"{name}:{export}.{key}": getattr(value, key) for key in public}
            for path, each in found.items():
                own = inspect.isroutine(each) or (each is value and export != "InputError")
                listed = inspect.signature(each).parameters.values() if own else ()
                yield path, [f"{p.name} {p.kind.name}" for p in listed]


def config_keys():
    folder = Path(monoreg.__file__).parent / "conf"
    files = sorted(folder.rglob("*.yaml"))
    names = {name for f in files for name in re.findall(r"monoreg(?:\.\w+)+", f.read_text())}
    keys = {str(f.relative_to(folder)): list(yaml.safe_load(f.read_text()) or ()) for f in files}
    return {"targets": sorted(names), "keys": keys}


def main():
    from monoreg.experiments.cli import main as command

    os.chdir(HERE)
    torch.manual_seed(0)
    table().to_csv("rows.csv", index=False)
    rows, predictions, tensors = pd.read_csv("rows.csv"), {}, {}
    for name, model in estimators(rows):
        models.save(model, f"estimators/{name}.safetensors")
        predictions[name] = model.response(rows)
    pd.DataFrame(predictions).head(30).to_csv("predictions.csv", index=False)
    for net, x in networks():
        name = type(net).__name__
        with torch.no_grad():
            for weight in net.parameters():
                weight += 0.1 * torch.randn_like(weight)
            tensors |= {f"{name} input": x.clone(), f"{name} output": net.eval()(x).contiguous()}
        models.save(net, f"networks/{name}.safetensors")
    save_file(tensors, "outputs.safetensors")
    penalty = monoreg.GradientPenalty(
        Constraints([0]), monoreg.AdversarialSampler(Domain([0, 0], [1, 1]), pool=4)
    )
    wrapped = monoreg.Regularized(torch.nn.Linear(2, 1), penalty, weight=10.0)
    save_file(wrapped.state_dict(), "regularized_state.safetensors")
    commands = {name: [*words, *QUICK, f"output_dir={name}"] for name, words in COMMANDS.items()}
    for name, words in commands.items():
        assert command(["compare", *words]) == 0
        shutil.rmtree(f"{name}/work")
        os.remove(f"{name}/report.html")
    api = {"commands": commands, "signatures": dict(signatures()), **config_keys()}
    Path("api.json").write_text(json.dumps(api) + "\n")


if __name__ == "__main__":
    main()
