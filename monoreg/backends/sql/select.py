"""A model's predictions and reasons as one SELECT."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from monoreg.backends.sql.expressions import Sql, case, cast, chain, null
from monoreg.backends.sql.query import Query
from monoreg.backends.sql.reasons import ranked_reasons
from monoreg.backends.sql.source import Source
from monoreg.backends.sql.terms import TermWriter
from monoreg.errors import InputError
from monoreg.ir.terms import Term


@dataclass(frozen=True)
class Reasons:
    """`count` reasons, chosen among `columns`. `adverse` gives how much each worsens a row."""

    count: int
    adverse: Term
    columns: Sequence[str]


def select_predictions(
    query: Query,
    source: Source,
    table: Sequence[str],
    outputs: Term,
    output_names: Sequence[str],
    reasons: Reasons | None,
) -> str:
    """The query that adds these outputs, and then the reasons, to the columns of the table."""
    writer = TermWriter(query, source)
    predictions = [cast(sql, "double") for sql in writer.outputs(outputs)]
    results: dict[str, Sql] = dict(zip(output_names, predictions, strict=True))
    if reasons is not None:
        adverse = dict(zip(reasons.columns, writer.outputs(reasons.adverse), strict=True))
        for rank, sql in enumerate(ranked_reasons(query, adverse, reasons.count), start=1):
            results[f"reason_{rank}"] = cast(sql, "text")
    _refuse_clashing_names(query, results)
    if source.refusals:
        is_refused = chain("OR", source.refusals)
        results = {name: case([(is_refused, null())], sql) for name, sql in results.items()}
    return query.select(table, results)


def _refuse_clashing_names(query: Query, results: Mapping[str, Sql]) -> None:
    seen: dict[str, str] = {}
    for name in [*query.columns_read, *results]:
        key = name if query.dialect == "postgres" else name.lower()  # Others ignore letter case.
        if key in seen:
            raise InputError(
                f"The query would have the columns {seen[key]!r} and {name!r}, which "
                f"{query.dialect} cannot tell apart. Rename the model's column, and fit again."
            )
        seen[key] = name
