import numpy as np
import pandas as pd
import pytest

from monoreg import InputError
from monoreg.data.table import Table, split

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "customer": RANDOM.integers(0, 300, 1000).astype(str),
        "day": pd.to_datetime(RANDOM.integers(0, 200, 1000), unit="D").astype(str),
        "weight": RANDOM.uniform(1, 2, 1000),
        "late": RANDOM.random(1000) < 0.2,
    }
)


@pytest.mark.parametrize("time", [None, "day"])
def test_a_group_stays_in_one_split(time):
    parts = split(FRAME, 0.16, 0.2, 0, "late", group="customer", time=time)
    assert sum(part.customer.nunique() for part in parts) == FRAME.customer.nunique()
    np.testing.assert_allclose(list(map(len, parts)), [640, 160, 200], atol=15)


def test_later_rows_validate_and_the_latest_test():
    train, validation, test = split(FRAME, 0.16, 0.2, 0, time="day")
    assert train.day.max() < validation.day.min() and validation.day.max() < test.day.min()
    np.testing.assert_allclose([len(validation), len(test)], [160, 200], atol=10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "late"}, "'late' has too few different values"),
        ({"time": "gap"}, "time 'gap' is missing in row 7"),
        ({"time": "dey"}, "Did you mean 'day'"),
    ],
)
def test_a_column_that_cannot_split_is_named(options, message):
    with pytest.raises(InputError, match=message):
        split(FRAME.assign(gap=FRAME.weight.mask(FRAME.index == 7)), 0.16, 0.2, 0, **options)


def test_weights_and_groups_are_no_features():
    table = Table(FRAME, FRAME, FRAME, "late", "classification", weight="weight", group="customer")
    assert list(table.xy("test")[0]) == ["day"]
    assert table.fit_arguments()["validation"][2].equals(FRAME.weight)
    with pytest.raises(InputError, match="data.loss is for regression"):
        Table(FRAME, FRAME, FRAME, "late", "classification", loss="poisson")
