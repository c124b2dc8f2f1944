"""Factors on the features and layers of an ensemble, which held-out rows choose in training."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from monoreg.models.steered.features import Features
from monoreg.models.steered.settings import SETTINGS

_MOST_CELLS = 40_000_000  # of features at once, which is 160 MB


class Factors(NamedTuple):
    """Positive numbers that multiply parts of every member.

    Attributes:
        into_layers, into_linear_term: One for each feature, on each of its two paths.
        residual, steering, head: One for the output of each of these.
    """

    into_layers: Tensor
    into_linear_term: Tensor
    residual: Tensor
    steering: Tensor
    head: Tensor


class Scales(nn.Module):
    """Learns the `Factors`, so that what only fits noise is turned down.

    It holds their logarithms, which start at 0 and never exceed it. An input has one scale for its
    total and one for all its single ramps or indicators, so it can keep its trend and lose its
    details.

    Args:
        sample: Training rows. A ramp that few of them climb, as in a thin tail, gets more gain in
            the linear term, up to `most_gain`.
    """

    scale_of_feature: Tensor
    gain: Tensor

    def __init__(self, features: Features, sample: Tensor, most_gain: float) -> None:
        super().__init__()
        paths, inputs = 2, sample.shape[1]
        self.of_features = nn.Parameter(torch.zeros(paths, 2 * inputs))
        self.of_layers = nn.Parameter(torch.zeros(3))
        position = 2 * features.source_input() + features.is_piece()
        self.register_buffer("scale_of_feature", position, persistent=False)

        values = features(sample[:: 1 + len(sample) * features.width // _MOST_CELLS].T)
        # This is 1 for a ramp that half of the rows have climbed, and less in a tail.
        balance = 2 * values.square().mean(1).sqrt() / (values.amax(1) - values.amin(1))
        gain = torch.where(features.is_ramp(), (1 / balance).nan_to_num(1).clamp(1, most_gain), 1)
        gains = torch.stack([torch.ones_like(gain), SETTINGS.linear_term_gain * gain])
        self.register_buffer("gain", gains)

    def forward(self) -> Factors:
        of_features = self.of_features.exp().index_select(1, self.scale_of_feature) * self.gain
        return Factors(*of_features, *self.of_layers.exp())

    @torch.no_grad()
    def project(self, drift: float) -> None:
        """Keeps the factors at most at their start, to which those of the features drift back."""
        self.of_features.add_(drift).clamp_(SETTINGS.least_log_scale, 0)
        self.of_layers.clamp_(SETTINGS.least_log_scale, 0)
