"""Spares a penalty from running a text or image encoder at each of its points.

An encoder reads no constrained feature, so all points that belong to one row of the batch share
that row's encoding. It is recorded once, and replayed in place of the encoder.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.errors import InputError, suggest
from monoreg.penalties.batches import take_rows
from monoreg.probing.isolation import unwrapped
from monoreg.torch_private import tree_leaves, tree_map

# The most memory that one call of the model may take for copies of its rows' tensors.
_MOST_BYTES = 2**27


class Encodings:
    """What each encoder returned, call by call, in one forward pass on a batch.

    Args:
        names: of the encoders in `model.named_modules()`.
        inputs: the arguments of that forward pass.
    """

    def __init__(self, model: Any, names: Sequence[str], inputs: Any) -> None:
        self.encoders = _find_encoders(unwrapped(model), names)
        self.outputs: dict[str, list[Any]] = defaultdict(list)
        self._inputs = tensors_in(inputs)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Keeps a detached copy of what the encoders return within the block."""

        def keep(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
            self.outputs[name].append(tree_map(_detached_copy, output))

        with ExitStack() as hooks:
            for name, encoder in self.encoders.items():
                hooks.enter_context(encoder.register_forward_hook(partial(keep, name)))
            yield

    def are_of(self, inputs: Any) -> bool:
        """Whether these are the very tensors that the recorded pass was given."""
        tensors = tensors_in(inputs)
        return len(tensors) == len(self._inputs) and all(
            given is recorded for given, recorded in zip(tensors, self._inputs, strict=True)
        )

    def check_rows(self, batch_size: int) -> None:
        """Refuses encoders whose results cannot be picked by row."""
        for name in self.encoders:
            if not self.outputs[name]:
                raise InputError(
                    f"The model did not call its encoder {name!r}. Name a module that it calls, "
                    "as `encoder(...)` and not as `encoder.forward(...)`."
                )
            for tensor in tensors_in(self.outputs[name]):
                if tensor.ndim and len(tensor) != batch_size:
                    raise InputError(
                        f"The encoder {name!r} returns shape {tuple(tensor.shape)} for "
                        f"{batch_size} rows. Name a module whose results have the rows first."
                    )

    @contextmanager
    def replaying(self, rows: Tensor, batch_size: int) -> Iterator[dict[str, list[Any]]]:
        """Within the block, each encoder returns the given rows of what it returned before.

        Yields the arguments with which each one is called.
        """
        calls: dict[str, list[Any]] = {name: [] for name in self.encoders}

        def replay(name: str, *args: Any, **kwargs: Any) -> Any:
            output = self.outputs[name][len(calls[name])]
            calls[name].append((args, kwargs))
            return take_rows(output, rows, batch_size)

        with ExitStack() as stack:
            for name, encoder in self.encoders.items():
                stack.enter_context(_forward_replaced(encoder, partial(replay, name)))
            yield calls


class ModelAtRows(nn.Module):
    """Calls a model on points, each with the carried keys and the encodings of its own row.

    It takes the row of each point as its second argument.

    Attributes:
        encoder_inputs: the arguments that each encoder got in the last call.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        carried: Mapping[str, Any],
        encodings: Encodings | None,
        batch_size: int,
    ) -> None:
        super().__init__()
        self.model = unwrapped(model)
        self.training = getattr(self.model, "training", False)
        self.carried, self.encodings, self.batch_size = dict(carried), encodings, batch_size
        self.encoder_inputs: dict[str, list[Any]] = {}

    def forward(self, x: Any, rows: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if len(rows) != len(tensors_in(x)[0]):
            raise ValueError("Each point needs a row.")  # Tells a probe that `rows` is per-row.
        if self.carried:
            x = x | take_rows(self.carried, rows, self.batch_size)
        if self.encodings is None:
            return self.model(x, *args, **kwargs)
        with self.encodings.replaying(rows, self.batch_size) as self.encoder_inputs:
            return self.model(x, *args, **kwargs)

    def for_probe(self) -> Callable[..., Any]:
        """A probe looks for the modules that a function calls only if it is given a function."""
        if isinstance(self.model, nn.Module):
            return self
        return lambda *args, **kwargs: self.forward(*args, **kwargs)

    def most_points(self) -> int:
        """How many points one call may take, since each gets a copy of its row's tensors."""
        outputs = {} if self.encodings is None else dict(self.encodings.outputs)
        size = sum(tensor.nbytes for tensor in tensors_in([self.carried, outputs]))
        return self.batch_size * max(1, _MOST_BYTES // max(1, size))

    def replayed_modules(self) -> list[nn.Module]:
        """The modules that do not run."""
        return [] if self.encodings is None else list(self.encodings.encoders.values())


def refuse_differing_inputs(first: Mapping[str, Any], second: Mapping[str, Any]) -> None:
    """Compares the encoders' inputs at two points that differ in the constrained features alone."""
    for name in first:
        if not are_same_tensors(tensors_in(first[name]), tensors_in(second[name])):
            raise InputError(
                f"The encoder {name!r} reads a constrained feature, so its result cannot be reused "
                "at other points. Leave it out of `encoders`, or name a part that reads none."
            )


def are_same_tensors(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """Whether two lists hold the same values, where NaN equals NaN."""
    return len(first) == len(second) and all(
        torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in zip(first, second, strict=True)
    )


def _find_encoders(model: Any, names: Sequence[str]) -> dict[str, nn.Module]:
    if not isinstance(model, nn.Module):
        raise InputError(
            f"`encoders` names parts of an nn.Module, and the model is a {type(model).__name__}. "
            "Pass the module itself."
        )
    encoders = {}
    for name in names:
        try:
            encoders[name] = model.get_submodule(name)
        except AttributeError:
            known = [each for each, _ in model.named_modules() if each]
            raise InputError(f"The model has no encoder {name!r}. {suggest(name, known)}") from None
    return encoders


@contextmanager
def _forward_replaced(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    attributes = vars(module)
    own = attributes.get("forward")  # Accelerate and torch.compile set one on the instance.
    attributes["forward"] = forward
    try:
        yield
    finally:
        if own is None:
            del attributes["forward"]
        else:
            attributes["forward"] = own


def tensors_in(values: Any) -> list[Tensor]:
    """The tensors in nested lists and dicts, also in a tokenizer's own kind of dict."""
    tensors = []
    for leaf in tree_leaves(values):
        if isinstance(leaf, Mapping):
            tensors += tensors_in(dict(leaf))
        elif isinstance(leaf, Tensor):
            tensors.append(leaf)
    return tensors


def _detached_copy(value: Any) -> Any:
    """A copy, since the model may go on to change the original in place."""
    return value.detach().clone() if isinstance(value, Tensor) else value
