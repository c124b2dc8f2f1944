"""Making a whole network of the user's backbone, so that one class serves hard and soft alike."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from monoreg.constrained.module import Constrained
from monoreg.errors import InputError
from monoreg.experiments.running.job import build
from monoreg.models import MLP, ConstrainedMLP
from monoreg.spec.claims import AnyConstraints
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain
from monoreg.training.batches import map_tensors, tensors_in

_TRIAL_ROWS = 3  # More than one, so that an axis of rows cannot be squeezed away unnoticed.


@dataclass(frozen=True)
class WithBackbone:
    """Builds the network of `config.model`, with the backbone in place of its hidden layers.

    `mlp` becomes a linear layer on the backbone, and `constrained` a `Constrained` around it.
    It is called as any model's class is.
    """

    config: DictConfig

    def __call__(
        self, constraints: AnyConstraints, domain: Domain, data: Any, outputs: int = 1
    ) -> nn.Module:
        model = build(self.config.model)
        if getattr(model, "func", None) not in (MLP, ConstrainedMLP):
            raise InputError(
                f"{self.config.model.get('_target_')} is a whole model for a flat table with one "
                "output. It takes no backbone and no other task. Choose among unconstrained, "
                "random, train, mixup, adversarial, bound, repaired and constrained."
            )
        backbone = self._backbone(model.keywords, domain, data)
        width = _width(backbone, data)
        if model.func is MLP:
            return nn.Sequential(OrderedDict(backbone=backbone, head=nn.Linear(width, outputs)))
        renamed = {"head": "hidden", "keypoints": "keypoints"}
        head = {new: model.keywords[old] for old, new in renamed.items() if old in model.keywords}
        return Constrained(
            backbone, constraints, domain, width=width, data=data, outputs=outputs, **head
        )

    def _backbone(self, model_settings: dict[str, Any], domain: Domain, x: Any) -> nn.Module:
        if not self.config.get("backbone"):
            return _hidden_layers(model_settings, domain, x)
        backbone = build(self.config.backbone, _partial_=False)
        if not isinstance(backbone, nn.Module):
            raise InputError(
                f"backbone._target_ gave a {type(backbone).__name__}. Name an nn.Module class, or "
                "a function that returns a module."
            )
        return backbone


def _hidden_layers(settings: dict[str, Any], domain: Domain, x: Any) -> nn.Module:
    """With no backbone, flat rows get the hidden layers of the method's own MLP."""
    if not domain.is_flat(x):
        raise InputError(
            "This task's input is no flat table, so it needs a module of yours that maps it to "
            "(batch, width). Name that in backbone/NAME.yaml under --config-dir, and add "
            "backbone=NAME."
        )
    kept = {key: settings[key] for key in ("hidden", "activation") if key in settings}
    mlp = MLP(Constraints(), domain, data=x, **kept)
    return nn.Sequential(mlp.inputs, *list(mlp.layers)[:-1])


def _width(backbone: nn.Module, x: Any) -> int:
    """Found by one call, which also gives lazy layers their sizes."""
    like = next(backbone.parameters(), tensors_in(x)[0])
    few = map_tensors(lambda tensor: tensor[:_TRIAL_ROWS].to(like.device), x)
    modes = {module: module.training for module in backbone.modules()}
    try:
        with torch.no_grad():
            features = backbone.eval()(few)
    except Exception as error:
        raise InputError(
            f"The backbone {type(backbone).__name__} fails on an input of shape {_shapes(few)}: "
            f"{type(error).__name__}: {error}"
        ) from error
    finally:
        for module, was_training in modes.items():
            module.training = was_training
    rows = len(tensors_in(few)[0])
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != rows:
        raise InputError(
            f"The backbone {type(backbone).__name__} must return one tensor (batch, width), but "
            f"for {rows} rows it gives {_shapes(features)}. Pool over the steps, or take the last."
        )
    return features.shape[1]


def _shapes(value: Any) -> Any:
    return map_tensors(lambda tensor: tuple(tensor.shape), value)
