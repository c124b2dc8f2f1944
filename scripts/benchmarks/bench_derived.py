"""How many Lending Club applicants score worse after a pay rise, with ratios free and derived.

MONOREG_DATA=... python scripts/benchmarks/bench_derived.py [--model default lightgbm]
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from monoreg import audit
from monoreg.data.datasets.benchmarks import lending_club
from monoreg.models import BoostedTrees, MonotoneClassifier, SteeredEnsemble
from monoreg.models.additive.model import AdditiveModel

MODELS = {
    "default": SteeredEnsemble,
    "additive": AdditiveModel,
    "lightgbm": partial(BoostedTrees, trials=3),
}
RATIOS = {
    "loan_to_income": "loan_amnt / annual_inc",
    "payment_to_income": "12 * installment / annual_inc",
    "dti": "1200 * monthly_debt / annual_inc",
}
RISES = (1.01, 1.1, 1.5, 2.0)
_ROUNDING = 1e-12


def raw_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows with the debt itself in place of its ratio to the income."""
    return rows.assign(monthly_debt=rows.dti * rows.annual_inc / 1200).drop(columns="dti")


def with_ratios(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(**{name: rows.eval(formula) for name, formula in RATIOS.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", choices=MODELS, default=list(MODELS))
    names = parser.parse_args().model
    warnings.simplefilter("ignore")
    table = lending_club([], ["annual_inc"], {"grade": list("ABCDEFG")})
    (x, y), (test, outcomes) = table.xy("train"), table.xy("test")
    x, test, actual = raw_columns(x), raw_columns(test), outcomes == table.positive_class
    constraints = table.estimator_arguments() | {"increasing": ["monthly_debt"]}
    for name in names:
        for way, prepare, derived in (
            ("free", with_ratios, None),
            ("derived", pd.DataFrame, RATIOS),
        ):
            model = MonotoneClassifier(model=MODELS[name], random_state=0)
            model.set_params(**constraints | {"derived": derived}).fit(prepare(x), y)
            before = model.response(prepare(test))
            raised = (prepare(test.assign(annual_inc=rise * test.annual_inc)) for rise in RISES)
            is_worse = np.any(
                [model.response(rows) > before + _ROUNDING for rows in raised], axis=0
            )
            print(
                f"{name}, ratios {way}: {is_worse.sum()} of {len(test)} score worse, "
                f"test log loss {log_loss(actual, before):.4f}, audit {audit(model).status}",
                flush=True,
            )


if __name__ == "__main__":
    main()
