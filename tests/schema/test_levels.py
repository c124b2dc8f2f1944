import random

import pandas as pd
import pytest

from monoreg.schema.inference import ColumnHints, learn_column
from monoreg.schema.levels import Spellings, distinct_levels


@pytest.mark.parametrize(
    ("level", "cell"),
    [
        ("New York", " NEW  YORK\t"),
        ("Ярославль", "ЯРОСЛАВЛЬ"),
        ("Île-de-France", "île\N{EN DASH}de\N{EN DASH}france"),
        ("Retired", "retired."),
        ("Bachelor's", "Bachelor\N{RIGHT SINGLE QUOTATION MARK}s"),
        ("A1", "\uff21\uff11"),
        ("36", "36.0"),
        ("1", "01"),
        ("00501", 501),
        ("True", "1"),
        (None, "  "),
    ],
)
def test_other_spellings_find_their_level(level, cell):
    assert Spellings(["other", level]).find(cell) == 1


def test_a_spelling_that_two_levels_share_finds_neither():
    spellings = Spellings(["us", "US", "01", "1.0"])
    assert [spellings.find(cell) for cell in (" US", "Us", "01", "1")] == [1, None, 2, None]


def test_every_label_of_training_finds_a_level():
    rng = random.Random(0)
    for _ in range(200):
        labels = {"".join(rng.choices("aAäÄ .1", k=rng.randint(1, 3))).strip() for _ in range(12)}
        spellings = Spellings(distinct_levels(sorted(labels - {""})))
        assert None not in map(spellings.find, labels - {""})


def test_spellings_merge_unless_the_column_is_a_category():
    cells = pd.Series(["Rent", "Rent", "RENT", "a", "A"], name="home")
    with pytest.warns(UserWarning, match="'RENT' is read as 'Rent'"):
        assert learn_column(cells, ColumnHints())[0].levels == ("Rent", "A", "a")
    assert len(learn_column(cells.astype("category"), ColumnHints())[0].levels) == 4


def test_digits_with_a_leading_zero_are_codes_unless_they_have_a_direction():
    cells = pd.Series([f"{501 + 3301 * place:05d}" for place in range(1, 29)] * 2)
    assert learn_column(cells, ColumnHints())[0].kind == "category"
    assert learn_column(cells, ColumnHints(constrained=True))[0].kind == "number"
