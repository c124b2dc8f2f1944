"""A rule for each torch function that can be followed. Importing this package registers them."""

from monoreg.graph.tracing.rules import (  # noqa: F401
    exported,
    factories,
    layers,
    operations,
    products,
    rearranging,
    reductions,
)
