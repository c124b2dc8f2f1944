"""What a module of monoreg states about itself, so that a proof need not trace its inside."""

from dataclasses import dataclass

from torch import Tensor

from monoreg.spec.layout import Layout


@dataclass(frozen=True, eq=False)
class Guarantee:
    """The result of a module's `guarantee()` method, read from its present weights and buffers.

    It is believed only of monoreg's own classes, with no subclass, hook or replaced method, in
    the module or in any of its parts. The children that the class lists in `free_modules` are
    exempt: they may be anything, as no input with a sign or a shape reaches them.

    Attributes:
        signs: (outputs, inputs). +1: the output never falls as the input rises. -1: it never
            rises. 0: it does not depend on it. NaN: it may go either way. They hold for all
            inputs, and for any further arguments.
        shapes: each (kind, output, inputs), where `kind` is an argument of `Constraints`, as in
            `("convex", 0, (3,))` or `("dominates", 0, (1, 2))`.
        box: (2, inputs), the lowest and highest inputs at which `shapes` and `slopes` hold. None
            is everywhere. Dominance compares slopes times the sides of this box.
        layout: how the module's input maps to the flat inputs, if it is not (batch, inputs).
        slopes: (2, outputs, inputs), the lowest and highest slope, with infinities for open
            sides. None says no more than `signs` do.
        bounds: (2, outputs), the lowest and highest output for all inputs, likewise.
        anchors: each (output, input, at, value). Where that input equals `at`, the output
            equals `value`, whatever the other inputs are.
    """

    signs: Tensor
    shapes: frozenset[tuple[str, int, tuple[int, ...]]] = frozenset()
    box: Tensor | None = None
    layout: Layout | None = None
    slopes: Tensor | None = None
    bounds: Tensor | None = None
    anchors: frozenset[tuple[int, int, float, float]] = frozenset()
