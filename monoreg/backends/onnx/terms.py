"""The terms of a `TableModel` as one torch module, so that tracing it gives their graph.

Networks, links and the encoding are torch code already. Tracing them, and not writing them again
in ONNX's operators, keeps the export equal to Python.
"""

from collections.abc import Sequence

import torch
from onnx import ModelProto
from torch import Tensor, nn

from monoreg.backends.onnx.runtime import make_runnable
from monoreg.backends.onnx.tracing import frozen_copy, trace
from monoreg.backends.onnx.trees import fill_trees, traced_scores
from monoreg.errors import InputError
from monoreg.ir.features import Features
from monoreg.ir.parts import AdditivePart, LinearPart, ModulePart, OpaquePart, Part, TreePart
from monoreg.ir.terms import Affine, Link, Stack, Sum, Term
from monoreg.ir.trees import Ensemble


def trace_terms(
    terms: Sequence[Term], example: Tensor, given: Features | None = None
) -> ModelProto:
    """A graph from a batch like `example` to one float64 output (rows, width) for each term.

    The batch holds the codes of the raw columns, or else the `given` features themselves.
    """
    module = _Terms(terms, given)
    names = ["output"] if len(terms) == 1 else [f"output {k}" for k in range(len(terms))]
    traced = trace(module, {"input": example}, names)
    fill_trees(traced, module.ensembles)
    return make_runnable(traced)


class _Terms(nn.Module):
    def __init__(self, terms: Sequence[Term], given: Features | None) -> None:
        super().__init__()
        self.terms, self.given = terms, given
        self.networks = nn.ModuleList()
        self.ensembles: list[Ensemble] = []
        self.numbers: dict[Part, int] = {}  # each part's place among the networks or ensembles
        for part in dict.fromkeys(each for term in terms for each in term.walk()):
            if isinstance(part, Part):
                self._register(part)

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        known: dict[Term | Features, Tensor] = {}
        return tuple(self._outputs(term, batch, known) for term in self.terms)

    def _register(self, part: Part) -> None:
        features = part.features
        if isinstance(part, OpaquePart):
            raise InputError(f"The model cannot be exported, because {part.reason}.")
        if features.encoding is not None:
            features.encoding.expand  # noqa: B018 (Tracing must not fill the cache with its fakes.)
        elif features.code_of is None and features is not self.given:
            raise InputError("The model cannot be exported: its steps are another library's.")
        if isinstance(part, ModulePart):
            self.numbers[part] = len(self.networks)
            self.networks.append(frozen_copy(part.module))
        elif isinstance(part, TreePart | AdditivePart):
            self.numbers[part] = len(self.ensembles)
            self.ensembles.append(part.ensemble)

    def _outputs(self, term: Term, batch: Tensor, known: dict[Term | Features, Tensor]) -> Tensor:
        """What `term.evaluate` gives. Terms and features that are shared are computed once."""
        if term not in known:
            if isinstance(term, Part):
                if term.features not in known:
                    known[term.features] = _features(term.features, batch)
                known[term] = self._scores(term, known[term.features])
            else:
                inner = [self._outputs(child, batch, known) for child in term.children]
                known[term] = _combined(term, inner)
        return known[term]

    def _scores(self, part: Part, features: Tensor) -> Tensor:
        if isinstance(part, ModulePart):
            network = self.networks[self.numbers[part]]
            dtype = next(network.parameters(), features).dtype
            return network(features.to(dtype)).reshape(-1, part.width).double()
        features = features.double()
        if isinstance(part, TreePart | AdditivePart):
            return traced_scores(part.ensemble, self.numbers[part], features)
        if isinstance(part, LinearPart):
            coefficients = features.new_tensor(part.coefficients)
            return features @ coefficients + features.new_tensor(part.intercept)
        raise InputError(f"The model cannot be exported: a {type(part).__name__} has no graph.")


def _features(features: Features, batch: Tensor) -> Tensor:
    if features.encoding is not None:
        return features.encoding.expand(batch)
    if features.code_of is not None:
        return batch[:, features.code_of, None]
    return batch


def _combined(term: Term, inner: list[Tensor]) -> Tensor:
    as_tensor = inner[0].new_tensor
    if isinstance(term, Sum):
        parts = [each * as_tensor(weight) for each, weight in zip(inner, term.weights, strict=True)]
        return sum(parts[1:], parts[0])
    if isinstance(term, Stack):
        return torch.cat(inner, dim=1)
    if isinstance(term, Affine):
        return inner[0] @ as_tensor(term.matrix) + as_tensor(term.offset)
    if isinstance(term, Link):
        return term.function(inner[0]).reshape(-1, term.width)
    raise InputError(f"The model cannot be exported: a {type(term).__name__} has no graph.")
