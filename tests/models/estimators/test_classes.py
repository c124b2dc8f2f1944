import numpy as np
import pandas as pd
import pytest
from messy_table import quick
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_predict

from monoreg import InputError
from monoreg.models import MonotoneClassifier, load, save

X = pd.DataFrame({"debt": np.linspace(0, 1, 300)})
RANK = np.digitize(X.debt, [0.33, 0.66])


def classifier(steps=40, **options):
    return MonotoneClassifier(increasing=["debt"], trainer=quick(steps), random_state=0, **options)


@pytest.mark.parametrize("order", [["low", "mid", "high"], [3, 1, 2]])
def test_ordered_classes_follow_scikit_learns_conventions(order, tmp_path):
    y = np.array(order)[RANK]
    fitted = classifier(classes=order).fit(X, y)
    save(fitted, tmp_path / "model")
    for model in (fitted, load(tmp_path / "model")):
        assert model.classes_.tolist() == sorted(order)
        assert model.ordered_classes_.tolist() == order
        assert get_scorer("roc_auc_ovr")(model, X, y) > 0.95
        assert (model.classes_[model.predict_proba(X).argmax(1)] == model.predict(X)).all()
        np.testing.assert_allclose(model.table_model().predict(X), model.response(X))


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({"positive_class": "bad"}, np.where(RANK > 0, "bad", "good")),
        ({"classes": ["low", "mid", "high"]}, np.array(["low", "mid", "high"])[RANK]),
        ({"classes": [1, 2, 3]}, RANK + 1),
        ({}, pd.Series(pd.Categorical.from_codes(RANK, ["low", "mid", "high"], ordered=True))),
    ],
)
def test_labels_that_scikit_learn_has_recoded_are_explained(options, y):
    with pytest.raises(InputError, match="VotingClassifier.*recode the labels.*number the classes"):
        VotingClassifier([("ours", classifier(**options))]).fit(X, y)


def test_a_recoding_that_reverses_the_constraints_is_named():
    shuffled = X.sample(frac=1, random_state=0)
    y = np.where(shuffled.debt > 0.5, 1, 2)
    with pytest.warns(UserWarning, match="against the constraint on 'debt'.*cross_val_predict"):
        cross_val_predict(classifier(positive_class=1), shuffled, y, cv=2, method="predict_proba")
