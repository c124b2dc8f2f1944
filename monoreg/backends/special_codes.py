"""Special codes as they reach an export, which cannot see the type that a column had."""

import numpy as np

from monoreg.schema.column import Column


def rounded_special_codes(column: Column) -> dict[float, float]:
    """The special codes that float32 changes, each under the number that it becomes.

    Python knows 99.9 in a float32 column, but an export gets that cell as 99.90000152587891.
    """
    rounded = {float(np.float32(code)): code for code in column.special}
    return {seen: code for seen, code in rounded.items() if seen not in column.special}
