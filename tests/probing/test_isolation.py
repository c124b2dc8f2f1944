import copy
import threading
from functools import partial

import pytest
import torch
from awkward import batch_norm
from torch import nn

from monoreg import BatchSampler, Constraints, Domain, GradientPenalty, InputError, violation_rates
from monoreg.probing.isolation import probing

BOX, RULES = Domain([0] * 4, [1] * 4), Constraints([0, 1], [2, 3])


@pytest.mark.parametrize(
    "wrap",
    [lambda net: lambda z: net(z), lambda net: net.forward, partial, lambda net: net.__call__],
)
def test_a_module_behind_a_function_is_probed_as_it_would_be_alone(wrap):
    net, x = batch_norm(), torch.rand(16, 4)
    state, penalty = copy.deepcopy(net.state_dict()), GradientPenalty(RULES, BatchSampler(BOX))
    omega = penalty(wrap(net), x)
    violation_rates(lambda z: wrap(net)(torch.tensor(z).float()), RULES, BOX, n=8)
    torch.testing.assert_close(net.state_dict(), state, rtol=0, atol=0)
    assert all(module.training for module in net.modules())
    assert omega == penalty(net, x) > 0


def test_a_functional_call_keeps_both_sets_of_buffers():
    net, other, x = batch_norm(), batch_norm(), torch.rand(16, 4)
    states = [copy.deepcopy(each.state_dict()) for each in (net, other)]
    penalty, given = GradientPenalty(RULES, BatchSampler(BOX)), other.state_dict()
    omega = penalty(lambda z: torch.func.functional_call(net, given, z), x)
    torch.testing.assert_close([net.state_dict(), given], states, rtol=0, atol=0)
    assert omega == penalty(other, x)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="torch has removed TorchScript")
def test_a_modules_own_way_of_changing_mode_is_used():
    class Switch(nn.Identity):
        def train(self, mode=True):
            self.noisy = mode
            return super().train(mode)

    net, scripted = nn.Sequential(Switch()).train(), torch.jit.script(nn.Dropout(1.0))
    with probing(net, "cpu"), probing(scripted, "cpu"):
        assert not net[0].noisy and scripted(torch.ones(1)) == 1
    assert net[0].noisy and scripted(torch.ones(1)) == 0


def test_lazy_layers_are_named():
    with pytest.raises(InputError, match="lazy layers"):
        violation_rates(nn.LazyLinear(1), RULES, BOX)


@pytest.mark.slow
def test_an_exported_program_is_probed_in_the_mode_that_it_has():
    net, x = batch_norm().eval(), torch.rand(16, 4)
    exported = torch.export.export(net, (x,), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    penalty = GradientPenalty(RULES, BatchSampler(BOX))
    torch.testing.assert_close(penalty(exported.module(), x), penalty(net, x))


def test_modules_of_other_threads_are_left_alone():
    other, modes = nn.Dropout(), []
    other.register_forward_hook(lambda module, *_: modes.append(module.training))
    with probing(lambda x: x, "cpu"):
        thread = threading.Thread(target=other, args=(torch.ones(1),))
        thread.start()
        thread.join()
    assert modes == [True]


def test_cudnn_is_switched_off_for_a_recurrent_net_whatever_its_precision(request):
    cudnn = torch.backends.cudnn
    if hasattr(cudnn, "conv"):
        request.addfinalizer(partial(setattr, cudnn.conv, "fp32_precision", "tf32"))
        cudnn.conv.fp32_precision = "ieee"
    with probing(nn.GRU(1, 1), "cuda"):
        assert not cudnn.enabled
    assert cudnn.enabled
