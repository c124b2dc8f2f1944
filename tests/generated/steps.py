"""Random preprocessing steps: those that the audit reads, and some that it must not trust."""

import numpy as np
from generated.tables import happens, pick
from scipy import sparse
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_selection import SelectKBest, VarianceThreshold, f_regression
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

RISING = [np.log1p, np.sqrt, np.tanh, np.arcsinh, np.cbrt, np.floor, np.sign, np.float32]
NOT_RISING = [np.negative, np.abs, np.square, np.sin, np.reciprocal]


def random_steps(random, table):
    """The steps of a pipeline before its final estimator."""
    steps = [frame_step(random, table)] if happens(random, 0.12) else []
    branches = []
    for name in table.kinds:
        # A column that two branches read can rise in one and fall in the other.
        for _ in range(1 + happens(random, 0.15)):
            branches.append((f"branch_{len(branches)}", column_steps(random, table, name), [name]))
    weights = {pick(random, branches)[0]: pick(random, [2, -1])} if happens(random, 0.1) else None
    columns = ColumnTransformer(
        branches, sparse_threshold=pick(random, [0, 0.3, 1]), transformer_weights=weights
    )
    return [*steps, columns, *matrix_steps(random, table)]


def column_steps(random, table, name):
    kind = table.kinds[name]
    is_few_integers = kind == "integer" and table.rows[name].nunique() < 10
    if kind in ("ordered", "category", "text") or (is_few_integers and happens(random, 0.3)):
        table.encoded.add(name)
        return label_encoder(random, table, name)
    steps = []
    if name in table.marks and happens(random, 0.7):
        steps.append(imputer(random, table.marks[name]))
    if table.rows[name].isna().any() and happens(random, 0.8):
        steps.append(imputer(random, np.nan))
    steps += [number_step(random) for _ in range(pick(random, [0, 1, 1, 2]))]
    if happens(random, 0.08):
        return make_union(*steps[:1] or ["passthrough"], MissingIndicator(features="all"))
    return make_pipeline(*steps) if steps else "passthrough"


def imputer(random, mark):
    return SimpleImputer(
        missing_values=mark,
        strategy=pick(random, ["mean", "median", "most_frequent", "constant"]),
        add_indicator=happens(random, 0.3),
    )


def label_encoder(random, table, name):
    cells = table.rows[name]
    if cells.isna().any() or happens(random, 0.5):
        ordinal = preprocessing.OrdinalEncoder(encoded_missing_value=-1)
    else:
        levels = list(getattr(cells.dtype, "categories", sorted(cells.unique())))
        ordinal = preprocessing.OrdinalEncoder(categories=[levels])
    one_hot = preprocessing.OneHotEncoder(
        drop=pick(random, [None, "first", "if_binary"]),
        handle_unknown=pick(random, ["error", "ignore", "infrequent_if_exist"]),
        max_categories=pick(random, [None, None, 3]),
        sparse_output=happens(random, 0.7),
    )
    return pick(random, [ordinal, ordinal, one_hot, one_hot, preprocessing.TargetEncoder()])


def number_step(random):
    binning = preprocessing.KBinsDiscretizer(
        n_bins=int(random.integers(2, 7)),
        encode=pick(random, ["ordinal", "ordinal", "onehot", "onehot-dense"]),
        strategy=pick(random, ["uniform", "quantile"]),
    )
    spline = preprocessing.SplineTransformer(
        n_knots=int(random.integers(2, 5)),
        degree=int(random.integers(1, 4)),
        knots=pick(random, ["uniform", "quantile"]),
        extrapolation=pick(random, ["constant", "constant", "linear", "continue", "periodic"]),
        include_bias=happens(random, 0.5),
    )
    return pick(
        random,
        [
            scaler(random),
            scaler(random),
            binning,
            spline,
            preprocessing.PowerTransformer(pick(random, ["yeo-johnson", "box-cox"])),
            quantile_step(random),
            preprocessing.Binarizer(threshold=pick(random, [0.0, 0.5, 2.0])),
            FunctionTransformer(pick(random, RISING)),
            FunctionTransformer(pick(random, [*RISING, *NOT_RISING])),
            FunctionTransformer(sparse.csr_matrix, validate=True),
        ],
    )


def scaler(random):
    return pick(
        random,
        [
            preprocessing.StandardScaler(with_mean=happens(random, 0.6)),
            preprocessing.MinMaxScaler(clip=happens(random, 0.5)),
            preprocessing.MaxAbsScaler(),
            preprocessing.RobustScaler(with_centering=happens(random, 0.6)),
        ],
    )


def quantile_step(random):
    return preprocessing.QuantileTransformer(
        n_quantiles=10,
        output_distribution=pick(random, ["uniform", "normal"]),
        ignore_implicit_zeros=happens(random, 0.5),
    )


def matrix_steps(random, table):
    """Steps that take all columns at once, as a dense or a sparse matrix."""
    if happens(random, 0.5):
        return []
    mark = pick(random, [*table.marks.values(), np.nan])
    step = pick(
        random,
        [
            scaler(random),
            scaler(random),
            quantile_step(random),
            imputer(random, mark),
            imputer(random, mark),
            SelectKBest(f_regression, k=2),
            VarianceThreshold(),
            PCA(pick(random, [None, 2]), whiten=happens(random, 0.3)),
            pick(random, [TruncatedSVD(2), preprocessing.Normalizer()]),
            preprocessing.PolynomialFeatures(interaction_only=happens(random, 0.5)),
        ],
    )
    to_sparse = FunctionTransformer(sparse.csr_matrix, validate=True, accept_sparse=True)
    return [to_sparse, step] if happens(random, 0.2) else [step]


def frame_step(random, table):
    """A user's function of the whole frame. It changes one column, perhaps in very few rows."""
    name, other = (pick(random, table.names("real", "integer")) for _ in range(2))
    cells = table.rows[name].dropna()
    rare, top = pick(random, cells), cells.quantile(0.97)

    def doubled(rows):
        return rows.assign(**{name: 2.0 * rows[name]})

    def one_value_replaced(rows):
        return rows.assign(**{name: rows[name].mask(rows[name] == rare, cells.min())})

    def outliers_replaced(rows):
        return rows.assign(**{name: rows[name].mask(rows[name] > top, cells.min())})

    def replaced_where_another_is_largest(rows):
        largest = rows[other] >= table.rows[other].max()
        return rows.assign(**{name: rows[name].mask(largest, cells.min())})

    functions = [doubled, one_value_replaced, outliers_replaced, replaced_where_another_is_largest]
    return FunctionTransformer(pick(random, functions))
