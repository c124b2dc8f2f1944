import json
import runpy
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_module
from hydra.utils import get_method
from torch import nn
from torch.nn import functional as F

from monoreg import GroupPenalty, LatentPenalty
from monoreg.cli.main import main
from monoreg.data.datasets import images
from monoreg.data.datasets.pairs import Pairs
from monoreg.data.datasets.scenes import Scenes
from monoreg.errors import InputError
from monoreg.experiments.running.job import Job, build
from monoreg.experiments.studies import group_cnn, image_runs
from monoreg.experiments.studies.group_cnn import GroupTask, _shifted_and_mirrored
from monoreg.experiments.studies.vae import PairTask, _most_divergent
from monoreg.models import ConvClassifier, ConvVAE, load
from monoreg.training import Trainer

pytestmark = pytest.mark.usefixtures("no_downloads")

ROOT = Path(__file__).parents[3]
BRIEF = ["trainer.max_steps=2", "trainer.batch_size=2"]
SMALL_VAE = ["experiment.pairs=64", "experiment.held_out=40", "experiment.traversals=4"]
SMALL_CNN = ["experiment.attacked=4", "experiment.attack_steps=1"]


@pytest.fixture
def run(tmp_path):
    def run(*overrides):
        with initialize_config_module("monoreg.conf", version_base="1.3"):
            config = compose("config", list(overrides))
        job = Job(config, build(config.data), tmp_path, lambda figures: None)
        return get_method(config.experiment.run)(job)

    return run


@pytest.mark.parametrize(
    ("overrides", "measure", "kind"),
    [
        (["experiment=vae", *SMALL_VAE], "hue_order", ConvVAE),
        (["experiment=group_cnn", "data=digits", *SMALL_CNN], "slice_accuracy", ConvClassifier),
    ],
)
def test_the_command_writes_metrics_report_and_model(tmp_path, overrides, measure, kind):
    out = tmp_path / "out"
    assert main(["train", *overrides, *BRIEF, "logger=none", f"output_dir={out}"]) == 0
    metrics = json.loads((out / "metrics.json").read_text())
    assert 0 <= metrics[measure] <= 1 and 0 <= metrics["control"][measure] <= 1
    assert (out / "report.html").read_text().count("data:image") >= 2
    assert isinstance(load(out / "model.safetensors"), kind)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vae_label_free", "vae_full"])
def test_the_other_vae_configs_run(run, write_shapes, name):
    data = [f"data.path={write_shapes()[0]}"] if name == "vae_full" else ["data.size=16"]
    outcome = run(f"experiment={name}", *data, *SMALL_VAE, *BRIEF)
    assert outcome.metrics["reconstruction_mse"] != outcome.metrics["control"]["reconstruction_mse"]
    assert outcome.model.architecture["width"] == (32 if name == "vae_full" else 16)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["group_cnn_cifar", "group_cnn_full"])
def test_the_cifar_configs_run(run, tmp_path, name):
    x, y = np.random.default_rng(0).integers(256, size=(10, 8, 8, 3), dtype=np.uint8), np.arange(10)
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y, x_test=x[:2], y_test=y[:2])
    data = ["data=images", f"data.path={tmp_path / 'a.npz'}"]
    outcome = run(f"experiment={name}", *data, *SMALL_CNN, *BRIEF, "experiment.control=false")
    assert 0 <= outcome.metrics["pgd_0.031"]["slice_auroc"] <= 1
    assert "control" not in outcome.metrics


def test_models_are_attacked_on_the_trainers_device_and_leave_the_global_generator(
    run, monkeypatch
):
    def stop(model, *_):
        raise StopIteration(next(model.parameters()).device.type)

    monkeypatch.setattr(Trainer, "fit", lambda *_, **__: {"fit": 0})
    monkeypatch.setattr(group_cnn, "accuracies", lambda *_: {})
    monkeypatch.setattr(group_cnn, "_detection", stop)
    before = torch.get_rng_state()
    with pytest.raises(StopIteration, match="meta"):
        run("experiment=group_cnn", "data=digits", "trainer.device=meta")
    assert torch.equal(torch.get_rng_state(), before)


def test_the_restart_with_the_lowest_reconstruction_error_is_kept(run, monkeypatch):
    tasks, errors = [], iter([5, 3, 4, 1, 2, 2])
    monkeypatch.setattr(image_runs, "warm_up", lambda _: None)  # It too would call `fit`.
    monkeypatch.setattr(
        Trainer, "fit", lambda _, task, *a, **k: tasks.append(task) or {"fit": next(errors)}
    )
    outcome = run("experiment=vae_label_free", "experiment.restarts=3", "data.size=16", *SMALL_VAE)
    starts = [task.model.encoder[0].weight for task in tasks]
    assert outcome.model is tasks[1].model
    assert not torch.equal(*starts[:2]) and all(map(torch.equal, starts[:3], starts[3:]))


def test_weight_zero_equals_the_control(run):
    metrics = run("experiment=vae", "data.size=16", "penalty.weight=0", *SMALL_VAE, *BRIEF).metrics
    assert metrics["reconstruction_mse"] == metrics["control"]["reconstruction_mse"]


@pytest.mark.slow
def test_slices_learn_the_classes_only_with_the_penalty(run):
    quick = ["trainer.max_steps=200", "trainer.batch_size=32", "trainer.lr=0.02"]
    metrics = run("experiment=group_cnn", "data=digits", *SMALL_CNN, *quick).metrics
    assert metrics["slice_accuracy"] > 0.9
    assert metrics["control"]["accuracy"] > 0.9
    assert metrics["control"]["slice_accuracy"] < 0.35


@pytest.mark.slow
def test_the_ranked_penalty_puts_the_floor_hues_in_order(run):
    quick = ["data.size=16", "trainer.max_steps=600", "experiment.control=false"]
    metrics = run(
        "experiment=vae", *quick, "experiment.held_out=500", "experiment.traversals=50"
    ).metrics
    assert metrics["hue_order"] > 0.8
    assert metrics["hue_latent"] == 0 and metrics["hue_sweep_start"] < metrics["hue_sweep_stop"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["experiment=vae", "data=digits"], "images with known factors"),
        (["experiment=vae", "penalty=mixup"], "cannot use .* as its penalty"),
        (["experiment=vae", "penalty=group"], "cannot use .* as its penalty"),
        (["experiment=vae", "model=cnn"], "cannot use .* as its model"),
        (["experiment=vae", "data.size=16", "model.latents=4"], "at least 6"),
        (["experiment=vae", "data.size=20"], "size 20"),
        (["experiment=vae", "data.size=16", "experiment.traversals=0"], "traversals is 0"),
        (["experiment=group_cnn", "data=scenes"], "labelled images"),
        (["experiment=group_cnn", "data=digits", "penalty.weight=-1"], "penalty.weight is -1"),
        (["experiment=group_cnn", "data=digits", "penalty.layer_name=bdy"], "Did you mean 'body'"),
    ],
)
def test_a_config_that_cannot_work_is_refused(run, overrides, message):
    with pytest.raises(InputError, match=message):
        run(*overrides, *BRIEF)


def test_the_label_free_form_reads_no_labels():
    pairs = Pairs(Scenes(16), torch.arange(2000), 8)
    task = PairTask(ConvVAE(16, width=4), LatentPenalty(), 1.0, 1.0, pairs)
    x1, x2, *_ = pairs[torch.arange(8)]
    assert task(x1, x2, None, None)["omega"] > 0
    means = torch.tensor([[[0.0, 0.0]], [[1.0, 0.5]]])
    assert _most_divergent(means, torch.tensor([1.0, 0.01]).expand(2, 1, 2)) == 1


def test_running_the_body_once_gives_the_penalty_of_the_whole_model():
    data, model, penalty = images.digits(), ConvClassifier(1, 10).eval(), GroupPenalty("body", 10)
    x, y = data.train[:8]
    loss = GroupTask(model, penalty, 2.0, data.validation).eval()(x, y)["loss"]
    expected = F.cross_entropy(model(x), y) + 2 * penalty(model, x, y)
    weights = list(model.parameters())
    torch.testing.assert_close(*(torch.autograd.grad(each, weights) for each in (loss, expected)))


def test_augmentation_shifts_by_an_eighth_at_most_and_mirrors():
    x = torch.zeros(300, 2, 16, 16)
    x[:, :, 5, 4] = 1
    _, _, down, across = _shifted_and_mirrored(x).nonzero().T
    assert set(down.tolist()) == set(range(3, 8))
    assert set(across.tolist()) == {*range(2, 7), *range(9, 14)}


def test_the_timm_example_trains_a_model_with_the_same_layer_names():
    script = runpy.run_path(str(ROOT / "scripts" / "studies" / "timm_resnet18.py"))
    stage = nn.Sequential(nn.Linear(192, 43), nn.BatchNorm1d(43), nn.ReLU())
    layers = {
        "pool": nn.AvgPool2d(8),
        "flat": nn.Flatten(),
        "layer4": stage,
        "fc": nn.Linear(43, 10),
    }
    scores = script["fine_tune"](nn.Sequential(OrderedDict(layers)), images.digits(), 10.0, 1.0, 4)
    assert scores["test"]["slice_accuracy"] > 0.4


def test_the_sweep_script_runs_its_settings():
    script = runpy.run_path(str(ROOT / "scripts" / "studies" / "sweep_label_free.py"))
    setting = script["PARTS"]["latents"][-1]
    order, error, _ = script["one_run"]([*script["SHORT"], *setting, *SMALL_VAE, *BRIEF])
    assert order == 0 and 0 < error < 0.25
