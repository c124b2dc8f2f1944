"""All that is known about the run folders of earlier releases, with one module for each format.

A record is migrated as it is read, and its file stays as it is.
"""

from pathlib import Path
from typing import Any

from monoreg.experiments.storing.migrations import format_1, format_2
from monoreg.experiments.storing.record import FORMAT

_TO_NEXT_FORMAT = {1: format_1.to_format_2, 2: format_2.to_format_3}


def migrated(record: dict[str, Any], version: int, folder: Path) -> dict[str, Any]:
    """The fields of today's `Run`, from the record in `folder`, which has the format `version`."""
    for earlier in range(version, FORMAT):
        record = _TO_NEXT_FORMAT[earlier](record, folder)
    return record
