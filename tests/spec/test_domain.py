import pandas as pd
import pytest
import torch

from monoreg import Constraints, Domain, InputError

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
