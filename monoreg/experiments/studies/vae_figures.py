"""The VAE experiment's pictures. Each has one panel for each trained model."""

from collections.abc import Callable

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from monoreg.data.datasets.pairs import Pairs, split_rows
from monoreg.experiments.studies.image_runs import show_grid
from monoreg.experiments.studies.vae_measures import (
    FRAMES,
    Examined,
    encode,
    spanning_sweep,
    traversal_hues,
    traverse,
)

_COLUMNS = 12
_EXAMPLES = 6
_FACTORS = ("floor hue", "wall hue", "object hue", "scale", "shape", "orientation")

Panel = Callable[[Axes, str, Examined, Tensor], None]


def draw(examined: dict[str, Examined], rows: Tensor) -> dict[str, Figure]:
    """Pictures by caption, of the held-out images `rows`."""
    panels: dict[str, tuple[Panel, float]] = {
        "Floor hue: the measured traversal, for several held-out images": (_hue_traversals, 3.0),
        "Traversals of each latent, for one held-out image": (_latent_traversals, 4.6),
        "Interpolations between images that differ in one factor": (_interpolations, 2.8),
        "Hue against latent value: decoded traversals (lines), encoded images (dots)": (
            _curves,
            3.6,
        ),
    }
    figures = {}
    for caption, (panel, height) in panels.items():
        figure = Figure(figsize=(5.8 * len(examined), height), layout="constrained")
        for axes, (name, each) in zip(
            figure.subplots(1, len(examined), squeeze=False)[0], examined.items(), strict=True
        ):
            panel(axes, name, each, rows)
        figures[caption] = figure
    return figures


def _hue_traversals(axes: Axes, name: str, examined: Examined, rows: Tensor) -> None:
    means = encode(examined.model, examined.source, rows[:_EXAMPLES]).means
    frames = traverse(examined.model, means, examined.sweep, _COLUMNS)
    show_grid(axes, frames, [], f"{name}: latent {examined.sweep.latent}")


def _latent_traversals(axes: Axes, name: str, examined: Examined, rows: Tensor) -> None:
    model = examined.model
    means = encode(model, examined.source, rows[:1]).means
    sweeps = [spanning_sweep(examined.validation, latent) for latent in range(model.latents)]
    frames = torch.cat([traverse(model, means, sweep, _COLUMNS) for sweep in sweeps])
    show_grid(axes, frames, [f"latent {sweep.latent}" for sweep in sweeps], name)


@torch.no_grad()
def _interpolations(axes: Axes, name: str, examined: Examined, rows: Tensor) -> None:
    """For each factor, a widely separated pair at the ends and decoded mixtures between them."""
    model, source = examined.model, examined.source
    pairs = Pairs(source, rows, 256, partners=torch.cat(split_rows(source)))
    factors = pairs.factor.unique()
    distance = (pairs.first - pairs.second).abs() * (pairs.factor == factors[:, None])
    x1, x2, *_ = pairs[distance.argmax(1)]
    z1, z2 = (model.encode(x)[0][:, None] for x in (x1, x2))
    codes = z1.lerp(z2, torch.linspace(0, 1, _COLUMNS - 2)[:, None])
    between = model.decoder(codes.flatten(0, 1)).unflatten(0, codes.shape[:2])
    names = dict(enumerate(_FACTORS))
    labels = [names.get(factor, f"factor {factor}") for factor in factors.tolist()]
    show_grid(axes, torch.cat([x1[:, None], between, x2[:, None]], 1), labels, name)


def _curves(axes: Axes, name: str, examined: Examined, rows: Tensor) -> None:
    sweep, levels = examined.sweep, examined.source.levels[0]
    encoded = encode(examined.model, examined.source, rows[:400])
    hues = traversal_hues(examined.model, encoded.means[:20], sweep)
    hues = (hues + 0.5 / levels) % 1 - 0.5 / levels  # A red just short of 1 is drawn at 0.
    axes.plot(sweep.values(FRAMES).numpy(), hues.T.numpy(), color="0.3", alpha=0.35, linewidth=1)
    true = encoded.factors[:, 0].numpy() / levels
    axes.scatter(
        encoded.means[:, sweep.latent].numpy(), true, c=true, cmap="hsv", vmin=0, vmax=1, s=12
    )
    axes.set(xlabel=f"latent {sweep.latent}", ylabel="floor hue", title=name, ylim=(-0.08, 1))
