"""Upgrades state dicts of format 2, in place. Model files and `load_state_dict` both come here."""

from torch import Tensor

State = dict[str, Tensor]

_ENSEMBLE_KEYS = {
    "first": "first.weight",
    "first_bias": "first.bias",
    "second": "residual.weight",
    "second_bias": "residual.bias",
    "steer": "steering.weight",
    "steer_bias": "steering.bias",
}


def upgrade_ensemble_state(state: State, prefix: str) -> None:
    """Upgrade the keys under `prefix`, if a `SteeredEnsemble` of format 2 wrote them."""
    if prefix + "steer" not in state:
        return
    for key in [key for key in state if key.startswith(prefix)]:
        name = key.removeprefix(prefix)
        state[f"{prefix}networks.{_ENSEMBLE_KEYS.get(name, name)}"] = state.pop(key)
