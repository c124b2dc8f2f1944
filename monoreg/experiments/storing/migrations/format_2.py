"""From a run folder of format 2 to format 3: its records, and the files beside them."""

import copy
import csv
import json
import re
from pathlib import Path
from typing import Any

from monoreg.experiments.storing.record import checksum

# For these models, the values that stood where "auto" does today.
_DEFAULT_MODELS_TRAINER = {
    "epochs": 400,
    "batch_size": 128,
    "lr": 0.02,
    "weight_decay": 0.2,
    "patience": 6,
}
_NOW_AUTO: dict[str, tuple[str, dict[str, Any]]] = {
    "monoreg.models.SteeredEnsemble": ("trainer", _DEFAULT_MODELS_TRAINER),
    "monoreg.models.Blend": ("trainer", _DEFAULT_MODELS_TRAINER),
    "monoreg.models.BoostedTrees": ("model", {"learning_rate": 0.05}),
}
_NOW_AUTO_IN_METHOD_DLN = {"epochs": 20, "batch_size": 256, "lr": 0.015}
_RENAMED_SCORES = {
    "log loss": "log_loss",
    "AUC": "auc",
    "mean absolute error": "mae",
    "actual / expected": "actual_over_expected",
}

_COPIES = ("model.safetensors", "metrics.json", "validation.html")
_RESULTS_HEADER = "data,method,seed,metric,validation,test,rho_random,rho_train,rho_test,status,"
_TABLES = "report/results.tex"
# What each kind of file looked like from its first line to its last.
_PAGE = r"<!doctype html>\n<html lang=.*<title>monoreg report</title>.*</body>\n</html>\n?"
_LATEX = r"% Written by monoreg, and replaced with each report\.[^\n]*\n(.*\\end\{table\}\n)?"
_DIFFERENCES = r"data,metric,method,baseline,seeds,difference,low,high\n([^\n]*,[^\n]*\n)*"
_FIGURE = r"<\?xml [^\n]*\n<!DOCTYPE svg .*<dc:title>Matplotlib v.*</svg>\n"


def to_format_3(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The record with today's field names, and with its config as today's command composes it.

    Format 2 has no digest of the user's code, so a run that used any is never taken for today's.
    """
    record = copy.deepcopy(record)
    del record["setting"]
    record["supervised"] = record.pop("tabular")
    record["figures"] = {text: f"figure{i}.png" for i, text in enumerate(record["figures"])}
    config = record["config"]
    section, earlier = _NOW_AUTO.get(config["model"].get("_target_"), ("trainer", {}))
    if record["labels"]["method"] == "dln":  # It used a given value as given, even then.
        given = {line.lstrip("+").partition("=")[0] for line in record["overrides"]}
        earlier = {k: v for k, v in _NOW_AUTO_IN_METHOD_DLN.items() if f"trainer.{k}" not in given}
    config[section] |= {key: "auto" for key in earlier if config[section].get(key) == earlier[key]}
    if config["experiment"]["run"] == "monoreg.experiments.studies.tabular.run":
        config["experiment"]["run"] = "monoreg.experiments.studies.supervised.run"
    for split, scores in record["details"].get("scores", {}).items():
        record["details"]["scores"][split] = {_score_name(old): scores[old] for old in scores}
    return record


def _score_name(old: str) -> str:
    return _RENAMED_SCORES.get(old, old.replace("coverage of ", "coverage_"))


def unlisted_files(root: Path) -> list[str]:
    """The files beside `runs/` that format 1 or 2 wrote. Neither kept a list of them.

    A copy must equal its original, and `results.csv` the records. Any other file must have the
    form that was written, and lie beside a record of those formats.
    """
    records = _earlier_records(root)
    if not records:
        return []
    forms = {"report.html": _PAGE}
    if _has_form(root / _TABLES, _LATEX):
        figures = re.findall(r"^% Figure: ([\w-]+\.svg)$", _text(root / _TABLES), re.MULTILINE)
        forms |= {_TABLES: _LATEX, "report/differences.csv": _DIFFERENCES}
        forms |= {f"report/{name}": _FIGURE for name in figures}
    found = [name for name, form in forms.items() if _has_form(root / name, form)]
    found += [name for name in _COPIES if _is_copy(root, name, list(records))]
    if _agrees_with_records(_text(root / "results.csv"), records):
        found.append("results.csv")
    return found


def _earlier_records(root: Path) -> dict[str, dict[str, Any]]:
    records = {}
    for path in root.glob("runs/*-seed*/run.json"):
        try:
            record = json.loads(path.read_bytes())
            if record["format"] in (1, 2):
                records[path.parent.name] = record
        except (ValueError, KeyError, TypeError):
            continue  # the store names it when it reads the runs
    return records


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""


def _has_form(path: Path, form: str) -> bool:
    return re.fullmatch(form, _text(path), re.DOTALL) is not None


def _is_copy(root: Path, name: str, runs: list[str]) -> bool:
    if not (root / name).is_file():
        return False
    wanted = checksum((root / name).read_bytes())
    originals = (root / "runs" / run / name for run in runs)
    return any(path.is_file() and checksum(path.read_bytes()) == wanted for path in originals)


def _agrees_with_records(text: str, records: dict[str, dict[str, Any]]) -> bool:
    """Whether each row of a `results.csv` is as it was written, as far as its run still shows."""
    lines = text.splitlines(keepends=True)
    if not text.startswith(_RESULTS_HEADER) or not lines[0].endswith(("error\n", "best_step\n")):
        return False
    rows = list(csv.DictReader(lines, restval=""))
    for row in rows:
        if not re.fullmatch(r".+-seed\d+-[0-9a-f]{12}", row.get("run", "")):
            return False
        record = records.get(row["run"])
        if record is None or record["error"] is not None:  # deleted since, or never scored
            continue
        written = record["metrics"] | record["labels"] | {"run": row["run"]}
        written["overrides"] = " ".join(record["overrides"])
        if not all(_is_cell_of(cell, written.get(column)) for column, cell in row.items()):
            return False
    return any(row["run"] in records for row in rows)


def _is_cell_of(cell: Any, value: Any) -> bool:
    if cell == "":
        return value in (None, "") or value != value  # NaN
    return cell in (str(value), f"'{value}")  # an apostrophe keeps a spreadsheet from running it
