"""Makes the model of one seed, audits it as a user would, and judges the verdict."""

import contextlib
import io
import json
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from generated.additive import ebm_case, glum_case, statsmodels_case
from generated.boosters import catboost_case, lightgbm_case, xgboost_case
from generated.case import Case, given_rows, random_claims
from generated.onnx_files import onnx_case
from generated.oracle import FalseVerdictError, check_counterexample, check_proof, falls_plainly
from generated.own_models import own_case, own_export_case
from generated.pipelines import matrix_case, pipeline_case
from generated.tables import happens

from monoreg import Constraints, InputError, audit
from monoreg.cli.main import main

# Each family with its share of 100 seeds. Exports are few, as tracing a network takes seconds.
FAMILIES = {
    "pipeline": (pipeline_case, 34),
    "matrix": (matrix_case, 10),
    "lightgbm": (lightgbm_case, 12),
    "xgboost": (xgboost_case, 10),
    "onnx": (onnx_case, 9),
    "own": (own_case, 6),
    "catboost": (catboost_case, 6),
    "ebm": (ebm_case, 4),
    "statsmodels": (statsmodels_case, 4),
    "glum": (glum_case, 3),
    "own_export": (own_export_case, 2),
}
ATTEMPTS = 50


@dataclass
class Verdict:
    """What the audit said, from Python or from the command's JSON.

    Each counterexample is a feature, a frame of two rows, and their outputs.
    """

    by_feature: dict
    everywhere: bool
    counterexamples: list
    text: str


@dataclass
class Outcome:
    """`status` is the audit's, "refused" for an `InputError`, or "false" for a false verdict."""

    status: str
    text: str
    case: Case | None = None

    def __str__(self):
        if self.case is None:
            return self.text
        return f"{self.text}\n{self.case.recipe}\n{dict(self.case.table.rows.dtypes)}"


def family_of(seed):
    names = [name for name, (_, share) in FAMILIES.items() for _ in range(share)]
    return names[seed * 37 % len(names)]  # 37 shares no factor with 100, and spreads them out.


def run_trial(seed, family, folder, budget):
    """A model that the audit cannot decide is searched for about `budget` seconds."""
    random = np.random.default_rng(seed)
    np.random.seed(seed)  # scikit-learn draws from it when an estimator has no random_state.
    torch.manual_seed(seed)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        case, claims = _case_and_claims(FAMILIES[family][0], random, folder)
        given = given_rows(random, case.table)
        route = case.file.name if case.file else "Python"
        about = f"{claims} on {len(given)} rows, by {route}"
        try:
            if case.file:
                verdict = _by_command(case, claims, given, folder, budget)
            else:
                verdict = _in_python(case, claims, given, budget)
            _judge(random, case, claims, given, verdict)
        except InputError as error:
            return Outcome("refused", f"{error}\n{about}", case)
        except FalseVerdictError as error:
            return Outcome("false", f"{error}\n{about}", case)
    statuses = set(verdict.by_feature.values())
    status = next(each for each in ("refuted", "unknown", "proved") if each in statuses)
    return Outcome(status, f"{verdict.text}\n{about}", case)


def _case_and_claims(make_case, random, folder):
    """A false proof hides where a fall is hard to see, so most plain falls are drawn again."""
    while True:
        case = _first_that_fits(make_case, random, folder)
        claims = random_claims(random, case)
        if happens(random, 0.3) or not falls_plainly(case, claims):
            return case, claims


def _first_that_fits(make_case, random, folder):
    """Many random pipelines are no valid ones: a step refuses NaN, or a sparse matrix."""
    for attempt in range(ATTEMPTS):
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                case = make_case(random, folder)
            scores = case.score(case.table.rows)
        except Exception:  # Each library has error classes of its own.
            if attempt == ATTEMPTS - 1:
                raise
            continue
        if np.isfinite(scores).all() and np.ptp(scores) > 0:
            return case
    raise RuntimeError(f"{make_case.__name__} gave no model with finite scores that vary")


def _judge(random, case, claims, given, verdict):
    shown = {feature for feature, _, _ in verdict.counterexamples}
    for feature, direction in claims.items():
        if verdict.by_feature[feature] == "proved":
            check_proof(random, case, given, feature, direction, verdict.everywhere)
        if (verdict.by_feature[feature] == "refuted") != (feature in shown):
            raise FalseVerdictError(f"the status of {feature} and its counterexamples disagree")
    for feature, pair, outputs in verdict.counterexamples:
        check_counterexample(case, given, feature, claims[feature], pair, outputs)


def _in_python(case, claims, given, budget):
    names = list(given)
    labels = {name: names.index(name) if case.as_array else name for name in names}
    constraints = Constraints(
        increasing=[labels[name] for name in claims if claims[name] > 0],
        decreasing=[labels[name] for name in claims if claims[name] < 0],
    )
    if case.output is not None:
        constraints = {case.output: constraints}
    data = given.to_numpy() if case.as_array else given
    result = audit(case.model, constraints, data=data, budget=budget)
    name_of = {label: name for name, label in labels.items()}
    counterexamples = []
    for each in result.counterexamples[:3] + _worst_of_each_feature(result):
        pair = pd.DataFrame(each.rows, columns=names) if case.as_array else each.rows
        counterexamples.append((name_of[each.feature], _typed(case, pair), each.outputs))
    by_feature = {name_of[label]: status for label, status in result.by_feature.items()}
    return Verdict(by_feature, result.everywhere, counterexamples, str(result))


def _worst_of_each_feature(result):
    return tuple({each.feature: each for each in reversed(result.counterexamples)}.values())


def _by_command(case, claims, given, folder, budget):
    rows, output = folder / "rows.csv", folder / "verdict.json"
    # In float64, so that the text holds each float32 exactly.
    given.astype(dict.fromkeys(given.select_dtypes("float32"), float)).to_csv(rows, index=False)
    words = ["audit", f"model_file={case.file}", f"input={rows}", f"output={output}"]
    for key, sign in (("increasing", 1), ("decreasing", -1)):
        if names := [name for name in claims if claims[name] == sign]:
            words.append(f"{key}=[{','.join(names)}]")
    if case.output is not None:
        words.append(f"class={case.output}")
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        status = main([*words, f"budget={budget}"])
    if status == 2:
        raise InputError(printed.getvalue())
    if status not in (0, 1, 3):
        raise RuntimeError(f"The command exited with {status}: {printed.getvalue()}")
    record = json.loads(output.read_text(encoding="utf-8"))
    if status != {"proved": 0, "refuted": 1, "unknown": 3}[record["status"]]:
        raise FalseVerdictError(f"the exit status is {status} for {record['status']}")
    counterexamples = []
    for name, each in record["features"].items():
        if each["pair"]:
            pair = pd.DataFrame([each["pair"]["before"], each["pair"]["after"]])
            counterexamples.append((name, _typed(case, pair), each["pair"]["outputs"]))
    by_feature = {name: each["status"] for name, each in record["features"].items()}
    return Verdict(by_feature, record["everywhere"], counterexamples, record["summary"])


def _typed(case, pair):
    """The rows in the table's dtypes, wherever those hold the cells as the audit wrote them."""
    typed = {}
    for name, trained in case.table.rows.items():
        # A column that the model does not read may be left out of a counterexample.
        cells = pair[name] if name in pair else trained.iloc[[0, 0]]
        cells = cells.reset_index(drop=True)
        if isinstance(trained.dtype, pd.CategoricalDtype):
            spelled = {str(level): level for level in trained.dtype.categories}
            levels = [spelled.get(cell, cell) for cell in cells]
            typed[name] = pd.Series(pd.Categorical(levels, dtype=trained.dtype))
        elif trained.dtype == object:
            typed[name] = cells.astype(object).where(cells.notna(), np.nan)
        else:
            numbers = cells.astype(float)
            is_held = (numbers.fillna(0).astype(trained.dtype) == numbers.fillna(0)).all()
            is_held &= trained.dtype.kind == "f" or numbers.notna().all()
            typed[name] = numbers.astype(trained.dtype) if is_held else numbers
    return pd.DataFrame(typed)
