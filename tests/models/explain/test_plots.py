import io

import numpy as np
import pytest
from messy_table import CONSTRAINTS, GRADES, loans, quick

from monoreg.errors import InputError
from monoreg.models import (
    MonotoneClassifier,
    MonotoneRegressor,
    plot_calibration,
    plot_curves,
    plot_importance,
)

ODD = r"$\cost$ <b>"
FRAME, RISK = loans()
FRAME = FRAME.rename(columns={"purpose": ODD})


@pytest.fixture(scope="module")
def model():
    return MonotoneRegressor(**CONSTRAINTS, trainer=quick(80), random_state=0).fit(FRAME, RISK)


def drawn(figure):
    figure.savefig(io.BytesIO(), format="svg")
    return figure


def test_curves_are_the_models_own_in_the_tables_units(model):
    rows = FRAME.head(60)
    panels = {axes.get_title(): axes for axes in drawn(plot_curves(model, rows)).axes}
    assert set(list(panels)[:3]) == {"debt ↑", "income ↓", "grade ↑"}
    assert ODD in panels and "policy" not in panels
    values, curve = panels["income ↓"].lines[-1].get_data()
    assert (values[0], values[-1]) == (FRAME.income.min(), FRAME.income.max())
    expected = [model.predict(rows.assign(income=value)).mean() for value in values[::10]]
    np.testing.assert_allclose(curve[::10], expected, atol=1e-9)
    assert [label.get_text() for label in panels["grade ↑"].get_xticklabels()] == GRADES


def test_chosen_curves(model):
    assert len(plot_curves(model, FRAME, ["town", 0]).axes) == 2
    with pytest.raises(InputError, match="Did you mean 'town'"):
        plot_curves(model, FRAME, ["towns"])


def test_importance_ranks_the_causes_first(model):
    (axes,) = drawn(plot_importance(model, FRAME, RISK)).axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert set(labels[-4:]) == {"debt ↑", "income ↓", "grade ↑", ODD}


def test_calibration_shows_a_shift(model):
    predicted, observed = plot_calibration(model, FRAME, RISK + 5).axes[0].lines[0].get_data()
    np.testing.assert_allclose(observed - predicted, 5, atol=0.5)


def test_calibration_of_classes_and_quantiles():
    classes = MonotoneClassifier(trainer=quick(5), positive_class=False).fit(FRAME, RISK > 1)
    _, observed = drawn(plot_calibration(classes, FRAME, RISK > 1)).axes[0].lines[0].get_data()
    assert observed.mean() == pytest.approx((RISK <= 1).mean())
    upper = MonotoneRegressor(trainer=quick(5), loss="quantile", quantile=0.9).fit(FRAME, RISK)
    rows, y = FRAME.head(20), RISK.head(20)
    _, observed = plot_calibration(upper, rows, y).axes[0].lines[0].get_data()
    assert (y < observed[0]).mean() <= 0.9 <= (y <= observed[0]).mean()
