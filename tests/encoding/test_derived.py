import json
import random

import numpy as np
import pandas as pd
import pytest

from monoreg.encoding.encoding import Encoding
from monoreg.errors import InputError

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "loan": RNG.integers(0, 30, 200) * 1000,
        "income": RNG.integers(0, 40, 200) * 2500,
        "net pay": RNG.normal(0, 900, 200),
        "in": RNG.integers(1, 9, 200),
        "town": RNG.choice(["Ulm", "Bonn"], 200),
    }
)


def fit(formula, rows=ROWS, **arguments):
    derived = formula if isinstance(formula, dict) else {"burden": formula}
    return Encoding.fit(rows, RNG.normal(size=len(rows)), derived=derived, **arguments)


def computed(encoding, rows):
    return encoding.with_derived(encoding.schema.read(rows))[:, -1]


def test_a_formula_is_computed_and_a_zero_divisor_is_missing():
    encoding = fit({"ratio": "loan / income", "burden": "-(`net pay` - 1e2) * ratio / in"})
    ratio = ROWS.loan / ROWS.income.replace(0, np.nan)
    expected = -(ROWS["net pay"] - 100) * ratio / ROWS["in"]
    np.testing.assert_array_equal(computed(encoding, ROWS), expected)
    assert encoding.names == list(ROWS)
    assert encoding.domain.names[-2:] == ("burden", "burden is missing")


@pytest.mark.parametrize(
    ("formula", "constraints", "forced"),
    [
        ("loan / income", {"decreasing": ["income"]}, 1),
        ("loan / income", {"decreasing": ["income"], "increasing": ["loan"]}, 1),
        ("income - loan * 2", {"decreasing": ["income"]}, -1),
        ("(income - loan) / (0 - in)", {"decreasing": ["income"]}, 1),
        ("loan * in", {"decreasing": ["income"]}, 0),
    ],
)
def test_the_raw_columns_force_a_direction(formula, constraints, forced):
    assert fit(formula, **constraints).derived[0].encoder.direction == forced


def test_a_constrained_divisor_of_zero_keeps_its_order_and_a_free_one_is_missing():
    encoding = fit("loan / income", decreasing=["income"])
    rows = ROWS.iloc[[0] * 4].assign(loan=29_000, income=[-5, 0, 1, 50_000])
    burden = encoding.expand_rows(encoding.schema.read(rows))[:, -1]
    top = (ROWS.loan / ROWS.income)[ROWS.income > 0].max()
    np.testing.assert_allclose(burden, [top, top, top, 0.58])
    assert np.isnan(computed(fit("loan / in", increasing=["loan"]), rows.assign(**{"in": 0}))).all()


def test_a_special_code_is_no_quantity():
    encoding = fit("loan / in", increasing=["loan"], decreasing=["in"], special={"in": [8]})
    np.testing.assert_array_equal(np.isnan(computed(encoding, ROWS)), ROWS["in"] == 8)


def random_formula(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(["loan", "income", "income", "`net pay`", "in", "2", "-3"])
    return (
        f"({random_formula(rng, depth - 1)} {rng.choice('+-*/')} {random_formula(rng, depth - 1)})"
    )


def test_every_input_of_an_accepted_formula_moves_as_it_states_for_any_cells():
    rng, accepted = random.Random(0), 0
    cells = np.array([-1e6, -3, 0, 0.5, 2, 3, 900, 2e4, 1e9])
    codes = np.repeat(RNG.choice([*cells, np.nan], (150, 1, 5)), len(cells), axis=1)
    codes[:, :, 1], codes[:, :, 4] = cells, 0
    for _ in range(120):
        try:
            encoding = fit(random_formula(rng, 2), ROWS[:40], decreasing=["income"])
        except InputError:
            continue
        inputs = encoding.expand_rows(codes.reshape(-1, 5))
        assert encoding.domain.contains(inputs).all()
        steps = inputs.reshape(150, len(cells), -1).diff(dim=1)
        for place, each in enumerate(encoding.inputs):
            sign = encoding.sources(each).get(1, 0)
            assert (steps[..., place] * sign >= 0).all() if sign else not steps[..., place].any()
            assert not sign or each.direction == -sign
        accepted += 1 in encoding.derived[0].signs
    assert accepted > 25


def test_derived_columns_are_stored():
    encoding = fit({"ratio": "loan / income", "burden": "ratio * in"}, decreasing=["income"])
    assert Encoding.from_json(json.loads(json.dumps(encoding.to_json()))) == encoding


@pytest.mark.parametrize(
    ("formula", "arguments", "message"),
    [
        ("loan / income", {"increasing": ["loan", "income"]}, "for 'loan', and decr.*'income'"),
        ("`net pay` / income", {"decreasing": ["income"]}, "both rise and fall with 'income'"),
        ("loan / (income - 9)", {"decreasing": ["income"]}, "both rise and fall with 'income'"),
        ("loan / income", {"valley": ["loan"]}, "not keep 'loan' valley"),
        ("loan / in", {"exposure": "in"}, "proportional to the exposure"),
        ("loan / incom", {}, "'burden' as .* no column 'incom'. Did you mean 'income'"),
        ("loan / town", {}, "'town' holds levels"),
        ("loan ** 2", {}, "only columns, numbers"),
        ("log(loan)", {}, "only columns, numbers"),
        ("net pay / 2", {}, "backticks"),
        ("1 + 2", {}, "reads no column"),
        ("loan / 0", {}, "missing in every row"),
        ({"loan": "income * 2"}, {}, "'loan' is in the table too"),
        ({"burden": 3}, {}, "Write derived="),
    ],
)
def test_a_formula_that_cannot_be_kept_is_refused_by_name(formula, arguments, message):
    with pytest.raises(InputError, match=message):
        fit(formula, **arguments)


@pytest.mark.parametrize(
    ("column", "formula"),
    [
        ((100 * ROWS.loan / ROWS.income.replace(0, np.nan)).round(1), "loan / income"),
        (ROWS.income * ROWS["net pay"], "income \\* `net pay`"),
        (ROWS.income / ROWS["in"] / 12, "income / in"),
    ],
)
def test_a_free_ratio_or_product_of_a_constrained_column_draws_a_warning(column, formula):
    with pytest.warns(UserWarning, match=f"'share' is {formula}, or a multiple") as said:
        fit({}, ROWS.assign(share=column), decreasing=["income"])
    assert len(said) == 1


def test_related_columns_draw_no_warning(recwarn):
    noisy = ROWS.loan / (ROWS.income + 1) * RNG.lognormal(0, 0.5, 200)
    fit({}, ROWS.assign(share=noisy, twice=2 * ROWS.income, one=1), decreasing=["income"])
    fit({}, ROWS.assign(share=ROWS.loan / ROWS["in"]), decreasing=["income"])
    assert not recwarn
