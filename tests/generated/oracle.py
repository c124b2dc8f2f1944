"""Judges a verdict by calling the model's own library. It uses nothing of monoreg's."""

import numpy as np
import pandas as pd

CONTEXTS = 60  # the rows that each sweep starts from
# A smaller fall than this share of a sweep's largest output is put down to rounding.
ROUNDING = {"float32": 1e-4, "float64": 1e-9}


class FalseVerdictError(AssertionError):
    """The audit proved a model that falls, or showed rows on which the model does not."""


def falls_plainly(case, claims):
    """Whether three of the table's own values, put into its first rows, already show a fall."""
    table = case.table
    for feature, direction in claims.items():
        values = table.rows[feature].dropna()
        values = values[values != table.marks.get(feature)].sort_values()
        rows = table.rows.iloc[np.repeat(np.arange(8), 3)].reset_index(drop=True)
        rows[feature] = values.iloc[[0, len(values) // 2, -1] * 8].reset_index(drop=True)
        if (direction * np.diff(case.score(rows).reshape(8, 3)) < 0).any():
            return True
    return False


def check_proof(random, case, given, feature, direction, everywhere):
    """Sweep the feature over the domain of the given rows, and beyond if the proof claims that."""
    _sweep(random, case, given, feature, direction)
    if everywhere:
        for wider in (case.table.rows, _widened(case.table), _with_missing_cells(case.table)):
            try:
                _sweep(random, case, wider, feature, direction)
            except (ValueError, TypeError):
                continue  # The model refuses such rows, so it does not go the wrong way on them.


def check_counterexample(case, given, feature, direction, pair, outputs):
    """The two rows lie in the domain, differ in the feature alone, and score as reported."""
    table, shown = case.table, pair.to_dict("records")
    differing = [name for name in pair if pair[name].nunique(dropna=False) > 1]
    if differing != [feature] or pair[feature].isna().any():
        raise FalseVerdictError(f"the rows {shown} are no pair along {feature}")
    for name in pair:
        if not all(_is_in_domain(table, given[name], cell) for cell in pair[name]):
            raise FalseVerdictError(f"the rows {shown} leave the domain in {name}")
    first, second = _ranks(table, pair[feature])
    if not first < second or pair[feature].isin(table.special.get(feature, [])).any():
        raise FalseVerdictError(f"the rows {shown} do not rise along {feature}")
    before, after = _each_alone(case, pair)
    if not direction * (before - after) > 0:
        raise FalseVerdictError(f"refuted, but {shown} give {before!r} and then {after!r}")
    if not np.allclose([before, after], outputs, rtol=1e-4, atol=1e-6 * abs(before - after)):
        raise FalseVerdictError(f"the rows {shown} give {before, after}, and not {outputs}")


def _sweep(random, case, domain, feature, direction):
    table = case.table
    values = _values(table, domain[feature])
    values = values[~values.isin(table.special.get(feature, []))]
    if len(values) < 2:
        return
    starts = _contexts(random, table, domain)
    rows = starts.loc[starts.index.repeat(len(values))].reset_index(drop=True)
    rows[feature] = pd.concat([values] * len(starts), ignore_index=True)
    scores = direction * np.asarray(case.score(rows), dtype=float).reshape(len(starts), -1)
    scores[np.isinf(scores)] = np.nan
    is_float32 = case.in_float32 or (table.rows.dtypes == "float32").any()
    rounding = ROUNDING["float32" if is_float32 else "float64"]
    allowed = rounding * np.nan_to_num(np.abs(scores)).max(axis=1, keepdims=True)
    excess = np.nan_to_num(np.fmax.accumulate(scores, axis=1) - scores - allowed, nan=-1)
    if excess.max() <= 0:
        return
    line, end = np.unravel_index(excess.argmax(), excess.shape)
    pair = rows.iloc[line * len(values) + np.array([np.nanargmax(scores[line, :end]), end])]
    before, after = _each_alone(case, pair)
    if direction * (before - after) > allowed[line, 0]:
        shown = pair.to_dict("records")
        raise FalseVerdictError(f"proved along {feature}, but {shown} give {before} and {after}")


def _each_alone(case, pair):
    return [float(case.score(pair.iloc[[position]])[0]) for position in (0, 1)]


def _holds_labels(table, cells):
    return cells.name in table.encoded or table.kinds[cells.name] not in ("real", "integer")


def _ranks(table, cells):
    if cells.name in table.orders:
        return [table.orders[cells.name].index(cell) for cell in cells]
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.cat.codes.tolist()
    return cells.tolist()


def _values(table, cells):
    """Values of a column in rising order: all of them, or for a range of floats a dense set."""
    seen = cells.dropna().drop_duplicates()
    if _holds_labels(table, cells) or seen.empty:
        return seen.iloc[np.argsort(_ranks(table, seen))].reset_index(drop=True)
    ordinary = seen[~seen.isin(table.special.get(cells.name, []))]
    low, high = ordinary.min(), ordinary.max()
    if table.kinds[cells.name] == "integer":
        numbers = np.arange(int(low), int(high) + 1)
    else:
        trained = np.unique(table.rows[cells.name].dropna().to_numpy(float))
        landmarks = np.array([0, table.marks.get(cells.name, 0)], dtype=cells.dtype)
        beside = [np.nextafter(landmarks, cells.dtype.type(side)) for side in (-np.inf, np.inf)]
        between = (trained[1:] + trained[:-1]) / 2
        numbers = np.concatenate([trained, between, landmarks, *beside, np.linspace(low, high, 50)])
    numbers = np.unique(np.r_[numbers.astype(cells.dtype), seen.to_numpy()])
    inside = ((numbers >= low) & (numbers <= high)) | np.isin(numbers, seen)
    return pd.Series(numbers[inside], name=cells.name)


def _contexts(random, table, domain):
    """Rows whose cells are drawn one by one, so that they reach corners that no given row does."""
    columns = {}
    for name, cells in domain.items():
        values = pd.concat(
            [
                _values(table, cells).sample(CONTEXTS, replace=True, random_state=random),
                cells.sample(CONTEXTS, replace=True, random_state=random),
            ]
        )
        columns[name] = values.sample(CONTEXTS, random_state=random).reset_index(drop=True)
    return pd.DataFrame(columns)


def _is_in_domain(table, given, cell):
    trained = table.rows[given.name]
    if table.is_ours:
        given = trained  # Our own models store the domain that they were fitted on.
    if pd.isna(cell):
        return given.isna().any() or table.is_ours
    if table.kinds[given.name] == "boolean":
        return cell in (False, True)
    if _holds_labels(table, given):
        listed = getattr(trained.dtype, "categories", [])
        return cell in {*trained.dropna(), *listed, *table.orders.get(given.name, [])}
    if given.dtype.kind == "i" and cell % 1 and not table.is_ours:
        return False
    return given.min() <= cell <= given.max()


def _widened(table):
    """The rows, some of which are moved far outside the range of each column of floats."""
    rows = table.rows.copy()
    for name in set(table.names("real")) - table.encoded:
        low, high = rows[name].min(), rows[name].max()
        far = np.linspace(2 * low - high, 2 * high - low, min(10, len(rows)))
        rows.loc[: len(far) - 1, name] = far.astype(rows[name].dtype)
    return rows


def _with_missing_cells(table):
    rows = table.rows.copy()
    for name in table.names("real", "ordered", "category"):
        rows[name] = rows[name].mask(rows.index % 3 == 0)
    return rows
