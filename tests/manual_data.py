"""Small files with the columns of the real tables that the manual's pages read."""

import numpy as np
import pandas as pd

from monoreg.data.datasets.benchmarks import _KNOWN_AT_ISSUE

ROWS = 120


def write_stand_ins(folder):
    random = np.random.default_rng(0)

    def numbers(names):
        return pd.DataFrame({name: random.integers(1, 90, ROWS) for name in names.split()})

    claims = numbers("DrivAge VehPower BonusMalus Density").assign(
        IDpol=range(ROWS), ClaimNb=random.poisson(1, ROWS), Exposure=random.uniform(0.1, 1, ROWS)
    )
    loans = numbers(_KNOWN_AT_ISSUE).assign(
        grade=random.choice(list("ABCDEFG"), ROWS),
        emp_length=random.choice(["1 year", "10+ years"], ROWS),
        issue_year=random.choice([2010, 2011], ROWS),
        loan_status=random.choice(["Charged Off", "Fully Paid"], ROWS),
    )
    files = {"claims/freMTPL2freq_sample": claims, "loan/lending_club_2007_2011": loans}
    for name, frame in files.items():
        (folder / name).parent.mkdir(parents=True)
        frame.to_csv(folder / f"{name}.csv.gz", index=False)
