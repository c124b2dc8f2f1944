"""Which features must go which way."""

from collections.abc import Iterable
from numbers import Integral

from monoreg.errors import InputError
from monoreg.spec.domain import Domain, Feature


class Constraints:
    """The output never falls as an `increasing` feature rises, nor rises with a `decreasing` one.

    An integer is a position. A string is a name, which needs a `Domain` that has names.
    """

    def __init__(
        self,
        increasing: Iterable[Feature] | Feature = (),
        decreasing: Iterable[Feature] | Feature = (),
    ) -> None:
        self.increasing = _features(increasing, "increasing")
        self.decreasing = _features(decreasing, "decreasing")
        for feature in self.increasing:
            if feature in self.decreasing:
                raise _both_ways(repr(feature))

    @classmethod
    def from_directions(cls, directions: Iterable[int]) -> "Constraints":
        """Build from one number a column: +1 increasing, -1 decreasing, 0 free."""
        signs = list(directions)
        for position, sign in enumerate(signs):
            if sign not in (-1, 0, 1):
                raise InputError(f"Direction {sign!r} at position {position} must be 1, -1 or 0.")
        return cls(
            increasing=[i for i, sign in enumerate(signs) if sign == 1],
            decreasing=[i for i, sign in enumerate(signs) if sign == -1],
        )

    def directions(self, domain: Domain) -> tuple[int, ...]:
        """One number for each column of `domain`: +1 increasing, -1 decreasing, 0 free."""
        signs = [0] * len(domain)
        for sign, features in ((1, self.increasing), (-1, self.decreasing)):
            for position in map(domain.index, features):
                if signs[position] == -sign:
                    raise _both_ways(domain.label(position))
                signs[position] = sign
        return tuple(signs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constraints) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return (
            f"Constraints(increasing={list(self.increasing)}, decreasing={list(self.decreasing)})"
        )

    def _key(self) -> tuple[frozenset[Feature], frozenset[Feature]]:
        return frozenset(self.increasing), frozenset(self.decreasing)


def _features(given: Iterable[Feature] | Feature, argument: str) -> tuple[Feature, ...]:
    listed = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    for place, feature in enumerate(listed):
        if isinstance(feature, bool) or not isinstance(feature, str | Integral):
            raise InputError(
                f"{argument}[{place}] is {feature!r}. Give a column's position or its name."
            )
    return tuple(dict.fromkeys(f if isinstance(f, str) else int(f) for f in listed))


def _both_ways(feature: str) -> InputError:
    return InputError(f"Feature {feature} is both increasing and decreasing. Keep it in one list.")
