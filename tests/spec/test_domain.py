import json

import pandas as pd
import pytest
import torch

from monoreg import Constraints, Domain, InputError
from monoreg.spec.claims import Claims

FRAME = pd.DataFrame({"age": [20.0, 60.0], "income": [1e4, 9e4], "flag": [1.0, 1.0]})


def test_names_and_positions_mean_the_same():
    domain = Domain.from_data(FRAME)
    assert Constraints(["income"], ["age"]).directions(domain) == (-1, 1, 0)
    assert Constraints.from_directions([-1, 1, 0]).directions(domain) == (-1, 1, 0)
    assert torch.equal(domain.rows(FRAME[["flag", "income", "age"]]), domain.rows(FRAME))


def test_an_integer_is_a_position_even_when_columns_are_numbered():
    domain = Domain.from_data(pd.DataFrame({1: [0, 1], 0: [0, 1]}))
    assert Constraints([0]).directions(domain) == (1, 0)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Constraints(["incme"]).directions(Domain.from_data(FRAME)), "mean 'income'"),
        (lambda: Constraints([3]).directions(Domain.from_data(FRAME)), "from 0 to 2"),
        (lambda: Constraints(["a"]).directions(Domain([0], [1])), "no names"),
        (lambda: Constraints([1], [1]), "both increasing and decreasing"),
        (lambda: Constraints([0], ["age"]).directions(Domain.from_data(FRAME)), "'age' is both"),
        (lambda: Constraints([True, False]), "position or its name"),
        (lambda: Constraints.from_directions([1, float("nan")]), "position 1"),
        (lambda: Constraints.from_directions([1, 0, 2]), "position 2"),
        (lambda: Domain([0, 2], [1, 1]), "Feature 1 has low 2 above high 1"),
        (lambda: Domain([0, 0], [1]), "one number for each feature"),
        (lambda: Domain([0], [float("inf")]), "finite"),
        (lambda: Domain([0], [1], discrete={0: [0, 5]}), "levels between"),
        (lambda: Domain.from_data(FRAME.assign(age=[1, None])), "NaN.*row 1, feature 'age'"),
        (lambda: Domain.from_data(FRAME.assign(age=["a", "b"])), "Encode text"),
        (lambda: Domain.from_data(FRAME).rows(FRAME[["age"]]), "'income' is missing"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_boolean_columns_are_discrete():
    domain = Domain.from_data(FRAME.assign(flag=[True, False]))
    assert {column: each.tolist() for column, each in domain.discrete.items()} == {2: [0, 1]}
    assert domain.contains(torch.tensor([[30, 2e4, 1], [30, 2e4, 0.5]])).tolist() == [True, False]


@pytest.mark.parametrize("directions", [[1, 0], [1, 0, 0, 0]])
def test_directions_must_number_as_many_as_the_features(directions):
    with pytest.raises(InputError, match=f"{len(directions)} directions for 3 features"):
        Constraints.from_directions(directions).directions(Domain.from_data(FRAME))


def batch(rows=6):
    return {
        "price": torch.rand(rows, 1),
        "history": torch.rand(rows, 4, 3),
        "item": 2**40 + torch.arange(rows),
        "seen": torch.arange(2 * rows).view(rows, 2) % 3 == 0,
    }


@pytest.mark.parametrize("x", [batch(), torch.rand(6), torch.rand(6, 2, 3, 4)])
def test_any_input_goes_to_flat_columns_and_back(x):
    domain = Domain.from_data(x)
    torch.testing.assert_close(domain.unflatten(domain.rows(x), torch.float32), x, rtol=0, atol=0)
    assert domain.contains(x).all()
    assert [domain.index(domain.feature(c)) for c in range(len(domain))] == [*range(len(domain))]


def test_a_position_counts_along_the_last_axis():
    domain = Domain.from_data(batch())
    assert domain.columns(("history", 2)) == (3, 6, 9, 12)
    assert domain.columns(("history", 1, 2)) == (6,)
    assert domain.columns("history") == tuple(range(1, 13))
    assert domain.ids == (13, 14, 15)
    assert Constraints([1]).directions(Domain(torch.zeros(2, 2), torch.ones(2, 2))) == (0, 1, 0, 1)


def test_bounds_may_be_a_dict():
    domain = Domain({"a": [0, 0], "id": torch.tensor(1)}, {"a": [1, 2], "id": torch.tensor(3)})
    assert domain.high.tolist() == [1, 2, 3]
    assert {column: each.tolist() for column, each in domain.discrete.items()} == {2: [1, 2, 3]}


EVERY_SHAPE = Constraints(
    ["price"],
    [("history", 0)],
    convex=["price"],
    concave=[("history", 1)],
    valley=[("history", 2)],
    peak=[("history", 0, 1)],
    slopes={("history", 1): (None, 2)},
    dominates=[("price", ("history", 0))],
    complements=[("price", ("history", 1))],
    bounds=(0, None),
    anchors={("history", 0, 0): (0, 1)},
    where={"price": (0.5, None)},
)


@pytest.mark.parametrize(
    "value",
    [
        EVERY_SHAPE,
        Constraints.from_directions([1, 0]),
        Domain.from_data(batch()),
        Domain.from_data(torch.rand(3, 2, 2), discrete={1: [0, 1]}),
        Domain.from_data(FRAME, discrete={"flag": [0, 1]}),
    ],
)
def test_json_and_a_weights_only_checkpoint_keep_everything(value, tmp_path):
    torch.save({"hyper_parameters": {"spec": value}}, tmp_path / "last.ckpt")
    loaded = torch.load(tmp_path / "last.ckpt", weights_only=True)["hyper_parameters"]["spec"]
    for again in (loaded, type(value).from_dict(json.loads(json.dumps(value.to_dict())))):
        assert vars(again).keys() == vars(value).keys()
        assert again.to_dict() == value.to_dict()
        assert isinstance(value, Domain) or again == value


def test_directions_refuse_each_shape_that_the_model_does_not_keep():
    domain = Domain.from_data(batch())
    assert len(EVERY_SHAPE.shapes) == 10
    for shape in EVERY_SHAPE.shapes:
        with pytest.raises(InputError, match=f"Net cannot keep `{shape}`\\."):
            EVERY_SHAPE.directions(domain, keeps=set(EVERY_SHAPE.shapes) - {shape}, model="Net")


def test_a_list_combines_into_one():
    parts = [Constraints([0], slopes={0: (1, 5)}), Constraints(peak=[1], slopes={0: (None, 3)})]
    assert Constraints.combine(parts) == Constraints([0], peak=[1], slopes={0: (1, 3)})
    with pytest.raises(InputError, match="cannot keep `where`"):
        Constraints.combine([*parts, Constraints([2], where={0: (0, 1)})])


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (lambda: Constraints(["prize"]), "'history': \\(rows, 4, 3\\).*mean 'price'"),
        (lambda: Constraints([("history", 3)]), "'history' has shape \\(rows, 4, 3\\)"),
        (lambda: Constraints(("history", 2)), "\\(key, position\\)"),
        (lambda: Constraints(["item"]), "'item' is a torch.int64 tensor of shape \\(rows,\\)"),
        (lambda: Constraints(convex=["seen"]), "'seen' is a torch.bool tensor"),
        (lambda: [Constraints(["history"]), Constraints([], [("history", 1)])], "both"),
        (lambda: Constraints(["price"], dominates=[("price", "history")]), "has no direction"),
        (lambda: Constraints(complements=[("history", ("history", 1))]), "12 and 4 entries"),
        (lambda: Constraints(complements=["price", "history"]), "Give pairs"),
        (lambda: Constraints(slopes={"price": (2, 1)}), "low at most high"),
        (lambda: Constraints(slopes={"price": (0, float("nan"))}), "low at most high"),
        (lambda: Constraints(["price"], slopes={"price": (None, -1)}), "against"),
        (lambda: Constraints(["price"], where={"price": (2, 3)}), "No point of the domain"),
        (lambda: [], "Expected Constraints"),
    ],
)
def test_bad_constraints_are_named(constraints, message):
    with pytest.raises(InputError, match=message):
        Claims(constraints(), Domain.from_data(batch()))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"price": None}, "'price' is missing.*'price': \\(rows, 1\\)"),
        ({"history": torch.rand(6, 5, 3)}, "'history' has shape \\(6, 5, 3\\).*\\(rows, 4, 3\\)"),
        ({"item": torch.arange(5)}, "'item' has shape \\(5,\\) and key 'price' has \\(6, 1\\)"),
        ({"label": torch.rand(6)}, "key 'label'"),
        ({"item": list("abcdef")}, "'item' holds a list"),
        ({"price": torch.full((6, 1), torch.nan)}, "NaN.*'price'"),
    ],
)
def test_a_bad_batch_is_named(changed, message):
    bad = {key: value for key, value in (batch() | changed).items() if value is not None}
    with pytest.raises(InputError, match=message):
        Domain.from_data(batch()).rows(bad)
