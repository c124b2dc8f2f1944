"""Tables, the files that hold them, and benchmark data sets."""

from monoreg.moved import moved_modules

__getattr__ = moved_modules(__name__)
