"""No generated model gets a false proof or a false counterexample. run.py takes any seeds."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from generated.case import Case
from generated.oracle import FalseVerdictError, check_counterexample, check_proof
from generated.tables import RandomTable
from generated.trial import FAMILIES, run_trial

QUICK = ("pipeline", "matrix", "lightgbm", "xgboost")
BUDGET = 2  # seconds; a proof takes a tenth of that, unless the machine is busy


def statuses(families, seeds, folder):
    outcomes = [
        (seed, run_trial(seed, family, folder, BUDGET)) for family in families for seed in seeds
    ]
    false = [f"seed {seed}, {each}" for seed, each in outcomes if each.status == "false"]
    assert not false, "\n".join(false)
    return Counter(each.status for _, each in outcomes)


def test_a_few_verdicts_hold(tmp_path):
    counts = statuses(QUICK, range(3), tmp_path)
    assert counts["proved"] and counts["refuted"]


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_the_verdicts_on_each_family_hold(family, tmp_path):
    seeds = range(3, 3 + max(2, FAMILIES[family][1]))
    counts = statuses([family], seeds, tmp_path)
    assert counts["proved"] + counts["refuted"] >= len(seeds) / 2, counts


@pytest.fixture
def dented():
    """A line that falls at one float32 number alone, and only where another cell is missing."""
    rows = pd.DataFrame({"x": np.float32([0, 50, 200]), "other": [0, 1, np.nan]})
    table = RandomTable(rows, np.zeros(3), dict.fromkeys(rows, "real"), {"x": 1}, {"x": 99.9})

    def score(rows):
        return (rows.x - 5 * ((rows.x == np.float32(99.9)) & rows.other.isna())).to_numpy()

    return Case(table, score, "a dented line")


def test_the_sweep_finds_a_narrow_fall_only_inside_the_domain(dented):
    random, rows = np.random.default_rng(0), dented.table.rows
    check_proof(random, dented, rows.head(2), "x", 1, everywhere=False)
    for given, everywhere in [(rows, False), (rows.head(2), True)]:
        with pytest.raises(FalseVerdictError, match="proved along x"):
            check_proof(random, dented, given, "x", 1, everywhere)


@pytest.mark.parametrize(
    ("x", "other", "message"),
    [
        ([99, 99.9], [0, 0], "refuted, but"),
        ([99, 99.9], [0, np.nan], "no pair"),
        ([99, 99.9], [2, 2], "leave the domain"),
        ([99.9, 99], [np.nan, np.nan], "do not rise"),
        ([99, 99.9], [np.nan, np.nan], "and not"),
    ],
)
def test_a_false_counterexample_is_caught(dented, x, other, message):
    pair = pd.DataFrame({"x": np.float32(x), "other": other})
    with pytest.raises(FalseVerdictError, match=message):
        check_counterexample(dented, dented.table.rows, "x", 1, pair, outputs=[1, 0])
