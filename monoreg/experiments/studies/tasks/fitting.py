"""Training and measuring one method on the user's own task."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from monoreg import Regularized, audit, violation_rates
from monoreg.checks.rates import Rate
from monoreg.checks.verdict import Audit
from monoreg.errors import InputError
from monoreg.experiments.running.job import Job, build, build_trainer
from monoreg.experiments.studies.backbones import WithBackbone
from monoreg.experiments.studies.tasks.curves import response_curves
from monoreg.experiments.studies.tasks.data import TaskData
from monoreg.experiments.studies.tasks.losses import IN_OUTPUT_UNITS, CrossEntropy, task_loss
from monoreg.experiments.studies.tasks.user_functions import UserFunction
from monoreg.models.fitting.dispatch import learner_of
from monoreg.repairing.result import Repair
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.constraints import Constraints, as_list
from monoreg.training import Supervised
from monoreg.training.batches import in_order, to_device
from monoreg.training.seeding import seeded

_TRIAL_ROWS, _CURVE_ROWS = 8, 4


class Rescaled(nn.Module):
    """A network that learned a standardised target, with its output in the target's units."""

    centre: Tensor
    scale: Tensor

    def __init__(self, network: nn.Module, centre: float, scale: float) -> None:
        super().__init__()
        self.network = network
        device = next(network.parameters()).device
        self.register_buffer("centre", torch.tensor(centre, device=device))
        self.register_buffer("scale", torch.tensor(scale, device=device))

    def forward(self, x: Any) -> Tensor:
        return self.centre + self.scale * self.network(x)


class TaskFitter:
    """Fits a network to the user's `Splits`.

    Attributes:
        by_output: The constraints of each output that has any.
    """

    def __init__(self, config: DictConfig, data: TaskData) -> None:
        self.config, self.data, self.domain = config, data, data.domain
        given = data.splits.constraints
        listed = given.values() if isinstance(given, Mapping) else [given]
        shapes = {shape for each in listed for part in as_list(each) for shape in part.shapes}
        self.loss = task_loss(data.splits, data.targets, shapes)
        outputs = self.loss.outputs
        self.by_output = _by_output(given, outputs)
        Claims(self.constraints(), self.domain)  # refuses a feature that the input lacks
        self.metrics = {
            name: UserFunction(f"The metric {name!r}", metric, outputs, data.targets["train"])
            for name, metric in (data.splits.metrics or {}).items()
        }
        self.chunk_rows = int(build_trainer(config).with_defaults().batch_size)

    def constraints(self, scale: float = 1.0) -> AnyConstraints:
        """As the penalty and the audit take them, for an output that is divided by `scale`."""
        scaled = {
            output: [_divided(part, scale) for part in parts]
            for output, parts in self.by_output.items()
        }
        plain = {key: parts[0] if len(parts) == 1 else parts for key, parts in scaled.items()}
        return plain[0] if self.loss.outputs == 1 else plain

    def scores(self, output: Tensor, split: str) -> dict[str, float]:
        """The loss's scores and the user's, for the model's output on a whole split."""
        y = self.data.targets[split]
        with torch.no_grad():
            own = {name: float(metric(output, y)) for name, metric in self.metrics.items()}
            return self.loss.scores(output, y) | own

    def constant_scores(self, split: str) -> dict[str, float]:
        constant = self.loss.best_constant(self.data.targets["train"]).float()
        return self.scores(constant.repeat(len(self.data.targets[split]), 1), split)

    def check(self) -> None:
        """Build the model and its penalty, and take the loss of a few rows."""
        is_for_all_classes = not isinstance(self.data.splits.constraints, Mapping)
        if isinstance(self.loss, CrossEntropy) and is_for_all_classes:
            warnings.warn(
                "The constraints hold for the logit of every class, which says nothing about any "
                "probability. Name the class, as in {2: Constraints(...)}, or with two classes "
                "use loss='logistic'.",
                stacklevel=2,
            )
        try:
            task = self._task()
            with seeded(0), torch.enable_grad():
                task(*self.data.sample("train", _TRIAL_ROWS))["loss"].backward()
        except InputError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"The model cannot be built and tried: {cause}") from error

    rehearse = check

    def fit(self, job: Job) -> "TrainedModule":
        trainer = build_trainer(self.config)
        task = self._task().to(trainer.resolve_device())
        kept = trainer.fit(
            task,
            self.data.rows["train"],
            seed=self.config.seed,
            log=job.log,
            checkpoint=job.folder / "checkpoint.pt",
        )
        model = Rescaled(task.network, self.loss.centre, self.loss.scale).eval()
        return TrainedModule(self, model, int(kept["step"]))

    def _task(self) -> Supervised:
        config, constraints = self.config, self.constraints(self.loss.scale)
        with seeded(config.seed):
            model = self._network(constraints)
        if not any(weight.requires_grad for weight in model.parameters()):
            raise InputError("The model has no weights to train.")
        if config.penalty:
            with seeded(config.seed + 1):
                penalty = build(config.penalty, without=("weight",))(constraints, self.domain)
            weight = config.penalty.get("weight", "auto")
            if weight == "auto":
                weight = getattr(penalty, "estimator_weight", weight)
            model = Regularized(model, penalty, weight=weight)
        return Supervised(model, self.loss, self.data.rows["validation"], self.chunk_rows)

    def _network(self, constraints: AnyConstraints) -> nn.Module:
        x, y = self.data.sample("train")
        is_table = self.domain.is_flat(x) and self.loss.outputs == 1
        if self.config.get("backbone") or not is_table:
            return WithBackbone(self.config)(constraints, self.domain, x, self.loss.outputs)
        factory = build(self.config.model)
        learner = learner_of(factory)[0]
        if not learner.takes_penalty:  # Only those that take one train as ordinary networks.
            raise InputError(
                f"{learner.__name__} fits itself to the columns of a table. Have the data function "
                "return a monoreg.data.table.Table, or choose another method."
            )
        offered = {"data": x, "targets": y.flatten().float()}
        taken = inspect.signature(factory).parameters
        return factory(constraints, self.domain, **{k: offered[k] for k in offered if k in taken})


@dataclass
class TrainedModule:
    """A task's model after training."""

    fitter: TaskFitter
    model: Rescaled
    best_step: int | None

    @property
    def n_parameters(self) -> int:
        return sum(weight.numel() for weight in self.model.parameters())

    def repair(self, repair: Callable[..., Repair]) -> Repair:
        fitter = self.fitter
        constraints = fitter.constraints(fitter.loss.scale)
        result = repair(self.model.network, constraints, fitter.domain, data=self._sample("train"))
        self.model.network = result.model.eval()
        return result

    def scores(self, split: str) -> dict[str, float]:
        batches = in_order(self.fitter.data.rows[split], self.fitter.chunk_rows)
        return self.fitter.scores(torch.cat([self._outputs(x) for x, _ in batches]), split)

    def rates(self) -> dict[str, Rate]:
        fitter = self.fitter
        return violation_rates(
            self.model,
            fitter.constraints(),
            fitter.domain,
            train=self._sample("train"),
            test=self._sample("test"),
            n=fitter.data.sample_rows,
        )

    def audit(self, budget: float) -> Audit:
        fitter, x = self.fitter, self._sample("train")
        return audit(self.model, fitter.constraints(), fitter.domain, data=x, budget=budget)

    def curves(self) -> dict[str, Any]:
        fitter = self.fitter
        x, several = fitter.data.sample("test", _CURVE_ROWS)[0], fitter.loss.outputs > 1
        curves = response_curves(self._outputs, fitter.by_output, fitter.domain, x, several)
        return curves | {"subject": fitter.loss.subject}

    def _sample(self, split: str) -> Any:
        return to_device(self.fitter.data.sample(split)[0], self.model.scale.device)

    @torch.no_grad()
    def _outputs(self, x: Any) -> Tensor:
        return self.model(to_device(x, self.model.scale.device)).cpu()


def _by_output(constraints: AnyConstraints, outputs: int) -> dict[int, list[Constraints]]:
    if not isinstance(constraints, Mapping):
        return dict.fromkeys(range(outputs), as_list(constraints))
    if not constraints or any(output not in range(outputs) for output in constraints):
        raise InputError(
            f"The constraints name the outputs {list(constraints)}, but the model's outputs run "
            f"from 0 to {outputs - 1}."
        )
    return {int(output): as_list(each) for output, each in constraints.items()}


def _divided(constraints: Constraints, scale: float) -> Constraints:
    """The same constraints, for an output that is divided by `scale`."""
    if scale == 1 or not IN_OUTPUT_UNITS.intersection(constraints.shapes):
        return constraints

    def limits(sides: Any) -> list[float | None]:
        return [None if side is None else side / scale for side in sides]

    in_new_units = {
        "slopes": [[feature, limits(sides)] for feature, sides in constraints.slopes.items()],
        "bounds": limits(constraints.bounds or (None, None)),
        "anchors": [[key, [at, value / scale]] for key, (at, value) in constraints.anchors.items()],
    }
    return Constraints.from_dict(constraints.to_dict() | in_new_units)
