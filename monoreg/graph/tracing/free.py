"""Follows each call by its rule or, on a branch that no constrained feature reaches, with none.

Such a call has slope 0 whatever it does. It is run on two batches of real values, which show the
shapes of its results.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from monoreg.graph.nodes import Free, Node
from monoreg.graph.tracing.rules.base import Rule, find_rule, name_of
from monoreg.graph.tracing.tracer import BatchSize, Recording, Tracer, Unsupported, tracers_in
from monoreg.graph.tracing.untraced import ANY_VALUE, ValueRange, range_of, restricted_argument
from monoreg.probing.devices import CPU, default_device
from monoreg.probing.failures import is_interruption
from monoreg.torch_private import tree_flatten, tree_leaves, tree_map, tree_unflatten

# NumPy's names for arguments, which torch accepts too.
_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}
# Arguments that say how a tensor is stored, and change none of its values.
_STORAGE = {"layout", "pin_memory", "memory_format", "non_blocking", "requires_grad"}
_IN_PLACE = {f"__i{name}__" for name in ("or", "and", "xor", "mod", "pow", "lshift", "rshift")}
_IN_PLACE |= {f"__i{name}__" for name in ("add", "sub", "mul", "div", "truediv", "floordiv")}
_IN_PLACE |= {"__setitem__", "__set__"}


class Unbatched(Tracer):
    """A free tensor whose first axis is not the batch's, such as the last state of a GRU."""

    values: tuple[Tensor, Tensor]  # type: ignore[assignment]
    traced_inputs: tuple[Node, ...]

    @property
    def node(self) -> Node:
        self.recording.refuse("mixes the rows of a batch")

    @property
    def shape(self) -> Any:  # type: ignore[override]
        batch, count = self.recording.batch, len(self.recording.sample(self.recording.input))
        sizes = zip(*(each.shape for each in self.values), strict=True)
        varying = {(count, count - 1): batch}
        return tuple(
            a if a == b else varying.get((a, b), BatchSize(self.recording)) for a, b in sizes
        )

    def reads(self) -> tuple[Node, ...]:
        return self.traced_inputs

    def is_free(self) -> bool:
        self.check_writes()
        return True

    def samples(self) -> tuple[Tensor, Tensor]:
        return self.values[0].clone(), self.values[1].clone()


def follow(recording: Recording, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Records one call of a torch function."""
    name, rule = name_of(function), find_rule(function)

    def by_rule() -> Any:
        if rule is None:
            recording.refuse(f"uses {name}, which cannot be followed")
        floats = all(each.is_floating_point() for each in tracers_in(args, kwargs))
        if not (floats or rule.takes_integers):
            recording.refuse(f"uses {name} on integers")
        try:
            return _apply_rule(recording, rule, args, kwargs)
        except Exception as error:
            if isinstance(error, Unsupported) or is_interruption(error):
                raise
            recording.refuse(f"uses {name} in a way that cannot be followed")

    if recording.is_paused:
        recording.refuse("reads a tensor that was not passed to it")
    in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
    if in_place or kwargs.get("inplace") or kwargs.get("out") is not None:
        return by_rule()
    first_new = len(recording.nodes)
    result = traced_or_free(recording, by_rule, function, args, kwargs, range_of(name, args))
    last = recording.nodes[-1]
    is_untraced = len(recording.nodes) > first_new and isinstance(last, Free)
    if is_untraced and (restricted := restricted_argument(name, args, kwargs)):
        argument, ranges = restricted
        cast(Free, last).defined_on = argument.node, ranges
    return result


def _apply_rule(
    recording: Recording, rule: Rule, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    """Rules work on the CPU. The dtype of each result is noted, to check its range later."""
    kwargs = {_SPELLINGS.get(k, k): value for k, value in kwargs.items() if k not in _STORAGE}
    if "input" in kwargs:
        args = (kwargs.pop("input"), *args)
    if recording.model_device != CPU and not rule.reads_devices:
        args, kwargs = tree_map(_on_cpu, (args, kwargs))
    with default_device(CPU):
        result = rule.follow(*args, **kwargs)
    if isinstance(result, Tracer) and not isinstance(result, Unbatched):
        result.node.dtypes.add(result.dtype)
    return result


def _on_cpu(value: Any) -> Any:
    return value.cpu() if isinstance(value, Tensor) and not isinstance(value, Tracer) else value


def traced_or_free(
    recording: Recording,
    trace: Callable[[], Any],
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    ends: ValueRange = ANY_VALUE,
) -> Any:
    """`trace()`, which gives tighter bounds. If that is refused, results that lie within `ends`."""
    if recording.refusal:
        raise Unsupported(recording.refusal)
    tracers = tracers_in(args, kwargs)
    writes = [len(each.writes) for each in tracers]
    try:
        return trace()
    except Exception as error:
        unchanged = writes == [len(each.writes) for each in tracers]
        if is_interruption(error) or not (unchanged and all(each.is_free() for each in tracers)):
            raise
    return run_as_free(recording, function, args, kwargs, ends)


def run_as_free(
    recording: Recording,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    ends: ValueRange = ANY_VALUE,
) -> Any:
    """The results of a call on free tensors, as nodes of which only the range `ends` is known.

    It withdraws the refusal that tracing the call has met, unless this fails too.
    """
    reason, recording.refusal = recording.refusal, None
    try:
        results, layout, viewed = run_on_samples(recording, function, args, kwargs)
        if recording.refusal:
            raise Unsupported(recording.refusal)
        reads = nodes_read(tracers_in(args, kwargs))
        parts = [a if a is None else _free(recording, a, b, ends, reads) for a, b in results]
    except Exception as error:
        if is_interruption(error):
            raise
        recording.refusal = reason or recording.refusal
        recording.refuse("cannot run on a branch of its own")
    made = [part for part in parts if part is not None]
    for part in made:
        part.view_of(made[0] if viewed is None else viewed)
    return tree_unflatten(parts, layout)


def run_on_samples(
    recording: Recording, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[list[tuple[Any, Any]], Any, Tracer | None]:
    """Each result on both batches, their structure, and the argument whose memory they share."""
    leaves, structure = tree_flatten((tuple(args), kwargs))
    count, runs, viewed = len(recording.sample(recording.input)), [], {}
    for batch in (0, 1):
        given = [each.samples()[batch] if isinstance(each, Tracer) else each for each in leaves]
        given = [count - batch if each is recording.batch else each for each in given]
        inner_args, inner_kwargs = tree_unflatten(given, structure)
        recording.is_paused = True
        try:
            with torch.no_grad(), default_device(recording.default_device):
                runs.append(function(*inner_args, **inner_kwargs))
        finally:
            recording.is_paused = False
        results = [each for each in tree_leaves(runs[-1]) if each is not None]
        if not all(type(each) is Tensor and not each.is_complex() for each in results):
            recording.refuse("reads the values of a tensor")
        memory = {each.untyped_storage().data_ptr() for each in results}
        for leaf, value in zip(leaves, given, strict=True):
            if isinstance(leaf, Tracer):
                if not torch.equal(value.nan_to_num(), leaf.samples()[batch].nan_to_num()):
                    recording.refuse("changes its input in place")
                if value.untyped_storage().data_ptr() in memory:
                    viewed[id(leaf.writes)] = leaf
    (first, layout), (second, other) = map(tree_flatten, runs)
    if layout != other or len(viewed) > 1 or not results:
        recording.refuse("returns something that cannot be followed")
    return list(zip(first, second, strict=True)), layout, next(iter(viewed.values()), None)


def nodes_read(tracers: Sequence[Tracer]) -> tuple[Node, ...]:
    """The traced nodes behind some arguments, each once."""
    return tuple(dict.fromkeys(node for each in tracers for node in each.reads()))


def is_batched(recording: Recording, first: Tensor, second: Tensor) -> bool:
    """Whether the results on the two batches are both (batch, *row)."""
    count, row = len(recording.sample(recording.input)), first.shape[1:]
    return first.shape == (count, *row) and second.shape == (count - 1, *row)


def _free(
    recording: Recording,
    first: Tensor,
    second: Tensor,
    ends: ValueRange,
    reads: tuple[Node, ...],
) -> Tracer:
    if not (is_batched(recording, first, second) and first.numel()):
        if not first.ndim or first.ndim != second.ndim:
            recording.refuse("mixes the rows of a batch")
        result = Unbatched(recording, recording.input, first.shape[1:], first.dtype, first.device)
        result.values, result.traced_inputs = (first, second), reads
        return result
    sample = first.reshape(len(first), -1).to(CPU, copy=True)
    ends = (0.0, 1.0) if first.dtype == torch.bool else ends
    node = Free((recording.input,), sample.shape[1], sample, *ends, reads=reads)
    return Tracer(recording, recording.add(node), first.shape[1:], first.dtype, first.device)
