"""The supervised study on `Splits`, called as the runner calls it."""

import pytest
import torch
from devices.simulator import simulated
from hydra import compose, initialize_config_module
from torch import nn
from torch.nn import functional
from torch.utils.data import ChainDataset, Dataset

from monoreg import Constraints, InputError
from monoreg.data import Splits
from monoreg.experiments.running.job import Job
from monoreg.experiments.studies import supervised
from monoreg.experiments.studies.tasks.data import TaskData
from monoreg.experiments.studies.tasks.user_functions import UserFunction

GENERATOR = torch.Generator().manual_seed(0)
X = {
    "price": torch.rand(60, 1, generator=GENERATOR),
    "steps": torch.rand(60, 3, 2, generator=GENERATOR),
    "item": torch.arange(60) % 4,
}
PRICE = X["price"][:, 0]
RISING = Constraints(increasing=["price"])


class Backbone(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.item, self.mix = nn.Embedding(4, 2), nn.LazyLinear(width)

    def forward(self, x):
        parts = x["price"], x["steps"].flatten(1), self.item(x["item"])
        return self.mix(torch.cat(parts, 1)).tanh()


class OneAtATime(Dataset):
    def __len__(self):
        return len(PRICE)

    def __getitem__(self, row):
        return {key: value[row].numpy() for key, value in X.items()}, float(PRICE[row])


def task(y=PRICE, constraints=RISING, x=X, **settings):
    return TaskData(Splits((x, y), (x, y), (x, y), constraints, **settings))


def config(method, *words, backbone=Backbone):
    quick = "trainer.max_steps=30", "trainer.lr=0.05", "experiment.audit_seconds=0.2"
    with initialize_config_module("monoreg.conf", version_base="1.3"):
        composed = compose("config", [f"method={method}", *quick, *words])
    composed._set_flag("struct", False)._set_flag("allow_objects", True)
    if backbone is not None:
        composed.backbone = {"_target_": backbone}
    return composed


@pytest.fixture
def run(tmp_path):
    return lambda config, data: supervised.run(Job(config, data, tmp_path, lambda _: None))


@pytest.mark.parametrize(
    ("y", "settings", "metric"),
    [
        (5e5 + 1e4 * PRICE, {}, "rmse"),
        (torch.stack([PRICE, 2 * PRICE], 1), {"loss": "quantile", "quantile": 0.8}, "pinball"),
        ((40 * PRICE).long(), {"loss": "poisson"}, "deviance"),
        (PRICE > 0.7, {"loss": "logistic"}, "log_loss"),
        ((3 * PRICE).long(), {"loss": "cross_entropy", "constraints": {2: RISING}}, "log_loss"),
        (
            (3 * PRICE).long(),
            {"loss": functional.cross_entropy, "constraints": {2: RISING}},
            "loss",
        ),
    ],
)
def test_a_constrained_model_is_proved_and_beats_the_constant(run, y, settings, metric):
    outcome = run(config("constrained"), task(y, **settings))
    assert (outcome.metrics["metric"], outcome.metrics["status"]) == (metric, "proved")
    assert outcome.metrics["test"] < 0.7 * outcome.details["constant"]["test"][metric]
    assert outcome.metrics["rho_test"] == 0


def test_bounds_and_slopes_hold_in_the_targets_units(run):
    kept = Constraints(["price"], slopes={"price": (0, 900)}, bounds=(0, None))
    outcome = run(config("constrained"), task(1000 * PRICE, kept))
    ends = (outcome.model(X | {"price": torch.full((60, 1), at)}) for at in (0.1, 0.9))
    low, high = (end.detach() for end in ends)
    assert outcome.metrics["status"] == "proved"
    assert low.min() >= 0
    assert 200 < (high - low).max() / 0.8 <= 900.01


def test_a_dataset_gives_the_result_of_its_tensors(run):
    rows = OneAtATime()
    data, mixup = TaskData(Splits(rows, rows, rows, RISING)), config("mixup", "trainer.max_steps=3")
    assert data.fingerprint() == task().fingerprint() != task(PRICE + 1).fingerprint()
    assert run(mixup, data).metrics["test"] == run(mixup, task()).metrics["test"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mixup", "constrained"])
def test_a_task_runs_on_a_device(run, method):
    data, settings = task(), config(method, "trainer.max_steps=2")
    with simulated("cuda") as gpu:
        outcome = run(settings, data)
        assert next(outcome.model.parameters()).device == gpu.device
    assert outcome.metrics["test"] > 0


def test_flat_rows_need_no_backbone(run):
    data = task(constraints=Constraints([0]), x=torch.stack([PRICE, PRICE.flip(0)], 1))
    assert run(config("dln", backbone=None), data).metrics["status"] == "proved"
    with pytest.raises(InputError, match="SteeredEnsemble fits itself to the columns of a table"):
        supervised.check(config("default", backbone=None), data)


@pytest.mark.parametrize(
    "function",
    [
        lambda output, y: (output - y).abs(),
        lambda output, y: (output[:, 0] - y).abs().mean(),
        lambda output, y: (output - y[:, None]).abs().mean(),
        lambda output, y: functional.l1_loss(output, y.unsqueeze(1)),
        lambda output, y: abs(output.numpy() - y.numpy()).mean(),
    ],
)
def test_a_function_never_compares_one_row_with_another(function):
    assert UserFunction("It", function, 1, PRICE)(PRICE[:, None], PRICE) == 0


@pytest.mark.parametrize(
    ("method", "backbone", "settings", "message"),
    [
        ("dln", Backbone, {}, "takes no backbone"),
        ("mixup", None, {}, "add backbone=NAME"),
        ("mixup", nn.Linear, {}, "Cannot build .*in_features"),
        ("mixup", nn.Tanh, {}, "Tanh fails on an input of shape {'price': \\(3, 1\\)"),
        ("mixup", nn.Identity, {}, r"must return one tensor \(batch, width\)"),
        ("bound", Backbone, {"constraints": Constraints(convex=["price"])}, "only directions"),
        ("mixup", Backbone, {"constraints": Constraints(["prise"])}, "Did you mean 'price'"),
        ("mixup", Backbone, {"constraints": {1: RISING}}, "outputs run from 0 to 0"),
        ("mixup", Backbone, {"loss": "logistic"}, "needs 0 or 1"),
        ("mixup", Backbone, {"loss": "cross_entropy"}, "one class a row"),
        ("mixup", Backbone, {"loss": lambda output: 0}, "It must take \\(output, y\\)"),
        ("mixup", Backbone, {"y": (9 * PRICE).long(), "loss": lambda o, y: o[:, 1]}, "outputs="),
        ("mixup", Backbone, {"y": PRICE[:50]}, "has 60 rows and y has 50"),
        ("mixup", Backbone, {"y": PRICE / 0}, "y holds NaN or an infinity"),
        ("mixup", Backbone, {"x": (PRICE, PRICE)}, "x is a tuple"),
    ],
)
def test_what_cannot_work_is_named_before_training(method, backbone, settings, message):
    with pytest.raises(InputError, match=message):
        chosen, data = config(method, backbone=backbone), task(**settings)
        supervised.headline(chosen, data)
        supervised.check(chosen, data)


def test_values_that_float32_blurs_are_named():
    with pytest.warns(UserWarning, match="values of y are large"):
        task(1.7e9 + 86_400 * PRICE.double())


def test_a_stream_is_refused():
    with pytest.raises(InputError, match="cannot be indexed"):
        Splits(ChainDataset([]), (X, PRICE), (X, PRICE), RISING)
