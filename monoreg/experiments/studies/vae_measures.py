"""How a trained VAE is scored: hue order, reconstruction error and mutual information gap."""

from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.colors import rgb_to_hsv
from sklearn.metrics import mutual_info_score
from torch import Tensor

from monoreg.data.datasets.pairs import FactorImages, factors_of
from monoreg.models.vision.vae import ConvVAE

FRAMES = 40  # in a measured traversal: four a hue, so that a backward stretch is seen
_REACH = 0.8  # share of the hues that a traversal must show
_MIN_CHROMA = 0.25  # below it a floor is grey or black, and has no hue
_BINS = 20  # for mutual information, as in Locatello et al. (2019)


@dataclass(frozen=True)
class Encoded:
    """Posterior means of some images, with their true factor levels and reconstruction error."""

    means: Tensor
    factors: Tensor
    mse: float


@dataclass(frozen=True)
class Sweep:
    """One latent, moved from `start` to `stop`."""

    latent: int
    start: float
    stop: float

    def values(self, frames: int) -> Tensor:
        return torch.linspace(self.start, self.stop, frames)


@torch.no_grad()
def encode(model: ConvVAE, source: FactorImages, rows: Tensor) -> Encoded:
    means, squared_error = [], 0.0
    for part in rows.split(256):
        x = source.images(part).to(next(model.parameters()))
        means.append(model.encode(x)[0])
        squared_error += float((model.decoder(means[-1]) - x).square().mean()) * len(part)
    return Encoded(torch.cat(means), factors_of(source, rows), squared_error / len(rows))


@torch.no_grad()
def traverse(model: ConvVAE, means: Tensor, sweep: Sweep, frames: int) -> Tensor:
    """Decode each code along the sweep: (codes, frames, 3, size, size)."""
    codes = means[:, None].repeat(1, frames, 1)
    codes[..., sweep.latent] = sweep.values(frames).to(codes)
    return model.decoder(codes.flatten(0, 1)).unflatten(0, (len(means), frames)).cpu()


def floor_hue(images: Tensor) -> Tensor:
    """Hue in [0, 1) of the bottom rows of (..., 3, size, size) images; NaN where they are grey."""
    colour = images[..., -max(1, images.shape[-2] // 16) :, :].mean(dim=(-2, -1)).clamp(0, 1)
    hue, saturation, value = torch.from_numpy(rgb_to_hsv(colour.numpy())).unbind(-1)
    return hue.where(saturation * value >= _MIN_CHROMA, torch.nan)


def traversal_hues(model: ConvVAE, means: Tensor, sweep: Sweep) -> Tensor:
    """The floor hue of each frame of each code's traversal: (codes, FRAMES)."""
    return torch.cat([floor_hue(traverse(model, part, sweep, FRAMES)) for part in means.split(8)])


def in_order(hues: Tensor, levels: int) -> Tensor:
    """Which rows of (traversals, frames) hues go forward round the circle and show most of it.

    Each hue is rounded to the nearest of `levels`. A row may start anywhere. It fails if it steps
    back, comes round to a hue that it has left, has a frame with no hue, or shows too few hues.
    """
    steps = (hues * levels).round().diff(dim=1) % levels
    forward = (steps < levels / 2).all(dim=1) & (steps.sum(dim=1) < levels)
    return forward & (1 + (steps > 0).sum(dim=1) >= _REACH * levels)


def information(encoded: Encoded) -> np.ndarray:
    """Mutual information of each latent with each factor, over the factor's entropy."""
    binned = [
        np.digitize(latent, np.histogram_bin_edges(latent, _BINS)[1:-1])
        for latent in encoded.means.double().cpu().numpy().T
    ]
    factors = encoded.factors.numpy().T
    shared = np.array([[mutual_info_score(b, factor) for factor in factors] for b in binned])
    entropy = np.array([mutual_info_score(factor, factor) for factor in factors])
    return shared / np.where(entropy > 0, entropy, np.nan)


def mutual_information_gap(encoded: Encoded) -> float:
    """MIG (Chen et al., 2018): how far each factor's best latent leads the next, from 0 to 1."""
    ranked = np.sort(np.pad(information(encoded), ((1, 0), (0, 0))), axis=0)
    return float(np.nanmean(ranked[-1] - ranked[-2]))


def spanning_sweep(encoded: Encoded, latent: int) -> Sweep:
    """A rising sweep over the middle 98% of the latent's values."""
    low, high = np.quantile(encoded.means[:, latent].cpu().numpy(), [0.01, 0.99])
    return Sweep(latent, float(low), float(high))


def choose_hue_sweep(model: ConvVAE, validation: Encoded) -> Sweep:
    """The latent that says most about the floor's hue, run the way that turns the hue forward."""
    latent = int(np.nan_to_num(information(validation)[:, 0]).argmax())
    rising = spanning_sweep(validation, latent)
    turns = traversal_hues(model, validation.means[:64], rising).diff(dim=1)
    turned = ((turns + 0.5) % 1 - 0.5).nansum()
    return rising if turned >= 0 else Sweep(latent, rising.stop, rising.start)


@dataclass(frozen=True)
class Examined:
    """A trained VAE, with the one sweep of floor hue that its validation images point to."""

    model: ConvVAE
    source: FactorImages
    validation: Encoded
    sweep: Sweep

    @classmethod
    def on(cls, model: ConvVAE, source: FactorImages, validation_rows: Tensor) -> "Examined":
        validation = encode(model, source, validation_rows)
        return cls(model, source, validation, choose_hue_sweep(model, validation))

    def hue_order(self, encoded: Encoded, count: int) -> float:
        """The share of the first `count` images whose traversal along the sweep is in order."""
        hues = traversal_hues(self.model, encoded.means[:count], self.sweep)
        return float(in_order(hues, self.source.levels[0]).double().mean())
