"""What `repair` returns, and how the size of a repair is measured."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from monoreg.checks.summary import Summary
from monoreg.checks.verdict import Audit
from monoreg.errors import InputError

RepairMethod = Literal["none", "leaves", "weights", "constrained"]

_WHAT_CHANGED = {
    "leaves": "The leaves of the trees have new values, and the splits are as they were.",
    "weights": "The network has new weights, and its class is as it was.",
    "constrained": "A copy of the module is now the backbone of a `Constrained`.",
}
# A tenth of the rows measures the change well enough, and leaves nearly all for the repair.
_HELD_OUT_SHARE = 0.1
_MOST_HELD_OUT = 5_000


@dataclass(frozen=True, eq=False)
class Repair:
    """A model that is proved to keep its constraints, and how far it moved from the original.

    Attributes:
        model: The repaired copy. The original is left as it was.
        audit: The verdict on `model`. Its status is always "proved".
        method: What changed: "none" for a model that was proved already, "leaves" for trees,
            "weights" for a network that keeps its class, and "constrained" for any other module.
        change: The root mean square change of the output, over the standard deviation of the
            original's output. It is measured on rows that the repair did not use.
        largest_change: The largest change on those rows, in the same unit.

    >>> import torch
    >>> from monoreg import Constraints, Domain, repair
    >>> x = torch.rand(32, 1)
    >>> result = repair(torch.nn.Tanh(), Constraints(increasing=[0]), Domain([0], [1]), data=x)
    >>> result.method, result.change
    ('none', 0.0)
    """

    model: Any
    audit: Audit
    method: RepairMethod
    change: float = 0.0
    largest_change: float = 0.0

    def __str__(self) -> str:
        return self._summary().text()

    def _repr_html_(self) -> str:
        return self._summary().html()

    def _summary(self) -> Summary:
        """That of the audit, headed by what the repair did."""
        of_audit = self.audit.summary()
        remarks = [of_audit.headline, *of_audit.remarks]
        if self.method == "none":
            return replace(of_audit, headline="The model needed no repair.", remarks=tuple(remarks))
        moved = (
            f"On rows that the repair did not use, the output moved by {self.change:.2%} of its "
            f"standard deviation in root mean square, and by {self.largest_change:.2%} at most."
        )
        return Summary(
            f"Repaired. {_WHAT_CHANGED[self.method]}",
            of_audit.table,
            (moved, *remarks),
            ("Score the repaired model on labelled rows before you serve it.",),
        )


def split_rows(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows that a repair may use, and of those that measure its change."""
    if count < 2:
        raise InputError(
            f"data has {count} row{'' if count == 1 else 's'}, which cannot show what the model "
            "should keep. Give rows like those that it will score, a few hundred if you can."
        )
    held_out = min(max(round(_HELD_OUT_SHARE * count), 1), _MOST_HELD_OUT)
    order = np.random.default_rng(seed).permutation(count)
    return np.sort(order[held_out:]), np.sort(order[:held_out])


def measure_change(
    before: np.ndarray, after: np.ndarray, deviation: np.ndarray
) -> tuple[float, float]:
    """The root mean square and the largest change of some outputs, over their deviation.

    Args:
        before, after: The outputs of the original and of the repaired model, (rows, outputs).
        deviation: The standard deviation of each of the original's outputs on all given rows. An
            output that is constant there keeps its own unit.
    """
    moves = np.abs(after - before) / np.where(deviation > 0, deviation, 1.0)
    return float(np.sqrt(np.mean(moves**2))), float(moves.max())
