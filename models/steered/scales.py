"""Factors on the features and layers of an ensemble, which held-out rows choose in training."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from monoreg.models.steered.features import Features

_LINEAR = 0.3  # The linear term learns more slowly than the layers.
_LEAST_LOG = -5.0
_MOST_CELLS = 40_000_000


class Factors(NamedTuple):
    """Positive numbers: one for each feature on its two paths, and one for each of three layers."""

    in_layers: Tensor
    in_linear: Tensor
    second: Tensor
    steer: Tensor
    head: Tensor


class Scales(nn.Module):
    """The logs of the `Factors`. A column has one for its total, and one for its single pieces.

    Args:
        sample: Training rows. A ramp that few of them climb, as in a thin tail, gets more gain,
            up to `most_gain`.
    """

    groups: Tensor
    gain: Tensor

    def __init__(self, features: Features, sample: Tensor, most_gain: float) -> None:
        super().__init__()
        groups = features.groups()
        self.of_features = nn.Parameter(torch.zeros(2, 2 * sample.shape[1]))
        self.of_layers = nn.Parameter(torch.zeros(3))
        values = features(sample[:: 1 + len(sample) * features.width // _MOST_CELLS].T)
        balance = 2 * values.square().mean(1).sqrt() / (values.amax(1) - values.amin(1))
        gain = torch.where(features.is_ramp(), (1 / balance).nan_to_num(1).clamp(1, most_gain), 1)
        self.register_buffer("groups", groups, persistent=False)
        self.register_buffer("gain", torch.stack([torch.ones_like(gain), _LINEAR * gain]))

    def forward(self) -> Factors:
        in_layers, in_linear = self.of_features.exp().index_select(1, self.groups) * self.gain
        return Factors(in_layers, in_linear, *self.of_layers.exp())

    @torch.no_grad()
    def project(self, drift: float) -> None:
        """Keeps the factors at most at their start, to which those of the features drift back."""
        self.of_features.add_(drift).clamp_(_LEAST_LOG, 0)
        self.of_layers.clamp_(_LEAST_LOG, 0)
