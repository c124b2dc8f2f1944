import json

import numpy as np
import pandas as pd
import pytest
import torch
from messy_table import CONSTRAINTS, GRADES, loans

from monoreg.encoding import encoding as module
from monoreg.encoding.columns import DriftWarning
from monoreg.encoding.encoding import Encoding
from monoreg.errors import InputError
from monoreg.schema import inference


def fit(frame, **constraints):
    return Encoding.fit(frame, np.random.default_rng(0).normal(size=len(frame)), **constraints)


def encode(encoding, frame):
    return encoding.expand(torch.from_numpy(encoding.read(frame)))


@pytest.fixture(scope="module")
def fitted():
    frame, _ = loans()
    return fit(frame, **CONSTRAINTS), frame


def test_plain_numbers_keep_their_names_and_units():
    frame = pd.DataFrame({"a": [1.0, 5.0, 2.0], "b c": [0, 1, 1]})
    encoding = fit(frame, decreasing=[1])
    assert encoding.domain.names == ("a", "b c")
    assert encoding.constraints.directions(encoding.domain) == (0, -1)
    assert encode(encoding, frame).tolist() == frame.to_numpy().tolist()


def test_every_row_lands_in_the_domain(fitted):
    encoding, frame = fitted
    wild = frame.assign(debt=np.linspace(-1e20, 1e20, len(frame)), opened="1900-01-01")
    assert encoding.domain.contains(encode(encoding, wild)).all()


def test_only_the_constrained_input_moves_with_a_constrained_column(fitted):
    encoding, frame = fitted
    rows = encode(encoding, frame.iloc[[1] * 4].assign(grade=GRADES))
    moved = rows.diff(dim=0).ne(0).any(0).nonzero().item()
    assert encoding.domain.names[moved] == "grade"
    assert rows[:, moved].tolist() == [0, 1, 2, 3]


def test_column_order_extra_columns_and_spelling_change_nothing(fitted):
    encoding, frame = fitted
    other = frame.iloc[:, ::-1].assign(
        note="x",
        town=" " + frame.town,
        owner=frame.owner.map({True: "TRUE", False: "false"}),
        opened=frame.opened.dt.strftime("%Y-%m-%d"),
        debt=frame.debt.astype(object),
        purpose=frame.purpose.astype(object).fillna(""),
    )
    assert torch.equal(encode(encoding, other), encode(encoding, frame))


def test_levels_match_whether_read_as_numbers_or_text():
    encoding = fit(pd.DataFrame({"term": pd.Categorical([36, 60, 36])}))
    codes = [encoding.read(pd.DataFrame({"term": v})) for v in ([60.0, 36.0], ["60", "36"])]
    assert codes[0].tolist() == codes[1].tolist() == [[1], [0]]


def test_json_and_cells_round_trip(fitted):
    encoding, frame = fitted
    assert Encoding.from_json(json.loads(json.dumps(encoding.to_json()))) == encoding
    codes = encoding.read(frame)
    np.testing.assert_array_equal(encoding.read(encoding.write(codes)), codes)


def test_an_unseen_level_is_the_average_level_and_warns():
    encoding = fit(pd.DataFrame({"kind": list("aabc")}))
    with pytest.warns(UserWarning, match="'kind'.*'z' in row 0"):
        assert encode(encoding, pd.DataFrame({"kind": ["z"]})).tolist() == [[0.5, 0.25, 0.25]]


def test_a_new_missing_number_is_the_median_and_warns(fitted):
    encoding, frame = fitted
    with pytest.warns(UserWarning, match="'debt' had no missing cells"):
        rows = encode(encoding, frame.head(1).assign(debt=None))
    assert rows[0, 0].item() == pytest.approx(frame.debt.median(), rel=0.01)


def test_large_close_values_stay_apart():
    frame = pd.DataFrame({"stamp": 1.7e12 + np.arange(5.0)})
    assert encode(fit(frame), frame).diff(dim=0).eq(1).all()


@pytest.mark.parametrize("values", [1.7e12 + np.arange(50.0), 1e-50 * np.arange(50.0)])
def test_an_outlier_does_not_make_the_other_values_equal(values):
    frame = pd.DataFrame({"value": [-1, *values]})
    assert encode(fit(frame, increasing=[0]), frame).diff(dim=0).gt(0).all()


def test_level_effects_do_not_leak_a_rows_own_target():
    target = np.random.default_rng(0).normal(size=2000)
    frame = pd.DataFrame({"town": [f"t{number % 1000}" for number in range(2000)]})
    encoding = Encoding.fit(frame, target)
    assert np.corrcoef(encode(encoding, frame)[:, -1], target)[0, 1] > 0.6
    rows = encoding.expand_training(encoding.read(frame), target)
    assert abs(np.corrcoef(rows[:, -1], target)[0, 1]) < 0.1


def test_ordered_categoricals_and_reversed_orders():
    frame = pd.DataFrame({"size": pd.Categorical(["S", "L"], ["S", "M", "L"], ordered=True)})
    assert fit(frame, increasing=["size"]).read(frame).tolist() == [[0], [2]]
    assert fit(frame, decreasing="size", ordered={"size": list("SML")}).encoders[0].direction == -1


def test_empty_columns_and_clashing_names_work():
    frame = pd.DataFrame({"a": list("bcd"), "a=b": [1, 2, 4], "none": np.nan, "blank": None})
    encoding = fit(frame)
    assert encoding.domain.contains(encode(encoding, frame)).all()


@pytest.mark.parametrize("values", [np.arange(50) + 7, [f"loan {n}" for n in range(50)]])
def test_an_identifier_draws_a_warning(values):
    with pytest.warns(UserWarning, match="'ref' looks like an identifier"):
        fit(pd.DataFrame({"ref": values}))


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("debt", "high", "'debt' holds numbers.*'high' in row 1003"),
        ("debt", np.inf, "'debt' has inf in row 1003"),
        ("grade", "Z", "'grade' has 'Z' in row 1003"),
        ("opened", "soon", "'opened' holds dates.*'soon' in row 1003"),
    ],
)
def test_a_bad_cell_is_named(fitted, column, cell, message):
    encoding, frame = fitted
    spoilt = frame.astype({column: object})
    spoilt.loc[1003, column] = cell
    with pytest.raises(InputError, match=message):
        encoding.read(spoilt)


def test_text_in_a_free_number_column_does_not_make_it_a_category():
    frame = pd.DataFrame({"rate": [str(n / 7) for n in range(40)] + ["n/k"]})
    with pytest.raises(InputError, match="'rate' holds numbers.*'n/k' in row 40"):
        fit(frame)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"increasing": ["dept"]}, "no column 'dept'. Did you mean 'debt'"),
        ({"increasing": [99]}, "position 99"),
        ({"increasing": ["debt"], "decreasing": [0]}, "'debt' is both"),
        ({"valley": ["debt"], "convex": ["debt"]}, "'debt' is both valley and convex"),
        ({"convex": ["debt"], "concave": ["debt"]}, "'debt' is both convex and concave"),
        ({"convex": ["owner"]}, "'owner' holds levels"),
        ({"increasing": ["town"]}, "'town' holds text.*ordered="),
        ({"ordered": {"grade": ["A", "B", "A"]}}, "each once"),
        ({"ordered": {"grade": ["A", "B", "C"]}}, "'D' in row"),
    ],
)
def test_bad_constraints(fitted, constraints, message):
    with pytest.raises(InputError, match=message):
        fit(fitted[1], **constraints)


def test_missing_and_repeated_columns(fitted):
    encoding, frame = fitted
    with pytest.raises(InputError, match="lacks the column 'debt'.*Did you mean 'Debt'"):
        encoding.read(frame.rename(columns={"debt": "Debt"}))
    with pytest.raises(InputError, match="Two columns are named 'debt'"):
        encoding.read(frame.rename(columns={"policy": "debt"}))


@pytest.mark.parametrize("limit", ["MAX_COLUMNS", "MAX_INPUTS", "MAX_LEVELS"])
def test_limits(fitted, monkeypatch, limit):
    monkeypatch.setattr(inference if limit == "MAX_LEVELS" else module, limit, 5)
    with pytest.raises(InputError, match="the limit is 5"):
        fit(fitted[1])


def test_a_level_in_another_case_is_that_level_unless_two_fit():
    frame = pd.DataFrame({"town": ["Z\u00fcrich", "us", "US", "Oslo"]}, dtype="category")
    encoding = Encoding.fit(frame, np.arange(4.0))
    respelled = pd.DataFrame({"town": ["ZU\u0308RICH", "us", "US", "oslo"]})
    np.testing.assert_array_equal(encoding.read(respelled), encoding.read(frame))
    with pytest.warns(UserWarning, match="did not see, such as 'Us'"):
        assert np.isnan(encoding.read(pd.DataFrame({"town": ["Us"]}))).all()


@pytest.mark.parametrize(
    ("trained", "asked"),
    [
        ([1.0, 2.5], ["1.0", "2.50"]),
        (["1.0", "2.0"], [1, 2]),
        ([0.1, 0.7], np.float32([0.1, 0.7])),
        (np.float32([0.1, 0.7]), ["0.1", "0.7"]),
        (["01653", "02000"], [1653, 2000]),
        ([False, True], [0, 1]),
    ],
)
def test_a_level_is_the_same_however_its_number_is_spelled(trained, asked):
    frame = pd.DataFrame({"kind": pd.Categorical(trained)})
    for encoding in (fit(frame), fit(frame, ordered={"kind": list(trained)})):
        assert encoding.read(pd.DataFrame({"kind": asked})).tolist() == [[0], [1]]


def test_special_codes_leave_the_range_and_the_order():
    frame = pd.DataFrame({"late": [0, 2, 4, -9.9, np.nan], "grade": [*"ABBA", "unrated"]})
    special = {"late": [-9.9, 99], "grade": "unrated"}
    with pytest.warns(UserWarning, match="never has the special code 99"):
        encoding = fit(frame, increasing="late", ordered={"grade": [*"AB"]}, special=special)
    assert encoding.domain.names == (
        "late",
        "late is missing",
        "late=-9.9",
        "grade",
        "grade=unrated",
    )
    asked = pd.DataFrame({"late": np.float32([-9.9, 99, -5]), "grade": ["unrated", "A", "B"]})
    assert encode(encoding, asked).tolist() == [[2, 0, 1, 0, 1], [2, 1, 0, 0, 0], [0, 0, 0, 1, 0]]


def test_drift_draws_a_warning(fitted, recwarn):
    encoding, frame = fitted
    encoding.read(frame.assign(debt=frame.debt + 10))
    encoding.read(frame.head(1).assign(debt=1e6))
    assert not recwarn
    with pytest.warns(DriftWarning, match="Most of column 'debt' lies outside its training range"):
        encoding.read(frame.assign(debt=frame.debt * 100))
    with pytest.warns(DriftWarning, match="Most of column 'town' has levels that training did not"):
        encoding.read(frame.assign(town=frame.town.str[5:]))


def test_a_few_rows_are_read_as_many_are(fitted):
    encoding, frame = fitted
    for rows in (frame, frame.iloc[:, ::-1].assign(opened=frame.opened.dt.strftime("%Y-%m-%d"))):
        np.testing.assert_array_equal(encoding.read_few(rows[:9], True), encoding.read(frame[:9]))
    for spoilt in ({"debt": np.inf}, {"debt": np.nan}, {"town": "Atlantis"}, {"grade": "Z"}):
        assert encoding.read_few(frame[:1].assign(**spoilt), True) is None


def test_a_period_is_the_date_of_its_first_day():
    months = pd.DataFrame({"month": pd.PeriodIndex(["1970-01", "1970-03", None], freq="M")})
    encoding = fit(months, increasing=["month"])
    np.testing.assert_array_equal(encoding.read(months)[:, 0], [0, 59, np.nan])
    assert encoding.read(pd.DataFrame({"month": ["1970-02-01"]})).item() == 31


def test_text_that_looks_like_dates_or_amounts_draws_a_warning():
    days = [f"{day}/01/2024" for day in range(1, 31)] * 2
    with pytest.warns(UserWarning, match="'day' holds text such as .* 30 unordered levels"):
        fit(pd.DataFrame({"day": days}))


@pytest.mark.parametrize("values", [np.arange(200.0) % 7, list("abcd") * 50])
@pytest.mark.parametrize(("trained", "now"), [(0, 200), (2, 200), (2, 80), (170, 200), (100, 0)])
def test_a_changed_share_of_missing_cells_is_drift(values, trained, now):
    frame = pd.DataFrame({"late": values})
    encoding = fit(frame.assign(late=frame.late.mask(frame.index < trained)))
    with pytest.warns(UserWarning) as said:
        encoding.read(frame.assign(late=frame.late.mask(frame.index < now)))
    drift = [str(each.message) for each in said if each.category is DriftWarning]
    assert f"'late' is missing in {now / 200:.0%} of the rows, against" in drift[0]


def test_a_share_of_missing_cells_that_moves_by_chance_is_no_drift(recwarn):
    frame = pd.DataFrame({"late": np.where(np.arange(200) % 3, np.arange(200) % 7, np.nan)})
    encoding = fit(frame)
    for seed in range(30):
        encoding.read(frame.sample(12, random_state=seed))
    assert not recwarn


def test_a_flag_that_few_rows_set_is_shrunk_in_scoring_but_not_in_training():
    frame = pd.DataFrame({"late": [np.nan] * 10 + [97] * 20 + [98] * 50 + [0, 1] * 200})
    encoding = fit(frame, special={"late": [97, 98]})
    assert encode(encoding, frame)[:, 1:].amax(0).tolist() == [0.25, 0.5, 1]
    trained_on = encoding.expand_training(encoding.read(frame), np.arange(len(frame)) / 1)
    assert trained_on[:, 1:].sum(0).tolist() == [10, 20, 50]


def test_curvature_goes_to_the_columns_value(fitted):
    encoding = fit(fitted[1], increasing=["debt"], concave=["debt"])
    place = encoding.domain.names.index("debt")
    constraints = encoding.constraints
    assert ([*constraints.increasing], [*constraints.concave]) == ([place], [place])
