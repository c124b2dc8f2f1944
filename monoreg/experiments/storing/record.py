"""The record of one run, which is stored as `run.json`, and what makes two runs the same."""

import hashlib
import json
import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

FORMAT = 3
_READ_TABLE = "monoreg.data.io.own.read_table"
# A user's own trainer config may leave these out, and then means the same as one that has them.
_OPTIONAL_TRAINER_KEYS = {"optimizer": None, "precision": "float32"}


@dataclass(frozen=True)
class Run:
    """What was run, and what came of it.

    Attributes:
        name: Its folder under `runs/`.
        source: The fingerprint of its data.
        labels: Its data, method, seed, model and penalty, by name.
        overrides: Those of the command line that can change its result.
        config: The resolved config, less the keys that cannot change its result.
        supervised: Whether it has a score, violation rates and a verdict, and so a row in
            `results.csv`. The image experiments have figures of their own instead.
        code: A digest of each of the user's own modules that the config reaches.
        validation: The score that a sweeper sees.
        figures: The file of each picture, by its caption.
        checksums: The SHA-256 of its model, metrics and pictures, by file name.
        versions: Of Python, monoreg and the libraries that computed it.
        git: The `commit` that was checked out, and whether tracked files were `modified`.
        finished_at: The time in UTC, in ISO 8601.
    """

    name: str
    source: str
    labels: dict[str, Any]
    overrides: list[str]
    config: dict[str, Any]
    supervised: bool
    code: dict[str, str] = field(default_factory=dict)
    validation: float | None = None
    metrics: dict[str, Any] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, str] = field(default_factory=dict)
    error: str | None = None
    checksums: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    git: dict[str, Any] | None = None
    finished_at: str = ""

    @cached_property
    def setting(self) -> str:
        """A hash of all that decides the result but the seed. Runs that share it are repeats.

        It is never stored, so a run of an earlier format has today's once it is migrated.
        """
        trainer = _OPTIONAL_TRAINER_KEYS | self.config.get("trainer", {})
        config = self.config | {"data": self.data_config, "trainer": trainer}
        return digest(config, self.source, self.code, self.labels["method"])

    @property
    def data_config(self) -> dict[str, Any]:
        """The `data` section. Unset keys of `data=table` are left out, so more can be added."""
        data = self.config["data"]
        if data.get("_target_") != _READ_TABLE:
            return data
        return {key: value for key, value in data.items() if value not in (None, [])}

    @property
    def name_prefix(self) -> str:
        """How its folder's name begins."""
        return re.sub(r"[^\w+-]", "_", "{data}-{method}-seed{seed}-".format(**self.labels))

    def with_new_name(self) -> "Run":
        """The run under the name that it gets if the store has none like it."""
        return replace(self, name=self.name_prefix + digest(self.setting, self.labels["seed"]))

    def with_headline(self, metric: str | None) -> "Run":
        """The run with `metric` as its validation and test score, if it was scored by that."""
        scores = self.details.get("scores", {})
        if not scores or not all(metric in of_split for of_split in scores.values()):
            return self
        values = {split: scores[split][metric] for split in scores}
        metrics = self.metrics | values | {"metric": metric}
        return replace(self, metrics=metrics, validation=values["validation"])


def digest(*values: Any) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def checksum(content: bytes) -> str:
    """What shows later that a file is still as it was written."""
    return hashlib.sha256(content).hexdigest()
