"""The benchmark tables. `seed` draws the split, and is the same for every run by default."""

import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

from monoreg.data.datasets.sources import Source
from monoreg.data.table import Table, hold_out, split
from monoreg.errors import InputError

_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_ZENODO = "https://zenodo.org/record/7968969/files"

_ADULT_FILES = {
    "adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    "adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
}
_ADULT_COLUMNS = """age workclass fnlwgt education education-num marital-status occupation
    relationship race sex capital-gain capital-loss hours-per-week native-country income"""
_LOAN_COLUMNS = """emp_length annual_income account_never_delinq_percent debt_to_income
    current_accounts_delinq num_historical_failed_to_pay num_collections_last_12m
    total_collection_amount_ever num_accounts_120d_past_due num_accounts_30d_past_due
    public_record_bankrupt
    delinq_2y months_since_last_delinq earliest_credit_line inquiries_last_12m
    total_credit_lines open_credit_lines total_credit_limit total_credit_utilized
    months_since_90d_late current_installment_accounts accounts_opened_24m
    months_since_last_credit_inquiry num_satisfactory_accounts num_active_debit_accounts
    total_debit_limit num_total_cc_accounts num_open_cc_accounts num_cc_carrying_balance
    num_mort_accounts tax_liens loan_amount"""
_KNOWN_AT_ISSUE = """loan_amnt term int_rate installment grade sub_grade emp_length home_ownership
    annual_inc verification_status purpose addr_state dti delinq_2yrs inq_last_6mths
    mths_since_last_delinq mths_since_last_record open_acc pub_rec revol_bal revol_util total_acc
    pub_rec_bankruptcies issue_year"""

Names = Sequence[str]


def diabetes(increasing: Names, decreasing: Names, seed: int = 0) -> Table:
    """Progression of diabetes after a year (Efron et al., 2004), in clinical units."""
    frame = load_diabetes(as_frame=True, scaled=False).frame
    names = {"s1": "tc", "s2": "ldl", "s3": "hdl", "s4": "tch", "s5": "ltg", "s6": "glu"}
    frame = frame.rename(columns={**names, "target": "progression"})
    return Table(*split(frame, 0.2, 0.2, seed), "progression", "regression", increasing, decreasing)


def standard(
    name: str,
    task: str,
    sha256: dict[str, str | None],
    increasing: Names,
    decreasing: Names,
    seed: int = 0,
) -> Table:
    """A split published by Runje and Shankaranarayana (2023). A fifth of train validates."""
    files = {part: f"{part}_{name}.csv" for part in ("train", "test")}
    train, test = (
        _read(Source(f"{name}/{file}", f"{_ZENODO}/{file}", sha256[part]))
        for part, file in files.items()
    )
    target = "ground_truth"
    train, validation = hold_out(train, 0.2, seed, target if task == "classification" else None)
    return Table(train, validation, test, target, task, increasing, decreasing)


def adult(increasing: Names, decreasing: Names, seed: int = 0) -> Table:
    """UCI Adult as the 90 features of You et al. (2017). `sex` is 1 for men."""
    options: dict[str, Any] = {
        "names": _ADULT_COLUMNS.split(),
        "skipinitialspace": True,
        "comment": "|",
    }
    train, test = (
        _read(Source(f"adult/{file}", f"{_UCI}/adult/{file}", sha256), **options)
        for file, sha256 in _ADULT_FILES.items()
    )
    frame = pd.concat([train, test], ignore_index=True).drop(columns=["fnlwgt", "education"])
    frame["sex"] = (frame["sex"] == "Male").astype(int)
    frame["income"] = frame["income"].str.startswith(">50K").astype(int)
    frame = pd.get_dummies(frame, prefix_sep="=", dtype=int)
    parts = *hold_out(frame[: len(train)], 0.2, seed, "income"), frame[len(train) :]
    return Table(*parts, "income", "classification", increasing, decreasing)


def loan_amount(increasing: Names, decreasing: Names, seed: int = 0) -> Table:
    """The amount of 10,000 Lending Club loans, scaled to [0, 1], as in Monteiro et al. (2022)."""
    url = "https://www.openintro.org/data/csv/loans_full_schema.csv"
    raw = _read(Source("loan/loans_full_schema.csv", url), rows=10_000)
    for column in ("annual_income", "debt_to_income"):
        raw[column] = raw[f"{column}_joint"].fillna(raw[column])
    raw["loan_amount"] = _unit(raw["loan_amount"], raw["loan_amount"])
    parts = split(raw[_LOAN_COLUMNS.split()], 0.1, 0.1, seed)
    train, validation, test = (part.fillna(parts[0].mean()) for part in parts)
    return Table(train, validation, test, "loan_amount", "regression", increasing, decreasing)


def blog_monteiro(increasing: Names, decreasing: Names, seed: int = 0) -> Table:
    """BlogFeedback as in Monteiro et al. (2022): train and test cut at their 90th percentiles."""
    path = Source("blog/BlogFeedback.zip", f"{_UCI}/00304/BlogFeedback.zip").find()
    names = [*(f"A{number}" for number in range(1, 281)), "comments"]
    try:
        with zipfile.ZipFile(path) as archive:
            files = {
                name: pd.read_csv(archive.open(name), names=names, dtype=float)
                for name in sorted(archive.namelist())
                if name.endswith(".csv")
            }
    except zipfile.BadZipFile as error:
        raise InputError(f"{path} is damaged ({error}). Delete it and fetch it again.") from None
    whole = files.pop("blogData_train.csv"), pd.concat(files.values(), ignore_index=True)
    train, test = (part[part.comments <= part.comments.quantile(0.9)].copy() for part in whole)
    test["comments"] = _unit(test.comments, train.comments)
    train["comments"] = _unit(train.comments, train.comments)
    return Table(
        *hold_out(train, 0.2, seed), test, "comments", "regression", increasing, decreasing
    )


def lending_club(
    increasing: Names, decreasing: Names, ordered: dict[str, Names], seed: int = 0
) -> Table:
    """Default of Lending Club loans of 2007-2011, from the raw columns known at issue."""
    sha256 = "1cb7fbc398232146e746b7efde674d8a8b198df2a035c1fc99465e01fddec74c"
    raw = _read(Source("loan/lending_club_2007_2011.csv", None, sha256), low_memory=False)
    frame = raw[_KNOWN_AT_ISSUE.split()].assign(
        default=np.where(
            raw["loan_status"].str.contains("Charged Off"), "Charged Off", "Fully Paid"
        )
    )
    parts = split(frame, 0.2, 0.2, seed, "default")
    return Table(
        *parts, "default", "classification", increasing, decreasing, ordered, "Charged Off"
    )


def _read(source: Source, rows: int | None = None, **options: Any) -> pd.DataFrame:
    path = source.find()
    remedy = "Delete it and fetch it again."
    try:
        frame = pd.read_csv(path, **options)
    except (ValueError, OSError, EOFError) as error:
        raise InputError(f"{path} is damaged ({error}). {remedy}") from None
    if rows not in (None, len(frame)):
        raise InputError(f"{path} has {len(frame):,} rows, not {rows:,}. {remedy}")
    return frame


def _unit(values: pd.Series, reference: pd.Series) -> pd.Series:
    return (values - reference.min()) / (reference.max() - reference.min())
