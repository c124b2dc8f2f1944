"""Audits the generated models of a range of seeds, and counts the verdicts of each family.

    cd tests && python -m generated.run 0 2000
    cd tests && python -m generated.run 17 18 --show proved refuted unknown

The exit status is 1 if a verdict was false or the audit crashed.
"""

import argparse
import sys
import tempfile
import time
import traceback
from pathlib import Path

import pandas as pd
from generated.trial import FAMILIES, Outcome, family_of, run_trial

FAULTS = ("false", "crashed")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("--only", nargs="+", choices=FAMILIES, help="skip the other families")
    parser.add_argument("--family", choices=FAMILIES, help="use this family for every seed")
    parser.add_argument(
        "--show", nargs="+", default=[], help="also print cases with these statuses"
    )
    parser.add_argument("--budget", type=float, default=1.0, help="seconds for each audit")
    options = parser.parse_args()
    records = []
    for seed in range(options.start, options.stop):
        family = options.family or family_of(seed)
        if options.only and family not in options.only:
            continue
        start = time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            try:
                outcome = run_trial(seed, family, Path(folder), options.budget)
            except Exception:
                outcome = Outcome("crashed", traceback.format_exc(limit=-6))
        records.append((family, outcome.status, time.process_time() - start))
        if outcome.status in (*FAULTS, *options.show):
            print(f"--- seed {seed}, {family}, {outcome.status}: {outcome}", flush=True)
    results = pd.DataFrame(records, columns=["family", "status", "seconds"])
    counts = pd.crosstab(results.family, results.status, margins=True, margins_name="all")
    seconds = results.groupby("family").seconds.mean().round(2)
    print(counts.assign(mean_cpu_seconds=seconds).to_string())
    return int(results.status.isin(FAULTS).any())


if __name__ == "__main__":
    sys.exit(main())
