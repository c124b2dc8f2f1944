"""Tables, the files that hold them, benchmark data sets, and `Splits` for a task of your own."""

from monoreg.data.splits import Splits

__all__ = ["Splits"]
