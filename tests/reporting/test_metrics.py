import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn import metrics

from monoreg.reporting.metrics import class_scores, kolmogorov_smirnov, value_scores

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.uniform(0.5, 2, 300)
Y, PREDICTION = RANDOM.lognormal(size=(2, 300))


@pytest.mark.parametrize("classes", [2, 3])
def test_class_scores_are_scikit_learns(classes):
    chances = RANDOM.dirichlet([1] * classes, 20).repeat(15, axis=0)  # with ties
    labels = (RANDOM.random((300, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    ranked = chances[:, 1] if classes == 2 else chances
    expected = {
        "accuracy": metrics.accuracy_score(labels, chances.argmax(1), sample_weight=WEIGHT),
        "log_loss": metrics.log_loss(labels, chances, sample_weight=WEIGHT),
        "auc": metrics.roc_auc_score(labels, ranked, sample_weight=WEIGHT, multi_class="ovr"),
    }
    assert class_scores(labels, chances, WEIGHT) == pytest.approx(expected)
    assert np.isnan(class_scores(np.zeros(300), chances)["auc"])


@pytest.mark.parametrize(
    ("options", "peer", "peer_options"),
    [
        ({"loss": "squared"}, metrics.root_mean_squared_error, {}),
        ({"loss": "absolute"}, metrics.mean_absolute_error, {}),
        ({"loss": "quantile", "quantiles": [0.8]}, metrics.mean_pinball_loss, {"alpha": 0.8}),
        ({"loss": "poisson"}, metrics.mean_poisson_deviance, {}),
        ({"loss": "gamma"}, metrics.mean_gamma_deviance, {}),
        ({"loss": "tweedie", "power": 1.3}, metrics.mean_tweedie_deviance, {"power": 1.3}),
    ],
)
def test_the_headline_of_a_regression_follows_its_loss(options, peer, peer_options):
    headline, *_ = value_scores(Y, PREDICTION, WEIGHT, **options).values()
    assert headline == pytest.approx(peer(Y, PREDICTION, sample_weight=WEIGHT, **peer_options))


def test_a_deviance_that_is_not_defined_is_nan():
    assert np.isnan(value_scores(Y.round(), PREDICTION, loss="gamma")["deviance"])


def test_ks_is_that_of_two_samples():
    positive = Y > PREDICTION
    expected = ks_2samp(Y[positive], Y[~positive]).statistic
    assert kolmogorov_smirnov(Y, 1.0 * positive, 1.0 * ~positive) == pytest.approx(expected)
