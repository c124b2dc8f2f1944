"""What a verdict and a repair print, in a terminal and in a notebook."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from awkward import Custom
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

from monoreg import Constraints, Domain, audit, repair

MARKUP = "<b>pay</b> & $x$"
ROWS = pd.DataFrame({"debt": [0.0, 1, 2, 3] * 4, MARKUP: np.repeat([10.0, 20, 30, 40], 4)})
BOTH_RISE = Constraints(increasing=["debt", MARKUP])


@pytest.fixture(scope="module")
def refuted():
    return audit(LinearRegression().fit(ROWS, ROWS.debt - ROWS[MARKUP]), BOTH_RISE, data=ROWS)


def test_a_verdict_prints_one_line_of_result_then_a_table_and_last_the_next_step(refuted):
    headline, table, remarks, next_step = str(refuted).split("\n\n")
    assert headline == f"Refuted: the prediction goes the wrong way along '{MARKUP}'."
    assert table.splitlines() == [
        "  Feature             Constraint  Status   Box",
        "  '<b>pay</b> & $x$'  increasing  refuted  from 10 to 40",
        "  'debt'              increasing  proved   from 0 to 3",
    ]
    assert refuted.counterexamples[0].sentence(refuted.subject) in remarks
    assert next_step.startswith("Next step: Call `repair`")


def test_a_notebook_shows_the_same_and_names_stay_text(refuted):
    page, summary = ElementTree.fromstring(refuted._repr_html_()), refuted.summary()
    assert tuple(tuple(cell.text for cell in row) for row in page.iter("tr")) == summary.table
    assert tuple(item.text for item in page.iter("li")) == summary.remarks
    assert page.find("p/strong").text == summary.headline
    assert not list(page.iter("b"))


def test_a_proof_on_the_box_lists_the_free_features_too_and_counts_those_of_a_wide_model():
    bowl = Custom(lambda m, x: x[:, 19].square())
    verdict = audit(bowl, Constraints([19]), Domain([1] * 20, [2] * 20))
    _, constrained, free, *_, last = verdict.summary().table
    assert constrained == ("feature 19", "increasing", "proved", "from 1 to 2")
    assert free == ("feature 0", "free", "", "from 1 to 2")
    assert last[0] == "8 more"
    assert "Next step" not in str(verdict)


def test_a_repair_prints_what_changed_above_the_table_of_its_proof():
    tree = DecisionTreeRegressor(random_state=0).fit(ROWS, ROWS[MARKUP] + (ROWS.debt == 1))
    result = repair(tree, BOTH_RISE, data=ROWS)
    assert str(result).startswith("Repaired. The leaves")
    assert f"moved by {result.change:.2%}" in str(result)
    cells = [cell.text for cell in ElementTree.fromstring(result._repr_html_()).iter("td")]
    assert cells.count("proved") == 2
