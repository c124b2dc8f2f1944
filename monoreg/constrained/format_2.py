"""Upgrades state dicts of format 2, in place. Model files and `load_state_dict` both come here.

A head of format 2 had units `relu(h)` at even positions and `-relu(-h)` at odd ones, with the sign
of the latter folded into their biases. These are the maximum and the minimum of the pair (h, 0).
So each old unit becomes a pair, of which one unit is read, and the outputs stay the same. The head
then has twice the units that its `hidden` would give, and `fit_to_state` makes room for them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from monoreg.constrained.head import Head, units_for

State = dict[str, Tensor]

_ENSEMBLE_KEYS = {
    "first": "first.weight",
    "first_bias": "first.bias",
    "second": "residual.weight",
    "second_bias": "residual.bias",
    "steer": "steering.weight",
    "steer_bias": "steering.bias",
}


def upgrade_constrained_state(state: State, prefix: str) -> None:
    """Upgrade the keys under `prefix`, if a `Constrained` of format 2 wrote them."""
    weights: list[Tensor] = []
    while (old := f"{prefix}heads.{len(weights)}.") + "weight" in state:
        new = f"{prefix}groups.{len(weights)}.heads.0."
        weights.append(state[old + "weight"])
        for key in [key for key in state if key.startswith(old)]:
            state[new + key.removeprefix(old)] = state.pop(key)
    if not weights:
        return
    if prefix + "constants" in state:
        state[prefix + "splitter.constants"] = state.pop(prefix + "constants")
    # Several heads had the same numbers of units and outputs.
    hidden = len(weights[0])
    for name in ("steer.weight", "steer.bias"):
        parts = state[prefix + name].chunk(len(weights))
        outputs = len(parts[0]) - 3 * hidden
        state[prefix + name] = torch.cat([_paired_steering(part, hidden) for part in parts])
    for number, weight in enumerate(weights):
        state[f"{prefix}groups.{number}.heads.0.weight"] = _paired_weight(weight, outputs)


def upgrade_ensemble_state(state: State, prefix: str) -> None:
    """Upgrade the keys under `prefix`, if a `SteeredEnsemble` of format 2 wrote them."""
    if prefix + "steer" not in state:
        return
    weight = state[prefix + "head.weight"]
    hidden = weight.shape[1]
    outputs = state[prefix + "steer"].shape[1] - 3 * hidden
    state[prefix + "head.weight"] = torch.stack([_paired_weight(each, outputs) for each in weight])
    for key in (prefix + "steer", prefix + "steer_bias"):
        state[key] = torch.stack([_paired_steering(each, hidden) for each in state[key]])
    for key in [key for key in state if key.startswith(prefix)]:
        name = key.removeprefix(prefix)
        state[f"{prefix}networks.{_ENSEMBLE_KEYS.get(name, name)}"] = state.pop(key)


def fit_to_state(head: Head, weight: Tensor | None) -> None:
    """Resize `head` if the `weight` that it is about to load was upgraded, or if its own was.

    Any other size is left for `load_state_dict` to refuse.
    """
    if weight is not None and weight.ndim >= 2:
        units = weight.shape[-2]
        if units != head.units and units in (units_for(head.hidden), 2 * head.hidden):
            head.resize(units)


def _read_units(hidden: int) -> Sequence[int]:
    """The new position of each old unit: among the maxima if it was even, else the minima."""
    return [unit + hidden * (unit % 2) for unit in range(hidden)]


def _paired_weight(weight: Tensor, outputs: int) -> Tensor:
    """(hidden, features + hidden + outputs) -> the same with twice `hidden`."""
    hidden, read = len(weight), _read_units(len(weight))
    features = weight.shape[1] - hidden - outputs
    first, second, readout = weight.split([features, hidden, outputs], 1)
    paired = weight.new_zeros(2 * hidden, features + 2 * hidden + outputs)
    paired[:hidden, :features] = first
    paired[:hidden, [features + unit for unit in read]] = second
    paired[read, -outputs:] = readout
    return paired


def _paired_steering(steering: Tensor, hidden: int) -> Tensor:
    """The rows of two biases, the gates and the offsets, for twice `hidden` units."""
    first_bias, second_bias, gate, offset = steering.tensor_split([hidden, 2 * hidden, 3 * hidden])
    parts = []
    for bias in (first_bias, second_bias):
        unfolded = bias.clone()
        unfolded[1::2] *= -1
        parts += [unfolded, torch.zeros_like(bias)]
    return torch.cat([*parts, gate, gate, offset])
