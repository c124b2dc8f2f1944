"""A beta-VAE trained on pairs of images that differ in one factor, with a latent penalty."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from monoreg.arguments import check_number
from monoreg.data.datasets.pairs import FactorImages, Pairs, split_rows
from monoreg.errors import InputError
from monoreg.experiments.running.job import Job, Outcome
from monoreg.experiments.studies.image_runs import (
    PENALISED,
    build_part,
    checked_count,
    device_of,
    train_both,
    with_control,
)
from monoreg.experiments.studies.vae_figures import draw
from monoreg.experiments.studies.vae_measures import Examined, encode, mutual_information_gap
from monoreg.models.vision.vae import ConvVAE
from monoreg.penalties.vision.latent import LatentPenalty, LatentRankPenalty
from monoreg.training import Task

_VALIDATION_PAIRS = 256


class PairTask(Task):
    """The pair loss of Locatello et al. (2020), plus `weight` times a latent penalty.

    On all latents but the one that changed, both posteriors are replaced by their average. The
    ranked form knows the changed factor, and gives factor k latent k. The label-free form takes
    the latent on which the two posteriors diverge most, and reads no label.
    """

    def __init__(
        self,
        model: ConvVAE,
        penalty: LatentPenalty | LatentRankPenalty,
        weight: float,
        beta: float,
        validation: Pairs,
    ) -> None:
        super().__init__()
        self.model, self.penalty, self.weight, self.beta = model, penalty, weight, beta
        self.validation = validation

    def forward(
        self, x1: Tensor, x2: Tensor, factor: Tensor, direction: Tensor
    ) -> dict[str, Tensor]:
        x = torch.cat([x1, x2])
        means, log_variances = (part.unflatten(0, (2, -1)) for part in self.model.encode(x))
        variances = log_variances.exp()
        ranked = isinstance(self.penalty, LatentRankPenalty)
        changed = factor if ranked else _most_divergent(means, variances)
        own = F.one_hot(changed, self.model.latents).bool()
        mean, variance = (part.where(own, part.mean(0)) for part in (means, variances))
        z = mean + variance.sqrt() * torch.randn_like(mean)

        logits = self.model.logits(z.flatten(0, 1))
        fit = F.binary_cross_entropy_with_logits(logits, x, reduction="sum") / len(x)
        kl = (mean.square() + variance - 1 - variance.log()).sum(2).mean() / 2
        terms = {"loss": fit + self.beta * kl, "fit": fit, "kl": kl}
        if self.weight:
            terms["omega"] = (
                self.penalty(*means, factor, direction)
                if ranked
                else self.penalty(self.model.decoder, *z, x1, x2, changed)
            )
            terms["loss"] = terms["loss"] + self.weight * terms["omega"]
        return terms

    def validate(self) -> dict[str, float]:
        batch = self.validation[torch.arange(len(self.validation))]
        terms = self(*(part.to(device_of(self)) for part in batch))
        return {name: float(term) for name, term in terms.items()}


def _most_divergent(means: Tensor, variances: Tensor) -> Tensor:
    """For each pair, the latent with the largest KL divergence, summed over both directions."""
    return ((variances + (means[0] - means[1]).square()) / variances.flip(0)).sum(0).argmax(1)


def run(job: Job) -> Outcome:
    """Train with and without the penalty, and score both on held-out images."""
    examined, seconds = train(job)
    source, count = job.data, checked_count(job.config, "traversals")
    test_rows = split_rows(source)[2][: checked_count(job.config, "held_out")]
    figures = {
        name: score(each, test_rows, count)
        | {"validation_hue_order": each.hue_order(each.validation, count), "seconds": seconds[name]}
        for name, each in examined.items()
    }
    for each in examined.values():
        each.model.cpu()
    return Outcome(
        validation=figures[PENALISED]["validation_hue_order"],
        metrics={"data": source.description, **with_control(figures)},
        model=examined[PENALISED].model,
        figures=draw(examined, test_rows),
    )


def train(job: Job) -> tuple[dict[str, Examined], dict[str, float]]:
    """The trained models, each with its hue sweep chosen on validation data, and their seconds."""
    config, source = job.config, job.data
    if not isinstance(source, FactorImages):
        raise InputError("The VAE needs images with known factors: data=scenes or data=shapes3d.")
    penalty = build_part(config, "penalty", LatentPenalty, LatentRankPenalty)
    beta = check_number("experiment.beta", config.experiment.beta, zero=True)
    pairs, held_out, _ = (checked_count(config, k) for k in ("pairs", "held_out", "traversals"))
    train_rows, validation_rows, _ = split_rows(source)
    validation = Pairs(source, validation_rows, _VALIDATION_PAIRS, partners=train_rows)

    def make_task(weight: float) -> PairTask:
        model = build_part(config, "model", ConvVAE, size=source.size)
        if isinstance(penalty, LatentRankPenalty) and model.latents < len(source.levels):
            raise InputError(
                f"model.latents is {model.latents}. The ranked form gives each factor a latent "
                f"of its own, so it needs at least {len(source.levels)}."
            )
        return PairTask(model, penalty, weight, beta, validation)

    trained = train_both(job, make_task, Pairs(source, train_rows, pairs, seed=config.seed))
    examined = {
        name: Examined.on(task.model, source, validation_rows[:held_out])
        for name, (task, _) in trained.items()
    }
    return examined, {name: seconds for name, (_, seconds) in trained.items()}


def score(examined: Examined, rows: Tensor, traversals: int) -> dict[str, Any]:
    """The measures on these images. Hue order is taken on the first `traversals` of them."""
    encoded = encode(examined.model, examined.source, rows)
    sweep = examined.sweep
    return {
        "hue_order": examined.hue_order(encoded, traversals),
        "reconstruction_mse": encoded.mse,
        "mig": mutual_information_gap(encoded),
        "hue_latent": sweep.latent,
        "hue_sweep_start": sweep.start,
        "hue_sweep_stop": sweep.stop,
    }
