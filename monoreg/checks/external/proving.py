"""Reads a model, checks the reading against its predictions, and decides each claim."""

import time
import warnings
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from monoreg.checks.external.deciding.base import Final, Task
from monoreg.checks.external.reading.estimators import read_estimator
from monoreg.checks.external.reading.inputs import Inputs, Unreadable
from monoreg.checks.external.reading.outputs import Reading, Wanted, compare
from monoreg.checks.external.scorer import Scorer
from monoreg.checks.search.monotone import OutOfTime
from monoreg.spec.shapes import Output

OUT_OF_TIME = "the time ran out"
_CHECKED_ROWS = 256


def read(scorer: Scorer, outputs: Iterable[Output], seed: int) -> dict[Output, Reading]:
    """A reading of each output that gives the model's own predictions. Raises `Unreadable`."""
    schema, random = scorer.schema, np.random.default_rng(seed)
    indices = {output: scorer.index(output) for output in outputs}
    if not scorer.plain:
        raise Unreadable("a transform or further arguments were given")
    if scorer.method == "__call__" and not hasattr(scorer.model, "booster"):
        raise Unreadable("a function can only be searched")
    try:
        with warnings.catch_warnings(action="ignore"):
            readings = {
                output: read_estimator(scorer.model, Inputs.raw(schema), Wanted(scorer.method, k))
                for output, k in indices.items()
            }
            rows = [schema.sample(_CHECKED_ROWS, random), schema.scattered(_CHECKED_ROWS, random)]
            predictions = scorer(np.concatenate(rows)).astype(scorer.dtype)
            for output, reading in readings.items():
                for final in finals([reading]):
                    final.inputs.check(random)
                compare(reading.value(np.concatenate(rows)), predictions[:, indices[output]])
    except Unreadable:
        raise
    except (
        Exception
    ) as error:  # Such as Treelite's, on an objective or a version that is new to it.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise Unreadable(f"reading the model failed: {cause or type(error).__name__}") from error
    return readings


def finals(readings: Iterable[Reading]) -> list[Final]:
    """Each final model once."""
    return list(dict.fromkeys(final for reading in readings for final, _ in reading.parts))


def decide(tasks: dict[Task, Reading], deadline: float) -> dict[Task, str | None]:
    """None for each task that is proved, and else the obstacle. A refuted task has its `pair`.

    The tasks share the time evenly. Those that use up their share then share what is left.
    """
    obstacles: dict[Task, str | None] = dict.fromkeys(tasks, OUT_OF_TIME)
    for final in finals(tasks.values()):
        final.deadline = deadline
    with warnings.catch_warnings(action="ignore"):
        for _ in range(2):
            waiting = [task for task in tasks if obstacles[task] == OUT_OF_TIME and not task.pair]
            for done, task in enumerate(waiting):
                now = time.monotonic()
                task.deadline = now + (deadline - now) / min(len(waiting) - done, 3)
                with suppress(OutOfTime):
                    obstacles[task] = _prove(task, tasks[task])
    return obstacles


def holds_everywhere(tasks: dict[Task, Reading], deadline: float) -> bool:
    """Whether proved tasks also hold outside the domain."""
    for task in tasks:
        task.deadline = deadline
    with warnings.catch_warnings(action="ignore"):
        return all(
            final.holds_everywhere(task.direction * weights, task)
            for task, reading in tasks.items()
            for final, weights in reading.parts
        )


def _prove(task: Task, reading: Reading) -> str | None:
    obstacle = None
    for final, weights in reading.parts:
        task.check_time()
        obstacle = final.prove(task.direction * weights, task) or obstacle
        if task.pair:
            break
    return obstacle
