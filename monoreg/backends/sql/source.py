"""What the SQL of a model is written from, whichever library made the model."""

from dataclasses import dataclass, field

from monoreg.backends.sql.expressions import Sql
from monoreg.backends.sql.query import Query
from monoreg.checks.tables.domains.pieces import PiecewiseFeatures
from monoreg.checks.tables.domains.table_domain import TableDomain
from monoreg.errors import InputError
from monoreg.ir.features import Features

# Thresholds are traced on numbers up to this size, which float32 can hold even after a scaler.
LARGEST = 1e30


@dataclass(eq=False)
class Source:
    """A model's columns as the query reads them.

    Attributes:
        domain: Everything that the columns can hold, missing cells and unknown levels included.
        codes: The code of each of those columns, in SQL.
        refusals: Conditions on a row under which Python would raise an error, and SQL gives NULL.
    """

    domain: TableDomain
    codes: list[Sql]
    refusals: list[Sql]
    _piecewise: dict[Features, PiecewiseFeatures] = field(default_factory=dict)

    def piecewise(self, features: Features) -> PiecewiseFeatures:
        """A part's features as functions of the codes."""
        if features not in self._piecewise:
            self._piecewise[features] = PiecewiseFeatures(self.on_codes(features), self.domain)
        return self._piecewise[features]

    def on_codes(self, features: Features) -> Features:
        """The features as they are computed from what `domain.write` gives."""
        return features

    def feature_values(self, query: Query) -> list[Sql] | None:
        """The features themselves, or None if the steps that compute them are not known."""
        return None


def no_sql_form(reason: str) -> InputError:
    """The error for a model that cannot be written. `reason` is a clause."""
    return InputError(
        f"The model has no SQL form, because {reason}. SQL takes additive models and trees; "
        "export_onnx takes any of monoreg's estimators."
    )
