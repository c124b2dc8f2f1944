"""The entry point that scripts installed from release e437701 import."""

from monoreg.cli.main import main

__all__ = ["main"]
