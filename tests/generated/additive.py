"""Random explainable boosting machines, and GLMs of statsmodels and glum."""

import numpy as np
from generated.case import Case, estimator_score
from generated.tables import NUMBER_KINDS, happens, pick, random_table


def ebm_case(random, folder):
    from interpret import glassbox

    table = random_table(random, ("real", "real", "integer", "category", "text"))
    settings = {
        "interactions": pick(random, [0, 0, 1]),
        "max_rounds": 6,
        "learning_rate": 0.3,
        "max_bins": pick(random, [4, 32]),
        "smoothing_rounds": 0,
        "interaction_smoothing_rounds": 0,
        "outer_bags": 1,
        "n_jobs": 1,
        "feature_types": [
            "continuous" if kind in NUMBER_KINDS else "nominal" for kind in table.kinds.values()
        ],
    }
    if happens(random, 0.7):
        settings["monotone_constraints"] = [table.signs.get(name, 0) for name in table.rows]
    if happens(random, 0.4):
        model = glassbox.ExplainableBoostingClassifier(**settings).fit(table.rows, table.classes(2))
    else:
        objective = pick(random, ["rmse", "poisson_deviance"])
        model = glassbox.ExplainableBoostingRegressor(objective=objective, **settings)
        model.fit(table.rows, table.positive_target())
    if happens(random, 0.3):
        scores = pick(random, model.term_scores_)
        scores.flat[random.integers(scores.size)] += random.normal(0, 0.3)
    return Case(table, estimator_score(model), model, model=model)


def statsmodels_case(random, folder):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    with_formula = happens(random, 0.7)
    kinds = ("real", "integer", "category", "text") if with_formula else NUMBER_KINDS
    table = random_table(random, kinds, missing=False)
    links = sm.families.links
    family, target = pick(
        random,
        [
            (sm.families.Gaussian(), table.target),
            (sm.families.Poisson(), table.positive_target()),
            (sm.families.Gamma(links.Log()), table.positive_target()),
            (sm.families.Gamma(), table.positive_target()),  # Its link, 1 / x, falls.
            (sm.families.Binomial(), table.classes(2)),
            (sm.families.Binomial(links.CLogLog()), table.classes(2)),
        ],
    )
    if with_formula:
        formula = f"target ~ {_formula(random, table)}"
        model = smf.glm(formula, table.rows.assign(target=target), family=family).fit(maxiter=10)
    else:
        formula = "no formula"
        model = sm.GLM(target, table.rows, family=family).fit(maxiter=10)
    recipe = f"statsmodels {type(family).__name__} {type(family.link).__name__}: {formula}"
    return Case(table, lambda rows: np.asarray(model.predict(rows)), recipe, model=model)


def glum_case(random, folder):
    import glum

    table = random_table(random, ("real", "integer", "category"), missing=False)
    family = pick(random, ["normal", "poisson", "gamma", "binomial"])
    settings = {"family": family, "alpha": 0.01, "max_iter": 10, "drop_first": happens(random, 0.5)}
    if happens(random, 0.5):
        settings["formula"] = _formula(random, table)
    model = glum.GeneralizedLinearRegressor(**settings)
    model.fit(table.rows, table.classes(2) if family == "binomial" else table.positive_target())
    return Case(table, estimator_score(model), f"glum {settings}", model=model)


def _formula(random, table):
    terms = []
    for name, kind in table.kinds.items():
        if kind not in NUMBER_KINDS:
            terms.append(f"C({name})")
        elif kind == "integer" and table.rows[name].nunique() < 10 and happens(random, 0.3):
            table.encoded.add(name)
            terms.append(f"C({name})")
        else:
            curved = [f"{name} + I({name} ** 2.0)"]
            if table.rows[name].min() >= 0:
                curved.append(f"np.log1p({name})")
            terms.append(pick(random, [name, name, name, *curved]))
    if happens(random, 0.2):
        terms.append(":".join(list(table.kinds)[:2]))
    return " + ".join(terms)
