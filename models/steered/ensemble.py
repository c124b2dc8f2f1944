"""The default model for tables: small networks that each steer a monotone head, averaged."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from monoreg.arguments import check_choice, check_integer, check_number
from monoreg.constrained.encoding.terms import Term, guarantee_of, terms_for
from monoreg.constrained.format_2 import fit_to_state, upgrade_ensemble_state
from monoreg.constrained.head import replace_with_zeros
from monoreg.models.assembled import Assembled
from monoreg.models.fitting.learner import FitContext, FitResult, Learner
from monoreg.models.fitting.paths import FirstLayer
from monoreg.models.fitting.rare_events import effective_sample_fraction, has_rare_events
from monoreg.models.steered.effects.fitting import fit_effects
from monoreg.models.steered.effects.lookup import EffectTable, RandomEffects
from monoreg.models.steered.features import FeatureLayout, layout_for
from monoreg.models.steered.fused import MemberOutputs
from monoreg.models.steered.network import CHUNK_ROWS, MemberNetworks
from monoreg.models.steered.ridge import shrink_towards_ridge
from monoreg.models.steered.settings import DEFAULT_TRAINER, SETTINGS, ensemble_size
from monoreg.models.steered.training import train_members
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain
from monoreg.spec.guarantee import Guarantee
from monoreg.training import Trainer
from monoreg.training.seeding import seeded

_ROWS_WITHOUT_DATA = 1000  # Uniform points, which place the ramps about evenly.


class SteeredEnsemble(Assembled, Learner):
    """The mean of `members` networks, each a free MLP that steers a head as in `Constrained`.

    Maps (batch, features) to (batch, outputs), and keeps the directions, `convex` and `concave` of
    `constraints` for all weights and inputs. Numbers enter as ramps between quantiles, and levels
    as indicators. As an estimator's `model`, each member holds out its own fold of the rows. The
    folds decide when training stops, and scale down the columns and layers that only fit noise.
    On a small table they also decide how far each member is shrunk towards a ridge regression.
    Last, exact values of the free inputs get random effects, where the folds show a clear gain.

    Args:
        data: Training rows, which place the ramps.
        members, width: The number of networks, and the units in each of their free layers. None
            means 8 members of width 48, or 3 of width 96 from 100,000 training rows on.
        head: The units in each monotone layer.
        dropout: Of the first free layer, for a target that is all noise. It falls with the loss.
        shrinkage: A factor on the weight decay.
        random_effects: Whether to fit them. The model then holds some values of the training rows,
            each of which at least two rows share, and is not continuous at those values.
        layout: The sizes that were read from `data`. Only saved models need it.

    >>> from functools import partial
    >>> from monoreg.models import MonotoneRegressor
    >>> x = torch.rand(200, 2).numpy()
    >>> model = MonotoneRegressor(increasing=[0], model=partial(SteeredEnsemble, members=2))
    >>> model.fit(x, x[:, 0] * x[:, 1]).audit().status
    'proved'
    """

    multi_output = True
    level_codes = True
    streams = True
    stateless_forward = True  # so estimators may call it in inference mode
    trainer: ClassVar[Trainer] = DEFAULT_TRAINER

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Tensor | None = None,
        outputs: int = 1,
        members: int | None = None,
        width: int | None = None,
        head: int = 24,
        dropout: float = 0.4,
        shrinkage: float = 1.0,
        random_effects: bool = True,
        layout: FeatureLayout | None = None,
    ) -> None:
        terms = _terms(constraints, domain)
        sample = None if data is None else domain.rows(data, "the data").detach().cpu()
        if layout is None:
            sample = domain.uniform(_ROWS_WITHOUT_DATA).cpu() if sample is None else sample
            constrained = {term.column for term in terms}
            layout = layout_for(sample, len(sample), constrained, level_counts={})
        usual_members, usual_width = ensemble_size(layout["rows"])
        sizes = {
            "outputs": check_integer("outputs", outputs),
            "members": usual_members if members is None else check_integer("members", members),
            "width": usual_width if width is None else check_integer("width", width),
            "head": check_integer("head", head, 2),
        }
        super().__init__(
            constraints=constraints,
            domain=domain,
            **sizes,
            dropout=check_number("dropout", dropout, zero=True, below=1),
            shrinkage=check_number("shrinkage", shrinkage, zero=True),
            random_effects=check_choice("random_effects", random_effects, (True, False)),
            layout=layout,
        )
        with torch.device("cpu"):  # where the sample is, and NumPy places the ramps
            self.networks = MemberNetworks(terms, layout, **sizes)
            self.effects = RandomEffects(sizes["outputs"])
            if sample is not None:
                self.networks.features.place(sample)
        self.to(torch.get_default_device())
        self.register_load_state_dict_pre_hook(_prepare_state)

    @classmethod
    def learn(cls, context: FitContext, **options: Any) -> FitResult:
        # Everything is prepared on the CPU, and the trainer moves the model to its device.
        with torch.device("cpu"):
            sample = _placement_sample(context)
            layout = _layout(context, sample)
            options |= {"data": sample, "outputs": context.objective.width, "layout": layout}
            with seeded(context.seed):
                model = cls(context.constraints, context.domain, **options).cpu()
        dropout, shrinkage = model.architecture["dropout"], model.architecture["shrinkage"]
        best_step, folds = train_members(model.networks, context, sample, dropout, shrinkage)
        with torch.device("cpu"):
            members, tables = MemberOutputs(model.networks), []
            if folds.held_out is not None and _takes_ridge(context, layout, model.networks):
                shrink_towards_ridge(members, folds, context.objective)
            if folds.held_out is not None and model.architecture["random_effects"]:
                tables = fit_effects(members, folds, context)
            model.effects.fill(tables)

            training_folds, validation_folds = folds.fold.tensor_split([len(context.train.y)])
            of_validation = of_training = None
            if len(validation_folds):  # The validation rows were pooled with the rest.
                x = context.validation.x
                of_validation = _out_of_fold_outputs(members, tables, x, validation_folds)
            if context.objective.quantiles and folds.held_out is not None:
                of_training = _out_of_fold_outputs(members, tables, context.train.x, training_folds)
        return FitResult(
            model.eval(),
            held_out_outputs=of_validation,
            best_step=best_step,
            out_of_fold_outputs=of_training,
        )

    def forward(self, x: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and len(x) > CHUNK_ROWS:
            return torch.cat([self.forward(chunk) for chunk in x.split(CHUNK_ROWS)])
        networks = self.networks
        outputs = networks(networks.features(x.T).to(networks.free_linear.dtype)).mean(0)
        return (outputs + self.effects(x.T) if self.effects.tables else outputs).T

    def first_layer(self) -> FirstLayer:
        """The model cut at its first products, where `explain` updates one input at a time.

        The codes of the random effects count as further features, which pass through unchanged.
        """
        networks, effects = self.networks, self.effects
        weight = networks.first_weights().flatten(0, 1).T

        def features(x: Tensor) -> Tensor:
            return torch.cat([networks.features(x.T), effects.codes(x.T)]).to(weight.dtype).T

        def rest(sums: Tensor) -> Tensor:
            units, codes = sums.T.tensor_split([weight.shape[1]])
            of_networks = networks.after_first_weights(units).mean(0)
            return (of_networks + effects.from_codes(codes.long())).T

        return FirstLayer(
            features=features,
            source_input=torch.cat([networks.features.source_input(), effects.inputs]),
            weight=torch.block_diag(weight, torch.eye(len(effects.inputs)).to(weight)),
            rest=rest,
        )

    def count_parameters(self) -> int:
        """The weights and the random effects."""
        weights = sum(each.numel() for each in self.parameters())
        return weights + int(self.effects.effects.count_nonzero())

    def guarantee(self) -> Guarantee:
        """What the audit may rely on. No weight can break it, but a foreign state dict could."""
        features, head = self.networks.features, self.networks.head
        constrained = {term.column for term in head.basis.terms}
        free = torch.cat(
            [features.free.piece_column, features.indicator_input, self.effects.inputs]
        )
        is_sound = (
            head.basis is features.constrained
            and head.keeps_shapes()
            and constrained.isdisjoint(free.tolist())
            and all(each.isfinite().all() for each in (*self.parameters(), self.effects.effects))
        )
        terms = head.basis.terms if is_sound else ()
        return guarantee_of([terms] * head.outputs, self.architecture["domain"])


def _terms(constraints: Constraints, domain: Domain) -> list[Term]:
    return terms_for(constraints, domain, keeps=("convex", "concave"), model="SteeredEnsemble")


def _takes_ridge(context: FitContext, layout: FeatureLayout, networks: MemberNetworks) -> bool:
    """It needs one output, a loss with a curvature, and all the rows of a small table."""
    objective, features = context.objective, networks.features.width
    if objective.width > 1 or objective.quantiles or context.more_rows:
        return False
    return (
        layout["rows"] <= SETTINGS.most_effective_rows_for_ridge
        and 0 < features <= SETTINGS.most_features_for_ridge
        and features * context.training_rows <= SETTINGS.most_cells_for_ridge
    )


def _out_of_fold_outputs(
    members: MemberOutputs, tables: list[EffectTable], x: Tensor, fold: Tensor
) -> Tensor:
    """(rows, outputs), each row scored by the member that left it out, or NaN if none did."""
    width = members.networks.head.outputs
    outputs = torch.full((len(x), width), torch.nan)
    for member in range(members.networks.members):
        rows, effects = x[fold == member], RandomEffects(width).fill(tables, member)
        outputs[fold == member] = members.of_all_rows(rows)[member] + effects(rows.T).T
    return outputs


def _placement_sample(context: FitContext) -> Tensor:
    sample = context.sample()
    if len(sample) <= SETTINGS.placement_rows:
        return sample
    generator = torch.Generator().manual_seed(context.seed)
    return sample[torch.randperm(len(sample), generator=generator)[: SETTINGS.placement_rows]]


def _layout(context: FitContext, sample: Tensor) -> FeatureLayout:
    inputs = list(enumerate(context.inputs))
    return layout_for(
        sample,
        round(context.training_rows * effective_sample_fraction(context)),
        {term.column for term in _terms(context.constraints, context.domain)},
        level_counts={column: int(each.high) for column, each in inputs if each.kind == "code"},
        effects=[column for column, each in inputs if each.kind == "effect"],
        rare_events=has_rare_events(context),
    )


def _prepare_state(model: SteeredEnsemble, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Before `load_state_dict`, upgrade a state of format 2: a wider head, and no effects."""
    upgrade_ensemble_state(state, prefix)
    if not any(key.startswith(prefix + "effects.") for key in state):
        no_effects = RandomEffects(model.architecture["outputs"])
        state.update(no_effects.state_dict(prefix=prefix + "effects."))
    networks = model.networks
    fit_to_state(networks.head, state.get(prefix + "networks.head.weight"))
    outputs = networks.head.steering_width
    replace_with_zeros(networks.steering.weight, networks.members, outputs, networks.width)
    replace_with_zeros(networks.steering.bias, networks.members, outputs, 1)
