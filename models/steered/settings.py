"""Every tuned number of the default model, and the rules that fit them to a table."""

import math
from dataclasses import dataclass, replace

from monoreg.training import Trainer

DEFAULT_TRAINER = Trainer(
    epochs="auto",
    batch_size="auto",
    lr="auto",
    weight_decay="auto",
    schedule="cosine",
    average=0.95,  # about the last 20 steps, which evens out the noise of the high rate
    patience="auto",
)


@dataclass(frozen=True)
class Settings:
    """The numbers behind `SteeredEnsemble` that are not arguments of it.

    Most were chosen on validation rows of the tables in docs/results/tables.md. Check a change with
    scripts/benchmarks/tables/bench_tables.py. "Effective rows" are the training rows times
    `effective_sample_fraction`, which is below 1 for a target that counts rare events.
    """

    # The size of the ensemble. On a small table the error is mostly variance, which many members
    # average away. On a large one it is mostly bias, and width makes better use of the time.
    members: int = 8
    width: int = 48
    large_table_rows: int = 100_000
    members_if_large: int = 3
    width_if_large: int = 96

    # The ramps of a number. They grow with the root of the effective rows, as a histogram's bins
    # do, until one ramp for each `rows_per_ramp` beyond `small_table_rows` gives more.
    ramps_per_root_row: float = 0.35
    ramps_per_root_row_if_rare: float = 0.9  # Rare events gather in thin tails.
    small_table_rows: int = 2500
    rows_per_ramp: int = 60
    fewest_ramps: int = 8  # enough for a curve with a few bends
    most_ramps: int = 128  # The first layer's time grows with them.
    # A monotone curve has little fine detail, unless its column is a scale of few values.
    most_constrained_ramps: int = 24
    most_effect_ramps: int = 4  # The target is nearly linear in a level's mean target.
    placement_rows: int = 30_000  # These fix the quantiles well, however large the table is.

    # The indicators of a text column. A level without one is known by its mean target alone.
    most_indicators: int = 64
    rows_per_indicator: int = 5  # An indicator of fewer rows would learn their noise.
    share_per_indicator: float = 1 / 40  # In a tiny table, this share of the rows is enough.
    # The levels without an indicator share one effect. If together they have fewer rows than this
    # many indicators need, they are scored as the average level.
    indicators_per_shared_effect: int = 4

    # A wide table gets fewer ramps and indicators for each column, which bounds a step's time.
    most_features: int = 700
    fewest_features_per_input: int = 4

    # The first weights, as limits of uniform draws before they are divided by the root of the
    # inputs. Single ramps start small, so that a smooth effect is learned before its details.
    total_init: float = 1.5
    piece_init: float = 0.15
    first_bias_init: float = 0.3  # spreads the units' kinks over the standardised inputs
    second_bias_init: float = 0.01  # The second layer is a residual, and starts near no shift.
    steering_init: float = 0.5  # The head starts with a mild dependence on the free columns.

    # What the trainer's "auto" stands for. The batch doubles at each of `larger_batch_rows`, since
    # a small batch's time is mostly overhead. A larger batch has less noise, so it bears a higher
    # rate and less decay. Rare events have more.
    batch_size: int = 128
    larger_batch_rows: tuple[int, ...] = (5000, 12_000, 100_000)
    lr_and_decay: tuple[float, float] = (0.03, 0.2)
    lr_and_decay_if_larger: tuple[float, float] = (0.04, 0.1)
    lr_and_decay_if_rare: tuple[float, float] = (0.02, 0.4)
    steps_per_root_row: float = 16.0  # More rows bear more steps before the model fits noise.
    fewest_steps: int = 500  # The scales need about this many to settle.
    most_epochs: int = 400  # Only a table of a single batch reaches it.
    rounds: int = 20  # Validations in a fit. Each costs a pass over the held-out rows.
    patience: int = 6  # of those rounds, so training stops after 30% of its steps without a gain
    # So few epochs cannot overfit. The loss is flat while the rate is high, and the gain comes as
    # it falls, so stopping early would lose that.
    most_epochs_without_patience: int = 10
    # A longer fit spreads the weight decay and the scales' moves of this many steps over its own.
    # At their full rates, it would forget early rows, and the scales would drift with the noise.
    most_steps_at_full_pace: int = 1500
    warm_up_steps: int = 20  # Muon's first updates have full size, whatever the gradient's.

    # From here on, dropout falls in proportion to the rows. Its noise would cost more than it
    # saves, and over a long fit the units would die to escape it.
    most_rows_for_full_dropout: int = 100_000

    # The folds. With few members, each still trains on seven eighths of the rows.
    fewest_folds: int = 8
    most_held_out_rows: int = 10_000  # for each member, which bounds the time of a validation

    # The scales, which follow the held-out loss. Their step costs one more pass, so it comes after
    # every few of the weights', on a smaller batch.
    scales_every: int = 3
    scales_batch_share: float = 0.25
    fewest_scales_rows: int = 32
    feature_scales_lr: float = 0.08
    layer_scales_lr: float = 0.024  # A layer's scale moves every prediction, so it goes slowly.
    scales_betas: tuple[float, float] = (0.8, 0.98)  # They take few steps, so less momentum.
    scales_drift: float = 0.06  # of a step, back towards 1, so that noise alone lowers no scale
    least_log_scale: float = -5.0  # Under 1% is as good as off, and can still come back.
    linear_term_gain: float = 0.3  # At full speed the linear term fits noise before the layers.
    # A ramp that few rows climb has little variance, and its linear term gets up to this much
    # more gain. Under a log link, such thin tails hold much of the total.
    most_ramp_gain: float = 3.0
    most_ramp_gain_if_log: float = 6.0

    # The ridge regression that the members are shrunk towards. Above these sizes it gets a share
    # near 0, or its normal equations take seconds.
    most_effective_rows_for_ridge: int = 5000
    most_cells_for_ridge: int = 20_000_000  # rows times features
    most_features_for_ridge: int = 1000
    # How much too good the networks look on their folds, in units of log likelihood.
    optimism_per_input: float = 0.5
    most_optimism: float = 10.0

    # The random effects. A table is taken if it lowers the held-out loss by so many standard
    # errors. Combinations of inputs are many, and so must show more.
    least_z: float = 2.0
    least_z_if_combined: float = 2.5
    least_share_of_loss: float = 3e-4  # A smaller gain is not worth a look-up for every row.
    fewest_rows_for_effect: int = 2  # so that the model holds no value of one row alone
    most_distinct_share: float = 0.9  # An input with more distinct values has too few ties.
    most_distinct_values: int = 50_000  # The codes of a table's inputs must fit one 64-bit key.
    # These bound the time and memory of the search, and the size of the model.
    most_combined_inputs: int = 20
    most_inputs_of_table: int = 4
    most_effect_steps: int = 16
    most_effects_of_table: int = 20_000
    most_cells_for_effects: int = 40_000_000
    fewest_pieces_for_effects: int = 16  # of a streamed table, which may be sorted


SETTINGS = Settings()


def ensemble_size(effective_rows: int) -> tuple[int, int]:
    """The members and their width, where the user gave none."""
    if effective_rows >= SETTINGS.large_table_rows:
        return SETTINGS.members_if_large, SETTINGS.width_if_large
    return SETTINGS.members, SETTINGS.width


def ramps_per_number(effective_rows: int, rare_events: bool) -> int:
    """The most ramps that a table of this size supports for one column."""
    per_root = SETTINGS.ramps_per_root_row_if_rare if rare_events else SETTINGS.ramps_per_root_row
    in_proportion = (effective_rows - SETTINGS.small_table_rows) / SETTINGS.rows_per_ramp
    supported = int(max(per_root * math.sqrt(effective_rows), in_proportion))
    return min(max(supported, SETTINGS.fewest_ramps), SETTINGS.most_ramps)


def pace_of(steps: int) -> float:
    """The factor on the weight decay and on the scales' rates, for a fit of this length."""
    return min(1, SETTINGS.most_steps_at_full_pace / steps)


def resolve_auto_settings(
    trainer: Trainer, rows: int, effective_fraction: float, rare_events: bool
) -> Trainer:
    """`trainer` with a number for each "auto". A setting that was given stays as it is."""
    doublings = sum(rows >= least for least in SETTINGS.larger_batch_rows)
    if rare_events and doublings:
        doublings += 1  # so that a batch holds more than a few events
    trainer = trainer.resolve_auto(batch_size=SETTINGS.batch_size * 2**doublings)
    batch_size = int(trainer.batch_size)

    lr, weight_decay = SETTINGS.lr_and_decay
    if rare_events:
        lr, weight_decay = SETTINGS.lr_and_decay_if_rare
    elif batch_size > SETTINGS.batch_size:
        lr, weight_decay = SETTINGS.lr_and_decay_if_larger

    steps_per_epoch = math.ceil(rows / batch_size)
    if not trainer.is_auto("epochs"):
        steps = int(trainer.epochs) * steps_per_epoch
    elif trainer.max_steps is not None:
        steps = trainer.max_steps
    else:
        size = effective_fraction * rows * SETTINGS.batch_size / batch_size
        steps = max(round(SETTINGS.steps_per_root_row * math.sqrt(size)), SETTINGS.fewest_steps)
        steps = min(max(steps, steps_per_epoch), SETTINGS.most_epochs * steps_per_epoch)
    steps = max(steps, int(trainer.min_steps))
    steps = min(steps, trainer.max_steps or steps)

    weight_decay *= pace_of(steps)
    epochs = math.ceil(steps / steps_per_epoch)
    patience = SETTINGS.patience if epochs > SETTINGS.most_epochs_without_patience else None
    return replace(
        trainer.resolve_auto(epochs=epochs, lr=lr, weight_decay=weight_decay, patience=patience),
        max_steps=steps,
        validate_every=trainer.validate_every or math.ceil(steps / SETTINGS.rounds),
    )
