"""An accelerator for machines that have none, so that tests can find device faults.

    with simulated("cuda") as gpu:
        net = nn.Linear(3, 1).to(gpu.device)
        net(torch.rand(8, 3))  # raises, as it would on a real GPU

Every tensor stays in main memory. One that is "on the device" has a mark on its storage, which its
views share. A torch function mode reads the marks to answer `.device`, refuses what the real device
refuses, and marks each result. It also counts what a real device would wait for.

It sees the Python calls of the thread that opened it, and the backward passes of custom autograd
functions. It does not see inside torch's own backward passes, and it says nothing about speed.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import torch
import torch._dynamo  # Optimisers import it on first use, which must not happen under the patches.
from torch import Tensor
from torch.autograd.function import BackwardCFunction, Function
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CPU = torch.device("cpu")
_ROOT = Path(__file__).parents[2]
_SOURCE_FOLDERS = (str(_ROOT / "monoreg"), str(_ROOT / "models"))
_CpuGenerator = torch.Generator

# fmt: off
# These take tensors from any device. The result is where the first one is.
_ACROSS_DEVICES = {
    "copy_", "expand_as", "view_as", "reshape_as", "is_same_size", "result_type", "backward",
    "_has_compatible_shallow_copy_type", "__set__", "__deepcopy__", "_foreach_copy_",
}
# Most operations accept a CPU tensor with no axes beside device tensors. These do not.
_REFUSE_CPU_SCALARS = {
    "cat", "stack", "equal", "allclose", "isin", "searchsorted", "index_select", "gather",
    "clamp", "clamp_", "clip",
}
# The host needs a value for these, if only the size of the result.
_WAIT_FOR_THE_DEVICE = {
    "item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__", "equal",
    "allclose", "nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount",
}
_FROM_HOST_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
# The positions of the factors that TF32 rounds.
_MATRIX_PRODUCTS = {
    "linear": (0, 1), "matmul": (0, 1), "__matmul__": (0, 1), "mm": (0, 1), "bmm": (0, 1),
    "addmm": (1, 2), "baddbmm": (1, 2),
}
# fmt: on


class Accelerator(TorchFunctionMode):
    """The simulated device.

    Attributes:
        device: what its tensors report.
        synchronisations: how often the host waited for a value, by line of monoreg's source.
        copies: how often data went from the host to the device, likewise.
        refusals: the errors that it raised, likewise. It shows those that a caller swallowed.
        operations: how many calls ran on it.
    """

    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.synchronisations, self.copies, self.refusals = Counter(), Counter(), Counter()
        self.operations = 0
        self._scheduler = _CpuGenerator().manual_seed(0)

    def reset_counts(self):
        self.synchronisations.clear()
        self.copies.clear()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if any(_handles_calls_itself(each) for each in types):
            return NotImplemented
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "_parse_to":
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._transfer(function, name, args, kwargs)
        if name in ("numpy", "__array__") and is_on_device(args[0]):
            if not kwargs.get("force"):
                self._refuse(TypeError, f"can't convert {self.device} device type tensor to numpy")
            self.synchronisations[_caller()] += 1
            return function(*args, **kwargs).copy()
        if name == "grad":
            pairs = zip(function(*args, **kwargs), tree_leaves(args[1]), strict=True)
            return tuple(_mark(gradient, is_on_device(source)) for gradient, source in pairs)
        if name in _FROM_HOST_DATA:
            return self._from_data(function, name, args, kwargs)
        return self._operation(function, name, args, kwargs)

    def _attribute(self, getter, tensor):
        if not is_on_device(tensor):
            return getter(tensor)
        name = getattr(getter.__self__, "__name__", "")
        if name == "device":
            return self.device
        if name in ("is_cpu", "is_cuda", "is_mps"):
            return name == f"is_{self.device.type}"
        return _mark(getter(tensor))  # Such as `.grad`, which autograd made out of our sight.

    def _transfer(self, function, name, args, kwargs):
        tensor, dtype = args[0], kwargs.get("dtype")
        to_device = {"cpu": False, "cuda": True}.get(name, is_on_device(tensor))
        for target in (*args[1:], kwargs.get("device")):
            if isinstance(target, Tensor):
                to_device, dtype = is_on_device(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device):
                if torch.device(target).type == "meta":
                    return function(*args, **kwargs)
                to_device = self._is_named(target)
        return self._moved(tensor, to_device, dtype, kwargs.get("copy", False))

    def _moved(self, tensor, to_device, dtype, copy):
        if to_device != is_on_device(tensor):
            (self.copies if to_device else self.synchronisations)[_caller()] += 1
            copy = True
        return self._result(tensor.to(dtype or tensor.dtype, copy=copy), to_device)

    def _from_data(self, function, name, args, kwargs):
        """`torch.tensor` and its kind, which must not share memory with what they are given."""
        if not args:
            args = (kwargs.pop("data"),)
        data, named = args[1] if name == "new_tensor" else args[0], kwargs.pop("device", None)
        to_device = is_on_device(args[0]) if named is None else self._is_named(named)
        if isinstance(data, Tensor) and name in ("as_tensor", "asarray"):
            return self._moved(data, to_device, kwargs.get("dtype"), copy=False)
        made = function(*args, **kwargs, device=None if to_device else named)
        if not to_device:
            return made
        self.copies[_caller()] += not is_on_device(data)
        return self._result(made.detach().clone().requires_grad_(made.requires_grad), True)

    def _operation(self, function, name, args, kwargs):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        on_device = self._runs_on_device(name, args, tensors)
        if kwargs.get("device") is not None:
            on_device = self._is_named(kwargs["device"])
            if on_device:
                kwargs["device"] = CPU
        generator = kwargs.get("generator")
        if generator is not None and (generator.device != CPU) != on_device:
            self._refuse(RuntimeError, f"{name} got a generator on {generator.device}")
        if not on_device:
            return function(*args, **kwargs)
        self.operations += 1
        if _needs_a_value(name, args, kwargs):
            self.synchronisations[_caller()] += 1
        result = function(*self._as_computed(name, args), **kwargs)
        for each in tree_leaves(result):
            if not any(each is given for given in tensors):
                self._result(each, True)
        return result

    def _runs_on_device(self, name, args, tensors):
        if name in ("__getitem__", "__setitem__"):
            return self._indexes_on_device(*args)
        places = [is_on_device(each) for each in tensors]
        if name == "copy_" and len(set(places)) == 2:
            (self.copies if places[0] else self.synchronisations)[_caller()] += 1
        if name in _ACROSS_DEVICES:
            return bool(places) and places[0]
        if not any(places) or name == "broadcast_tensors":
            return False
        left_behind = [each for each in tensors if not is_on_device(each)]
        writes_to_cpu = name.endswith("_") and not name.startswith("_") and not places[0]
        if writes_to_cpu or any(each.ndim or name in _REFUSE_CPU_SCALARS for each in left_behind):
            self._refuse(RuntimeError, f"{name} got tensors on both {self.device} and the CPU")
        return True

    def _indexes_on_device(self, tensor, index, value=None):
        parts = index if isinstance(index, tuple) else (index,)
        arrays = [each for each in parts if getattr(each, "ndim", isinstance(each, list | range))]
        on_device = is_on_device(tensor)
        if arrays and isinstance(value, Tensor) and value.ndim and is_on_device(value) != on_device:
            self._refuse(RuntimeError, "an indexed assignment got a value from another device")
        for each in arrays:
            if is_on_device(each) and not on_device:
                self._refuse(RuntimeError, f"a CPU tensor is indexed by one on {self.device}")
            if on_device and not is_on_device(each):
                self.copies[_caller()] += 1
            elif on_device and each.dtype == torch.bool:
                self.synchronisations[_caller()] += 1
        return on_device

    def _as_computed(self, name, args):
        """The arguments, changed so that the CPU's arithmetic is as inexact as CUDA's."""
        if self.device.type != "cuda":
            return args
        if name in ("index_add", "index_add_"):  # Threads add their terms in any order.
            tensor, axis, index, terms = args
            order = torch.randperm(len(index), generator=self._scheduler)
            return tensor, axis, index[order], terms.index_select(axis, order)
        rounded = ()
        if name.startswith("conv") and _uses_tf32(torch.backends.cudnn, "conv"):
            rounded = (0, 1)
        elif name in _MATRIX_PRODUCTS and _uses_tf32(torch.backends.cuda, "matmul"):
            rounded = _MATRIX_PRODUCTS[name]
        return [_in_tf32(each) if place in rounded else each for place, each in enumerate(args)]

    def _result(self, value, on_device):
        is_float64 = isinstance(value, Tensor) and value.dtype == torch.float64
        if on_device and is_float64 and self.device.type == "mps":
            self._refuse(TypeError, "the MPS framework doesn't support float64")
        return _mark(value, on_device)

    def _is_named(self, device):
        return isinstance(device, int) or torch.device(device).type == self.device.type

    def _refuse(self, error, message):
        self.refusals[f"{_caller()}: {message}"] += 1
        raise error(message)


@contextmanager
def simulated(kind="cuda", *, default=False):
    """Yields an `Accelerator`, which torch reports as available within the block.

    Args:
        kind: "cuda" follows torch's TF32 flags, so by default it rounds convolutions, and its
            `index_add` sums in any order. "mps" has no float64.
        default: make it the default device, as `torch.set_default_device` does.
    """
    accelerator = Accelerator(kind)
    with ExitStack() as stack:
        for owner, name, replacement in _patches(accelerator):
            stack.enter_context(mock.patch.object(owner, name, replacement))
        stack.enter_context(accelerator)
        if default:
            stack.enter_context(accelerator.device)
        yield accelerator


def is_on_device(value):
    storage = _storage(value)
    return getattr(storage, "on_simulated_device", False)


def _mark(value, on_device=True):
    if (storage := _storage(value)) is not None:
        storage.on_simulated_device = on_device
    return value


def _storage(value):
    if not isinstance(value, Tensor):
        return None
    with torch._C.DisableTorchFunction():
        while torch._C._functorch.is_functorch_wrapped_tensor(value):
            value = torch._C._functorch.get_unwrapped(value)
        try:
            return (value._values() if value.is_sparse else value).untyped_storage()
        except RuntimeError:
            return None


def _handles_calls_itself(kind):
    """Whether a subclass of `Tensor` has its own `__torch_function__`, as the tracer does."""
    return kind not in (Tensor, torch.nn.Parameter) and torch._C._is_torch_function_enabled()


def _needs_a_value(name, args, kwargs):
    if name == "repeat_interleave":
        return isinstance(args[min(1, len(args) - 1)], Tensor) and "output_size" not in kwargs
    return name in _WAIT_FOR_THE_DEVICE


def _uses_tf32(backend, operation):
    flags = getattr(backend, operation, backend)
    if hasattr(flags, "fp32_precision"):  # Since torch 2.9.
        return flags.fp32_precision == "tf32"
    return flags.allow_tf32


def _in_tf32(tensor):
    """`tensor` with 11 significant bits and its gradient unchanged, if it is float32."""
    if tensor.dtype != torch.float32:
        return tensor
    mantissa, exponent = torch.frexp(tensor.detach())
    rounded = torch.ldexp((mantissa * 2**11).round(), exponent - 11)
    return tensor + (rounded - tensor.detach()).nan_to_num(0)


def _caller():
    """The innermost line of monoreg that is running."""
    frame = sys._getframe()
    while frame is not None:
        if frame.f_code.co_filename.startswith(_SOURCE_FOLDERS):
            return f"{Path(frame.f_code.co_filename).relative_to(_ROOT)}:{frame.f_lineno}"
        frame = frame.f_back
    return "outside monoreg"


class _AnyGenerator(type(_CpuGenerator)):
    def __instancecheck__(cls, value):
        return isinstance(value, _CpuGenerator)


class _Generator(_CpuGenerator, metaclass=_AnyGenerator):
    """Draws on the CPU, and reports the device that it was asked for."""

    def __new__(cls, device="cpu"):
        return _CpuGenerator.__new__(cls)

    def __init__(self, device="cpu"):
        kind = torch.device(device).type
        self._device = CPU if kind == "cpu" else torch.device(kind, 0)

    @property
    def device(self):
        return self._device

    def __reduce__(self):
        return _Generator, (self._device,), self.get_state()

    def __setstate__(self, state):
        self.set_state(state)


def _patches(accelerator):
    """(owner, name, replacement) for the parts of torch that a function mode does not see."""
    load, forward, backward = torch.load, vars(Function)["apply"], BackwardCFunction.apply

    def load_onto_device(*args, map_location=None, **kwargs):
        loaded = load(*args, map_location="cpu", **kwargs)
        to_device = map_location is not None and accelerator._is_named(map_location)
        return tree_map(lambda each: _mark(each, to_device), loaded)

    def forward_noting_the_device(cls, *args, **kwargs):
        result = forward.__get__(None, cls)(*args, **kwargs)
        for each in tree_leaves(result):
            if is_on_device(each) and isinstance(each.grad_fn, BackwardCFunction):
                each.grad_fn.on_simulated_device = True
        return result

    def backward_on_the_device(context, *gradients):
        if getattr(context, "on_simulated_device", False):
            gradients = map(_mark, gradients)
        with accelerator:
            return backward(context, *gradients)

    yield torch, "Generator", _Generator
    yield torch, "load", load_onto_device
    yield Function, "apply", classmethod(forward_noting_the_device)
    yield BackwardCFunction, "apply", backward_on_the_device
    # Draws on the device really come from the CPU's global generator, so its state stands in.
    backend = getattr(torch, accelerator.device.type)
    yield backend, "is_available", lambda: True
    yield backend, "get_rng_state", lambda device=None: torch.get_rng_state()
    yield backend, "set_rng_state", lambda state, device=None: torch.set_rng_state(state)
    if accelerator.device.type == "cuda":
        yield backend, "default_generators", (torch.default_generator,)
        yield backend, "current_device", lambda: 0
        yield backend, "is_current_stream_capturing", lambda: False
        # In a CUDA build of torch, the optimisers ask this.
        yield torch.accelerator, "current_stream", lambda: mock.Mock(is_capturing=lambda: False)
    else:
        yield torch.backends.mps, "is_available", lambda: True
        yield backend, "manual_seed", lambda seed: None
