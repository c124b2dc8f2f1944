import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.data import Dataset, TensorDataset

from monoreg import Constraints, Domain, GradientPenalty, MixupSampler, Regularized
from monoreg.errors import InputError
from monoreg.training import Supervised, Task, Trainer
from monoreg.training.seeding import seeded

X = torch.rand(50, 2, generator=torch.Generator().manual_seed(0))
Y = (X[:, :1] * 6).sin()
ROWS = TensorDataset(X, Y)


def task(weight=None):
    torch.manual_seed(1)
    net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 1))
    if weight is not None:
        penalty = GradientPenalty(Constraints([0]), MixupSampler(Domain.from_data(X), n=32))
        net = Regularized(net, penalty, weight=weight)
    return Supervised(net, mse_loss, (X, Y))


def fitted(trainer, weight=None, **options):
    trained = task(weight)
    trainer.fit(trained, ROWS, **options)
    return nn.utils.parameters_to_vector(trained.parameters())


class Scripted(Task):
    """Validation figures come from a list, and the weight at each round is noted."""

    def __init__(self, figures):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(()))
        self.figures, self.seen, self.batches = iter(figures), [], []

    def forward(self, x, y):
        self.batches.append(x)
        return {"loss": -self.weight}

    def validate(self):
        self.seen.append(self.weight.item())
        return next(self.figures)


def test_the_seed_alone_decides_the_result():
    trainer = Trainer(epochs=3, batch_size=16)
    assert torch.equal(fitted(trainer, 1.0, seed=0), fitted(trainer, 1.0, seed=0))
    assert not torch.equal(fitted(trainer, 1.0, seed=0), fitted(trainer, 1.0, seed=1))


def test_the_callers_random_state_is_left_alone():
    trained = task()
    before = torch.get_rng_state()
    Trainer(epochs=2).fit(trained, ROWS)
    assert torch.equal(torch.get_rng_state(), before)


def test_weight_zero_equals_no_penalty_bit_for_bit():
    trainer = Trainer(epochs=5, batch_size=16)
    assert torch.equal(fitted(trainer, 0.0), fitted(trainer))


def test_each_epoch_sees_each_row_once_even_in_a_batch_of_one():
    scripted = Scripted([{"loss": 1.0}])
    Trainer(epochs=1, batch_size=49).fit(scripted, ROWS)
    assert [len(batch) for batch in scripted.batches] == [49, 1]
    assert torch.equal(torch.cat(scripted.batches).sort(0).values, X.sort(0).values)


def test_the_checkpoint_counts_violations_as_well_as_loss():
    figures = [(1.0, 0.0), (0.8, 0.0), (0.7, 0.5), (0.9, 0.0)]
    scripted = Scripted({"loss": loss, "violation": share} for loss, share in figures)
    best = Trainer(max_steps=4, validate_every=1).fit(scripted, ROWS)
    assert best == {"loss": 0.8, "violation": 0.0, "step": 2}
    assert scripted.weight.item() == scripted.seen[1] != scripted.seen[-1]


def test_patience_stops_early():
    scripted = Scripted({"loss": float(loss)} for loss in [3, 2, 4, 4, 1])
    Trainer(validate_every=1, patience=2).fit(scripted, ROWS)
    assert len(scripted.seen) == 4


def test_the_average_is_validated_but_not_trained_on():
    scripted = Scripted({"loss": -float(i)} for i in range(3))
    Trainer(max_steps=3, validate_every=1, lr=1.0, average=0.9).fit(scripted, ROWS)
    assert scripted.seen == pytest.approx([1.0, 1.5, 2.0])  # running means of 1, 2, 3


@pytest.mark.parametrize("weight", [10.0, "auto"])
def test_a_resumed_run_equals_one_left_alone(tmp_path, weight):
    trainer = Trainer(epochs=10, batch_size=16, validate_every=7, schedule="cosine", average=0.5)
    trainer, path, steps = replace(trainer, checkpoint_seconds=0), tmp_path / "checkpoint.pt", []

    def interrupt(figures):
        if figures["step"] == 21:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fitted(trainer, weight, log=interrupt, checkpoint=path)
    resumed = fitted(
        trainer, weight, log=lambda figures: steps.append(figures["step"]), checkpoint=path
    )
    assert steps == [21, 28, 35, 40]
    assert torch.equal(resumed, fitted(trainer, weight))


def test_a_nan_loss_stops_before_it_reaches_the_weights():
    trained = task()
    before = copy.deepcopy(trained.state_dict())
    with pytest.raises(InputError, match="loss became NaN by step 1"):
        Trainer().fit(trained, TensorDataset(X, Y * torch.nan))
    torch.testing.assert_close(trained.state_dict(), before)


@pytest.mark.parametrize(
    "setting",
    [
        {"epochs": 0},
        {"batch_size": 1.5},
        {"lr": -1},
        {"average": 1},
        {"schedule": "cos"},
        {"min_steps": "auto"},
        {"optimizer": "sdg"},
        {"optimizer": "lbfgs"},
        {"optimizer": partial(torch.optim.SGD, betas=0.9)},
        {"precision": 8},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        Trainer(**setting)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_training_on_a_gpu_hands_the_model_back_on_the_cpu():
    trained = task(1.0)
    before = trained.eval().validate()["loss"]
    assert Trainer(epochs=50, device="cuda").fit(trained, ROWS)["loss"] < before
    assert next(trained.parameters()).device.type == "cpu"


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped"])
def test_a_damaged_checkpoint_starts_afresh(tmp_path, damage):
    trainer, path = Trainer(epochs=10, checkpoint_seconds=0), tmp_path / "checkpoint.pt"
    expected = fitted(trainer, checkpoint=path)
    content = path.read_bytes()
    weight = expected[:1].detach().numpy().tobytes()
    spoilt = {
        "empty": b"",
        "truncated": content[:900],
        "flipped": content.replace(weight, bytes(4)),
    }
    path.write_bytes(spoilt[damage])
    with pytest.warns(UserWarning, match="checkpoint.pt cannot be read.*starts afresh"):
        assert torch.equal(fitted(trainer, checkpoint=path), expected)
    assert [each.read_bytes() for each in tmp_path.glob("*.kept-*")] == [spoilt[damage]]


def test_a_checkpoint_of_another_model_is_named(tmp_path):
    trainer, path = Trainer(epochs=1, checkpoint_seconds=0), tmp_path / "checkpoint.pt"
    fitted(trainer, checkpoint=path)
    with pytest.raises(InputError, match="of another model"):
        fitted(trainer, 1.0, checkpoint=path)


@pytest.mark.parametrize(("weight", "step"), [(0.1, 2), (1.0, 2), (1e4, 1), ("auto", 1)])
def test_a_light_penalty_does_not_keep_an_untrained_checkpoint(weight, step):
    trained, figures = task(weight), iter([(1.0, 0.0), (0.5, 0.3)])
    trained.validate = lambda: dict(zip(["loss", "violation"], next(figures), strict=True))
    assert Trainer(max_steps=2, validate_every=1).fit(trained, ROWS)["step"] == step


def test_fits_in_threads_agree():
    tasks, trainer = [task(1.0) for _ in range(3)], Trainer(epochs=10, batch_size=16)
    trainer.fit(tasks[0], ROWS)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda each: trainer.fit(each, ROWS), tasks[1:]))
    for each in tasks[1:]:
        torch.testing.assert_close(each.state_dict(), tasks[0].state_dict(), rtol=0, atol=0)


def test_a_seeded_block_ignores_the_global_generator_and_leaves_it_alone():
    def draw(interruption):
        with seeded(3):
            weight = nn.Linear(2, 2).weight.flatten()
            torch.default_generator.manual_seed(interruption)
            before = torch.get_rng_state()
            drawn = torch.cat([weight, torch.randperm(4), nn.Dropout()(torch.ones(20))])
        assert torch.equal(torch.get_rng_state(), before)
        return drawn

    assert torch.equal(draw(0), draw(1))


def test_auto_is_the_default_where_the_model_has_no_rule():
    auto = Trainer(epochs=2, lr="auto", batch_size="auto", weight_decay="auto")
    assert torch.equal(fitted(auto), fitted(Trainer(epochs=2)))


@pytest.mark.parametrize(
    ("optimizer", "weight"),
    [("SGD", 0.2), (partial(torch.optim.SGD, lr=1.0, momentum=0.5), 2.5)],
)
def test_a_given_optimizer_takes_the_steps(optimizer, weight):
    scripted = Scripted([{"loss": 1.0}])
    Trainer(max_steps=2, lr=0.1, optimizer=optimizer).fit(scripted, ROWS)
    assert scripted.weight.item() == pytest.approx(weight)


@pytest.mark.parametrize(("precision", "dtype"), [("bf16-mixed", "bfloat16"), (16, "float16")])
def test_mixed_precision_trains_and_keeps_float32_weights(precision, dtype):
    trained, seen = task(1.0), set()
    with torch.no_grad():
        before = trained.eval().validate()["loss"]
    trained.network[0].register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    assert Trainer(epochs=30, precision=precision).fit(trained, ROWS)["loss"] < before
    assert seen == {getattr(torch, dtype), torch.float32}
    assert {weight.dtype for weight in trained.parameters()} == {torch.float32}


def test_a_dataset_of_dicts_trains_as_tensors_do():
    class OneAtATime(Dataset):
        def __len__(self):
            return len(X)

        def __getitem__(self, row):
            assert isinstance(row, int)
            return {"x": X[row]}, Y[row]

    keyed, trainer = task(), Trainer(epochs=3, batch_size=16)
    keyed.model.register_forward_pre_hook(lambda _, arguments: arguments[0]["x"])
    trainer.fit(Supervised(keyed.model, mse_loss, OneAtATime()), OneAtATime())
    assert torch.equal(nn.utils.parameters_to_vector(keyed.parameters()), fitted(trainer))
