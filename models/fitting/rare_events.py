"""When a target counts rare events, such as insurance claims, and what a row is then worth.

A small batch of such rows holds few events. So the models take larger batches, and size their
layers for fewer rows than there are.
"""

from monoreg.models.fitting.learner import FitContext

# The variance, over the squared mean, that ordinary counts and amounts stay below.
_USUAL_DISPERSION = 3.0
# A table never counts for fewer rows than this, which the smallest layouts need anyway.
_FEWEST_ROWS = 1000
# Events are rare where about one row in twelve or fewer has one.
_RARE = 0.1


def effective_sample_fraction(context: FitContext) -> float:
    """What a training row is worth next to an ordinary one: less than 1 if events are few."""
    if context.objective.link_name != "log":
        return 1.0
    # Under a log link the scaled target has a mean of 1, so this is about the rows for each event.
    _, y, weight = context.train
    dispersion = float((weight * (y - 1)).square().mean())
    fraction = 1 / max(1.0, dispersion - _USUAL_DISPERSION)
    return min(1.0, max(fraction, _FEWEST_ROWS / context.training_rows))


def has_rare_events(context: FitContext) -> bool:
    """Whether the target counts rare events, in a table of over 10,000 rows."""
    return effective_sample_fraction(context) < _RARE
