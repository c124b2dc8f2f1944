"""Reads the binary JSON that XGBoost saves by default, so that it can be checked before loading."""

import io
from typing import Any

import numpy as np

_NUMBERS = {b"i": "i1", b"U": "u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def read_ubjson(content: bytes) -> Any:
    """The value, in the types that `json.loads` gives."""
    return _Reader(content).value()


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.stream, self.length = io.BytesIO(content), len(content)

    def value(self) -> Any:
        marker = self._take(1)
        if marker in _NUMBERS:
            return self._numbers(marker, 1)[0]
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        if marker == b"S":
            return self._text()
        if marker == b"[":
            return self._array()
        if marker != b"{":
            raise ValueError(f"it has the unknown marker {marker!r}")
        fields = {}
        while not self._skips(b"}"):
            key = self._text()
            fields[key] = self.value()
        return fields

    def _array(self) -> list[Any]:
        if self._skips(b"$"):  # All the items have one type, and their number follows.
            marker = self._take(2)[:1]
            return self._numbers(marker, self.value())
        if self._skips(b"#"):
            return [self.value() for _ in range(self.value())]
        items = []
        while not self._skips(b"]"):
            items.append(self.value())
        return items

    def _numbers(self, marker: bytes, count: int) -> list[Any]:
        dtype = np.dtype(_NUMBERS[marker])
        return np.frombuffer(self._take(count * dtype.itemsize), dtype).tolist()

    def _text(self) -> str:
        return self._take(self.value()).decode()

    def _skips(self, marker: bytes) -> bool:
        if self._take(1) == marker:
            return True
        self.stream.seek(-1, io.SEEK_CUR)
        return False

    def _take(self, count: int) -> bytes:
        if not 0 <= count <= self.length - self.stream.tell():
            raise ValueError("it is cut short")
        return self.stream.read(count)
