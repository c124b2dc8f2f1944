"""Each private name of torch still does what monoreg relies on."""

import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from monoreg import torch_private


def test_trees_are_flattened_mapped_and_rebuilt():
    tree = {"a": (1, [2]), "b": 3}
    leaves, layout = torch_private.tree_flatten(tree)
    assert leaves == torch_private.tree_leaves(tree) == [1, 2, 3]
    assert torch_private.tree_unflatten([2, 4, 6], layout) == {"a": (2, [4]), "b": 6}
    assert torch_private.tree_map(str, tree) == {"a": ("1", ["2"]), "b": "3"}


def test_lists_of_tensors_are_updated_in_place():
    tensors = [torch.zeros(1), torch.zeros(2)]
    torch_private.foreach_lerp_(tensors, [torch.ones(1), torch.ones(2)], 0.25)
    assert torch.cat(tensors).tolist() == [0.25] * 3
    torch_private.foreach_copy_(tensors, [torch.ones(1), torch.ones(2)])
    assert torch.cat(tensors).tolist() == [1] * 3


def test_a_module_reads_what_is_written_to_its_dicts():
    module, value = nn.BatchNorm1d(1), torch.ones(1)
    torch_private.parameter_dict(module)["bias"] = value
    torch_private.buffer_dict(module)["running_mean"] = value
    assert module.bias is value and module.running_mean is value


def test_hooks_are_listed():
    module = nn.ReLU()
    module.register_forward_pre_hook(print)
    module.register_forward_hook(repr)
    assert torch_private.forward_pre_hooks(module) == [print]
    assert torch_private.forward_hooks(module) == [repr]


@pytest.mark.parametrize("name", ["forward_hook", "forward_pre_hook"])
def test_global_hooks_are_seen(name):
    with getattr(nn.modules.module, f"register_module_{name}")(print):
        assert torch_private.has_global_forward_hooks()
    assert not torch_private.has_global_forward_hooks()


def test_a_wrapper_tensor_has_a_shape_and_a_dtype():
    class Empty(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    tensor = torch_private.wrapper_tensor(Empty, (1, 3), torch.int64, "cpu")
    assert (type(tensor), tensor.shape, tensor.dtype) == (Empty, (1, 3), torch.int64)


def test_torch_function_can_be_switched_off():
    class Answering(torch.Tensor):
        __torch_function__ = classmethod(lambda *_, **__: "intercepted")

    x = torch.ones(1).as_subclass(Answering)
    assert x.dim() == "intercepted"
    with torch_private.disable_torch_function():
        assert x.dim() == 1


@pytest.mark.filterwarnings("ignore")
def test_each_kind_of_transform_is_seen():
    seen = []

    def function(x):
        seen.append(torch_private.is_transforming())
        return x + 1

    x = torch.ones(1)
    function(x)
    torch.func.vmap(function)(x)
    if has_tracing := hasattr(torch.jit, "trace"):
        torch.jit.trace(function, x, check_trace=False)
    for context in (forward_ad.dual_level(), FlopCounterMode(display=False)):
        with context:
            function(x)
    assert seen == [False] + [True] * (3 + has_tracing)


def test_a_users_dispatch_mode_is_told_from_torchs_own():
    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            return func(*args, **(kwargs or {}))

    with Watching():
        assert torch_private.is_transforming()
        assert not torch_private.is_transforming(user_modes=False)
        with FlopCounterMode(display=False):
            assert torch_private.is_transforming(user_modes=False)


def test_a_hook_or_a_replaced_forward_intercepts_a_module():
    module = nn.Identity()
    for register in (module.register_forward_hook, module.register_forward_pre_hook):
        with register(print):
            assert torch_private.is_intercepted(module)
    assert not torch_private.is_intercepted(module)
    module.forward = abs
    assert torch_private.is_intercepted(module)


def test_backward_hooks_are_seen():
    module, registry = nn.Identity(), nn.modules.module
    for register in (
        module.register_full_backward_hook,
        module.register_full_backward_pre_hook,
        registry.register_module_full_backward_pre_hook,
    ):
        with register(print):
            assert torch_private.has_backward_hooks(module)
    assert not torch_private.has_backward_hooks(module)


def test_a_batched_gradient_is_told_from_a_plain_one():
    x, seen = torch.ones(2, requires_grad=True), []
    y = 2 * x
    y.register_hook(lambda grad: seen.append(torch_private.is_batched_grad(grad)))
    torch.autograd.grad(y, x, torch.ones(2), retain_graph=True)
    torch.autograd.grad(y, x, torch.eye(2), is_grads_batched=True)
    assert seen == [False, True]


@pytest.mark.slow
def test_dynamo_is_imported_by_compiling_and_not_before():
    code = (
        "import torch; from monoreg.torch_private import is_dynamo_imported as seen; "
        "assert not seen(); torch.compile(abs); assert seen()"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_modules_call_with_its_hooks_can_be_replaced():
    module = nn.Identity()
    module.register_forward_hook(lambda *_: 1)
    assert getattr(module, torch_private.CALL_WITH_HOOKS)(0) == 1
    vars(module)[torch_private.CALL_WITH_HOOKS] = lambda x: 2
    assert module(0) == 2


@pytest.mark.slow
def test_an_exported_module_and_its_guards_are_recognised():
    module = torch.export.export(nn.Linear(1, 1), (torch.ones(2, 1),)).module()
    assert torch_private.is_exported(module) and not torch_private.is_exported(nn.Linear(1, 1))
    guards = [name for name, part in module.named_modules() if torch_private.is_export_guard(part)]
    assert guards == (["_guards_fn"] if hasattr(module, "_guards_fn") else [])
