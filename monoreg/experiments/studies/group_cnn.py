"""A convolutional classifier trained with `GroupPenalty`, and what its slices then tell."""

from collections import OrderedDict
from typing import Any

import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from omegaconf import DictConfig, ListConfig
from torch import Tensor, nn
from torch.nn import functional as F

from monoreg.arguments import check_number
from monoreg.data.datasets.images import Images, ImageSet
from monoreg.errors import InputError
from monoreg.experiments.running.job import Job, Outcome
from monoreg.experiments.studies.group_measures import (
    accuracies,
    adaptive_pgd,
    add_noise,
    aurocs,
    perturbed,
    pgd,
    read,
)
from monoreg.experiments.studies.image_runs import (
    PENALISED,
    build_part,
    checked_count,
    device_of,
    show_grid,
    train_both,
    with_control,
)
from monoreg.models.vision.cnn import ConvClassifier
from monoreg.penalties.vision.group import GroupPenalty
from monoreg.training import Task

_EXAMPLES = 10
_DETECTOR_IMAGES = 6000


class GroupTask(Task):
    """Cross-entropy plus `weight` times a `GroupPenalty`, for any classifier.

    With `augment`, training images are shifted by up to an eighth of their size and mirrored.
    """

    def __init__(
        self,
        model: nn.Module,
        penalty: GroupPenalty,
        weight: float,
        validation: Images,
        augment: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.penalty, self.weight = model, penalty, weight
        self.validation, self.augment = validation, augment

    def forward(self, x: Tensor, y: Tensor) -> dict[str, Tensor]:
        if self.augment and self.training:
            x = _shifted_and_mirrored(x)
        model = self.model
        if isinstance(model, ConvClassifier) and self.penalty.layer_name == "body":
            # The penalty runs the model again. Spare it the body, which is nearly all of the work.
            x = model.body(x)
            model = nn.Sequential(OrderedDict(body=nn.Identity(), head=model.head))
            model.train(self.training)
        fit = F.cross_entropy(model(x), y)
        if not self.weight:
            return {"loss": fit, "fit": fit}
        omega = self.penalty(model, x, y)
        return {"loss": fit + self.weight * omega, "fit": fit, "omega": omega}

    def validate(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for rows in torch.arange(len(self.validation)).split(250):
            terms = self(*(part.to(device_of(self)) for part in self.validation[rows]))
            for name, term in terms.items():
                totals[name] = totals.get(name, 0.0) + float(term) * len(rows)
        return {name: total / len(self.validation) for name, total in totals.items()}


def _shifted_and_mirrored(x: Tensor) -> Tensor:
    rows, _, height, width = x.shape
    sources = []
    for size in (height, width):
        shift = torch.randint(-(size // 8), size // 8 + 1, (rows, 1), device=x.device)
        sources.append((torch.arange(size, device=x.device) + shift).clamp(0, size - 1))
    down, across = sources
    across = across.where(torch.rand(rows, 1, device=x.device) < 0.5, across.flip(1))
    return x.take_along_dim(down[:, None, :, None], 2).take_along_dim(across[:, None, None], 3)


def run(job: Job) -> Outcome:
    """Train with and without the penalty, and score both on the test images."""
    config, data = job.config, job.data
    if not isinstance(data, ImageSet):
        raise InputError("The CNN needs labelled images, such as data=mnist or data=digits.")
    penalty = build_part(config, "penalty", GroupPenalty, classes=data.classes)
    attack = (
        _radii(config),
        checked_count(config, "attack_steps"),
        checked_count(config, "attacked"),
    )

    def make_task(weight: float) -> GroupTask:
        channels = data.train.pixels.shape[1]
        model = build_part(config, "model", ConvClassifier, channels=channels, classes=data.classes)
        model.to(memory_format=torch.channels_last)
        return GroupTask(model, penalty, weight, data.validation, config.experiment.augment)

    trained = train_both(job, make_task, data.train)
    figures = {}
    for name, (task, seconds) in trained.items():
        validation = accuracies(task.model, penalty, data.validation)
        figures[name] = {
            **accuracies(task.model, penalty, data.test),
            **{f"validation_{key}": value for key, value in validation.items()},
            **_detection(task.model, penalty, data, *attack),
            "seconds": seconds,
        }
    models = {name: task.model.cpu() for name, (task, _) in trained.items()}
    return Outcome(
        validation=figures[PENALISED]["validation_slice_accuracy"],
        metrics={"data": data.name, "other_data": data.other and data.other[0]}
        | with_control(figures),
        model=models[PENALISED],
        figures={
            "Heat maps from the true class's slice": _heat_maps(models, penalty, data.test),
            "Slice totals by true class, less each image's mean": _totals(
                models, penalty, data.test
            ),
        },
    )


def _radii(config: DictConfig) -> list[float]:
    given = config.experiment.radii
    listed = given if isinstance(given, ListConfig) else [given]
    return [check_number("Each of experiment.radii", radius) for radius in listed]


def _detection(
    model: nn.Module,
    penalty: GroupPenalty,
    data: ImageSet,
    radii: list[float],
    steps: int,
    count: int,
) -> dict[str, Any]:
    """The detector on `count` test images, against attacked and noisy copies and another set.

    It is fitted to clean validation images.
    """
    clean = data.validation[:_DETECTOR_IMAGES][0].to(device_of(model))
    detector, (x, y) = penalty.fit_detector(model, clean), data.test[:count]
    normal = read(model, detector, x)
    figures = {}
    for radius in radii:
        copies = {"pgd": pgd(model, x, y, radius, steps), "noise": add_noise(x, radius)}
        copies["adaptive"] = adaptive_pgd(model, detector, x, y, copies["pgd"], radius, 2 * steps)
        for kind, changed in copies.items():
            figures[f"{kind}_{radius:g}"] = perturbed(normal, read(model, detector, changed), y)
    if data.other:
        figures["other"] = aurocs(normal, read(model, detector, data.other[1][:count][0]))
    return figures


def _heat_maps(models: dict[str, nn.Module], penalty: GroupPenalty, test: Images) -> Figure:
    firsts = [int((test.labels == label).byte().argmax()) for label in test.labels.unique()]
    x, y = test[torch.tensor(firsts[:_EXAMPLES])]
    shown = x if x.shape[1] == 3 else x.mean(1, keepdim=True).expand(-1, 3, -1, -1)
    rows = [shown]
    for model in models.values():
        maps = penalty.heat_maps(model, x, y)
        maps = maps / maps.amax(dim=(1, 2), keepdim=True).clamp(min=1e-12)
        colours = torch.from_numpy(colormaps["inferno"](maps.numpy()))[..., :3].permute(0, 3, 1, 2)
        rows.append(shown.lerp(colours.float(), 0.7))
    figure = Figure(figsize=(11, 0.4 + len(rows)), layout="constrained")
    show_grid(figure.subplots(), torch.stack(rows), ["image", *models], "")
    return figure


def _totals(models: dict[str, nn.Module], penalty: GroupPenalty, test: Images) -> Figure:
    x, y = test[:1000]
    members = F.one_hot(y, penalty.classes).float().T
    figure = Figure(figsize=(4.6 * len(models), 3.8), layout="constrained")
    panels = figure.subplots(1, len(models), squeeze=False)[0]
    for axes, (name, model) in zip(panels, models.items(), strict=True):
        totals = torch.cat([penalty.totals(model, chunk) for chunk in x.split(250)])
        means = members @ (totals - totals.mean(1, keepdim=True)) / members.sum(1, keepdim=True)
        figure.colorbar(axes.imshow(means.numpy()), ax=axes)
        axes.set(xlabel="slice", ylabel="true class", title=name)
    return figure
