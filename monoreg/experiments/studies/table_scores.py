"""Scoring predictions on a table's rows, by its loss and with its weights."""

from typing import Any

import numpy as np
import pandas as pd

from monoreg.arguments import check_choice, check_number
from monoreg.data.splits import SPLITS
from monoreg.data.table import Table
from monoreg.models import MonotoneRegressor
from monoreg.models.fitting.fitted import FittedModel, checked_target
from monoreg.models.fitting.inputs import target_values
from monoreg.models.fitting.objectives import REGRESSION
from monoreg.reporting.metrics import class_scores, value_scores
from monoreg.schema.cells import as_labels, as_numbers


class TableScorer:
    """Reads the targets of every split at once, so that a wrong one is named before training."""

    def __init__(self, table: Table) -> None:
        self.table = table
        # Of a streamed table, every test row is scored. Its sample is enough for the constant.
        columns = [
            name for name in (table.target, table.weight, table.exposure) if name is not None
        ]
        self.rows = {split: getattr(table, split)[columns] for split in SPLITS}
        stored = (piece.whole() for piece in table.more_rows("test", columns))
        self.rows["test"] = pd.concat([self.rows["test"], *stored])
        target = pd.concat(rows[table.target] for rows in self.rows.values())
        self.settings: dict[str, Any] = {}
        if table.task == "regression":
            self.settings = MonotoneRegressor(**table.estimator_arguments()).get_params()
            loss = REGRESSION[check_choice("loss", self.settings["loss"], REGRESSION)]
            for level in np.ravel(self.settings["quantile"]).tolist():
                check_number("quantile", level, below=1)
            check_number("power", self.settings["power"])
            checked_target(target.sort_index(), None, loss)  # names the first wrong row of the file
            values = checked_target(target, None, loss)
        elif table.classes is not None:
            target_values(target.sort_index(), list(table.classes))
            values = target_values(target, list(table.classes))
        else:
            values = pd.factorize(as_labels(target), use_na_sentinel=False)[0]
        ends = np.cumsum([len(rows) for rows in self.rows.values()])
        self.targets = dict(zip(SPLITS, np.split(values, ends[:-1]), strict=True))

    def of_response(
        self, fitted: FittedModel, response: np.ndarray, split: str
    ) -> dict[str, float]:
        """The scores of an estimator's `response` for the rows of a split."""
        if self.table.task == "regression":
            return self._of_values(response, split)
        reaching = response.reshape(len(response), -1)  # P(class >= k), for each but the first
        probabilities = -np.diff(reaching, prepend=1, append=0)
        labels = fitted.read_target(self.rows[split][self.table.target])
        return class_scores(labels, probabilities, self._weights(split))

    def of_constant(self, split: str) -> dict[str, float]:
        """The scores of the training rows' class shares, quantiles, or mean for each exposure."""
        y, weight, rows = self.targets["train"], self._weights("train"), len(self.targets[split])
        if self.table.task == "classification":
            count = 1 + max(int(labels.max()) for labels in self.targets.values())
            shares = np.bincount(y.astype(int), weight, minlength=count) / weight.sum()
            probabilities = np.tile(shares, (rows, 1))
            return class_scores(self.targets[split], probabilities, self._weights(split))
        loss = self.settings["loss"]
        if loss in ("absolute", "quantile"):
            level = 0.5 if loss == "absolute" else self.settings["quantile"]
            quantiles = np.quantile(y, level, weights=weight, method="inverted_cdf")
            return self._of_values(np.broadcast_to(quantiles, (rows, *quantiles.shape)), split)
        rate = (weight @ y) / (weight @ self._exposures("train"))
        return self._of_values(rate * self._exposures(split), split)

    def _of_values(self, prediction: np.ndarray, split: str) -> dict[str, float]:
        return value_scores(
            self.targets[split],
            prediction,
            self._weights(split),
            loss=self.settings["loss"],
            quantiles=np.ravel(self.settings["quantile"]).tolist(),
            power=self.settings["power"],
            exposure=self._exposures(split),
        )

    def _weights(self, split: str) -> np.ndarray:
        return self._column_or_ones(self.table.weight, split)

    def _exposures(self, split: str) -> np.ndarray:
        return self._column_or_ones(self.table.exposure, split)

    def _column_or_ones(self, name: str | None, split: str) -> np.ndarray:
        rows = self.rows[split]
        return np.ones(len(rows)) if name is None else as_numbers(rows[name])
