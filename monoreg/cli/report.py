"""The verb `report`, which writes the report again from the stored runs."""

from collections.abc import Sequence

from monoreg.arguments import check_choice
from monoreg.cli.overrides import settings
from monoreg.errors import InputError
from monoreg.experiments.reporting.summary import View, sections
from monoreg.experiments.running.sweeps import summarise
from monoreg.experiments.storing.store import REPORT, RESULTS, Store


def report(overrides: Sequence[str]) -> int:
    given = settings("report", overrides, output_dir="outputs", baseline=None, metric=None)
    store = Store.at(given["output_dir"])
    if not (runs := store.runs()):
        raise InputError(f"No runs are in {store.root}. Give the output_dir of train or compare.")
    if (baseline := given["baseline"]) is not None:
        groups = [group for section in sections(runs) for group in section.groups]
        check_choice("baseline", baseline, [name for g in groups for name in (g.label, g.method)])
    if (metric := given["metric"]) is not None:
        scored = (run.details.get("scores", {}).get("test", {}) for run in runs)
        check_choice("metric", metric, dict.fromkeys(name for each in scored for name in each))
    store.claim((RESULTS, REPORT))
    summarise(store, runs, None, View(baseline, given["metric"]))
    return 0
