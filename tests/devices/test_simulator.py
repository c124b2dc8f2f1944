"""The simulated device must refuse and count what a real one does, or the other tests are idle."""

import copy

import pytest
import torch
from devices.simulator import simulated
from torch import nn


def test_results_views_gradients_and_copies_stay_on_the_device(accelerator):
    net = nn.Linear(3, 2).to(accelerator.device)
    y = net(torch.rand(4, 3, device=accelerator.device))
    y.sum().backward()
    for tensor in (y, y[1:].T, net.weight.grad, copy.deepcopy(net).bias, y.new_tensor([1.0])):
        assert tensor.device == accelerator.device
    assert y.cpu().is_cpu
    assert y.device == accelerator.device


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: x.numpy(),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.ones(()).add_(x.sum()),
        lambda x: x.clamp(torch.zeros(()), torch.ones(())),
        lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
    ],
)
def test_mixing_devices_is_refused(cuda, mistake):
    with pytest.raises((RuntimeError, TypeError)):
        mistake(torch.zeros(3, device="cuda"))
    assert cuda.refusals.total() == 1


def test_only_mps_refuses_float64():
    with simulated("mps"), pytest.raises(TypeError, match="float64"):
        torch.zeros(3, device="mps").double()
    with simulated("cuda"):
        assert torch.zeros(3, device="cuda").double().is_cuda


def test_a_default_device_takes_new_tensors():
    with simulated(default=True):
        assert torch.arange(3).is_cuda
        assert torch.tensor([1.0]).is_cuda
        assert torch.arange(3, device="cpu").is_cpu


def test_waits_and_copies_are_counted(cuda):
    x = torch.rand(5).cuda()
    (x * 2).sum().item()
    x[x > 0.5]
    x[[0, 1]]
    assert (cuda.synchronisations.total(), cuda.copies.total()) == (2, 2)


def test_convolutions_are_rounded_until_tf32_is_turned_off(monkeypatch):
    net, x = nn.Conv1d(4, 4, 3), torch.rand(8, 4, 16)
    exact = net(x)
    with simulated():
        assert 1e-5 < (net.cuda()(x.cuda()).cpu() - exact).abs().max() < 1e-2
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
        assert torch.equal(net(x.cuda()).cpu(), exact)


def test_the_backward_pass_of_a_custom_function_is_checked(cuda):
    class Careless(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * torch.ones(3)

    with pytest.raises(RuntimeError, match="both"):
        Careless.apply(torch.ones(3, device="cuda", requires_grad=True)).sum().backward()
