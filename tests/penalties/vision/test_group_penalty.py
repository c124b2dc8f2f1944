import copy
import math
from collections import OrderedDict
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional as F

from monoreg import GroupPenalty
from monoreg.errors import InputError


def tiny():
    """Five channels of two positions, summed over positions and mixed into two logits."""
    head = nn.Linear(5, 2, bias=False)
    head.weight.data = torch.tensor([[1.0, 2.0, 0.0, -1.0, 9.0], [0.5, 0.0, 1.0, 1.0, -9.0]])
    pool = nn.AvgPool2d((1, 2), divisor_override=1)
    return nn.Sequential(OrderedDict(a=nn.Identity(), pool=pool, flat=nn.Flatten(), head=head))


def awkward(classes=3, width=7):
    """Batch norm, dropout and an in-place step, all after the layer "0"."""
    return nn.Sequential(
        nn.Conv2d(2, width, 3),
        nn.SiLU(inplace=True),
        nn.BatchNorm2d(width),
        nn.Dropout(),
        nn.Conv2d(width, 4, 2),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(16, classes),
    ).double()


@pytest.fixture
def batch():
    return torch.randn(6, 2, 5, 5, dtype=torch.float64), torch.arange(6) % 3


def test_equals_a_hand_computed_value_and_leaves_the_fifth_channel_out():
    # O is (6, -2) for class 0 and (1, 4) for class 1.
    expected = (math.log(1 + math.exp(-8 / 2)) + math.log(1 + math.exp(-3 / 2))) / 2
    x, y = torch.zeros(2, 5, 1, 2), torch.tensor([0, 1])
    x[:, 0] = 1  # T is (2, 0).
    paper = GroupPenalty("a", 2, 2.0, totals_weight=0)(tiny(), x, y)
    assert paper.item() == pytest.approx(expected)
    on_totals = (math.log(1 + math.exp(-1)) + math.log(1 + math.exp(1))) / 2
    assert GroupPenalty("a", 2, 2.0)(tiny(), x, y).item() == pytest.approx(expected + on_totals)


def test_value_and_gradient_equal_an_image_by_image_reference(batch):
    model = awkward()
    reference = copy.deepcopy(model).eval()
    expected = 0
    for image, label in zip(*batch, strict=True):
        a = reference[0](image[None])
        (slopes,) = torch.autograd.grad(reference[1:](a + 0)[0, label], a, create_graph=True)
        totals = torch.stack([slopes[0, 2 * k : 2 * k + 2].sum() for k in range(3)])
        expected = expected + F.cross_entropy(totals / 0.5, label) / 6
    omega = GroupPenalty("0", 3, temperature=0.5, totals_weight=0)(model, *batch)
    assert all(weight.grad is None for weight in model.parameters())
    model(batch[0])  # moves the running statistics before the backward pass
    omega.backward()
    expected.backward()
    torch.testing.assert_close(omega, expected)
    for ours, theirs in zip(model[:-1].parameters(), reference[:-1].parameters(), strict=True):
        assert ours.grad.abs().max() > 0
        torch.testing.assert_close(ours.grad, theirs.grad)


def test_leaves_the_model_as_it_was_even_after_an_error(batch):
    model = awkward()
    model[3].eval()
    before = copy.deepcopy(model.state_dict())
    GroupPenalty("0", 3)(model, *batch)
    GroupPenalty("0", 3).heat_maps(model, batch[0])
    with pytest.raises(InputError):
        GroupPenalty("0", 4)(model, *batch)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [layer.training for layer in model] == [index != 3 for index in range(8)]
    assert not model[0]._forward_hooks


@pytest.mark.parametrize("classes", [3, 40])
def test_takes_one_backward_pass_for_any_number_of_classes(batch, classes):
    model, passes = awkward(classes, width=40), mock.Mock(return_value=None)
    model[-1].register_full_backward_hook(passes)
    GroupPenalty("0", classes)(model, *batch)
    assert passes.call_count == 1


def test_is_a_mean_over_the_batch(batch):
    model, penalty, (x, y) = awkward(), GroupPenalty("0", 3), batch
    singles = [penalty(model, x[[i]], y[[i]]) for i in range(6)]
    torch.testing.assert_close(penalty(model, x, y[:, None]), torch.stack(singles).mean())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_can_be_measured_with_gradients_off(batch, mode):
    model, penalty = awkward(), GroupPenalty("0", 3)
    with mode():
        omega = penalty(model, batch[0] + 0, batch[1] + 0)
    assert not omega.requires_grad
    assert omega.item() == pytest.approx(penalty(model, *batch).item())


def test_trains_the_head_of_a_frozen_or_compiled_model(batch):
    model, penalty = awkward(), GroupPenalty("0", 3)
    model[0].requires_grad_(False)
    omega = penalty(torch.compile(model, backend="eager"), *batch)
    omega.backward()
    torch.testing.assert_close(omega, penalty(model, *batch))
    assert model[-1].weight.grad.abs().max() > 0


def test_takes_a_transformer_with_channels_last_and_an_output_object():
    class Tokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.out = nn.Embedding(9, 8), nn.Linear(8, 2)
            self.block = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)

        def forward(self, x):
            return SimpleNamespace(logits=self.out(self.block(self.embed(x)).mean(1)))

    model, penalty, x = Tokens(), GroupPenalty("embed", 2, channel_dim=-1), torch.randint(9, (4, 3))
    penalty(model, x, torch.tensor([0, 1, 1, 0])).backward()
    assert model.block.linear1.weight.grad.abs().max() > 0
    torch.testing.assert_close(penalty.totals(model, x)[:, 1], model.embed(x)[..., 4:].sum((1, 2)))


def test_readings_equal_hand_computed_values():
    model, penalty = tiny(), GroupPenalty("a", 2)
    x = torch.zeros(2, 5, 1, 2)
    x[0, :, 0] = torch.tensor([[1.0, 0], [0, 0], [2, 0], [0, 1], [50, 50]])
    assert penalty.totals(model, x).tolist() == [[1, 3], [0, 0]]
    assert penalty.predict(model, x)[0] == 1
    p = 1 / (1 + math.exp(2))
    entropy = -(p * math.log2(p) + (1 - p) * math.log2(1 - p))
    assert penalty.anomaly_score(model, x).tolist() == pytest.approx([entropy, 1])
    assert penalty.heat_maps(model, x, torch.tensor([1, 1]))[0].tolist() == [[2, 1]]
    assert penalty.heat_maps(model, x)[0].tolist() == [[1, 0]]  # the output says class 0


def test_anomaly_scores_keep_their_order_when_totals_lie_far_apart():
    x = torch.zeros(3, 5, 1, 2)
    x[:, 0, 0, 0] = torch.tensor([150.0, 300.0, 5000.0])
    first, second, third = GroupPenalty("a", 2).anomaly_score(tiny(), x)
    assert first > second > third == 0


@pytest.mark.parametrize(
    ("arguments", "labels", "message"),
    [
        (("haed", 2), [0, 1], "no layer 'haed'. Did you mean 'head'"),
        (("a", 6), [0, 1], "5 channels, too few to give each of 6 classes"),
        (("a", 3), [0, 1], r"logits of shape \(2, 3\)"),
        (("a", 1), [0, 0], "classes is 1"),
        (("a", 2, 0), [0, 1], "temperature is 0"),
        (("a", 2, 1.0, 0), [0, 1], "channel_dim=0"),
        (("a", 2), [0, 2], "y holds 2"),
        (("a", 2), [0, 0.5], "y holds 0.5"),
        (("a", 2), [0, 1, 1], "each of 2 rows"),
    ],
)
def test_bad_input_is_named(arguments, labels, message):
    with pytest.raises(InputError, match=message):
        GroupPenalty(*arguments)(tiny(), torch.zeros(2, 5, 1, 2), torch.tensor(labels))


def test_refuses_a_layer_that_runs_twice_or_feeds_nothing():
    shared, x, y = nn.Linear(2, 2), torch.zeros(1, 2), torch.tensor([0])
    with pytest.raises(InputError, match="ran 2 times"):
        GroupPenalty("0", 2)(nn.Sequential(shared, shared), x, y)
    model = nn.Sequential(shared, nn.Linear(2, 2))
    model[1].register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
    with pytest.raises(InputError, match="do not depend on the layer '0'"):
        GroupPenalty("0", 2)(model, x, y)
    with pytest.raises(InputError, match="Heat maps need images"):
        GroupPenalty("0", 2).heat_maps(model, x)


@pytest.mark.slow
def test_slices_classify_under_a_flatten_and_one_linear_layer():
    digits = load_digits()
    x, y = torch.tensor(digits.images).float()[:, None] / 16, torch.tensor(digits.target)
    net = nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU()),
        *(nn.Conv2d(32, 40, 3), nn.ReLU(), nn.Flatten(), nn.Linear(160, 10)),
    )
    penalty, optimizer = GroupPenalty("5", 10), torch.optim.Adam(net.parameters(), 5e-3)
    known, held_out = torch.randperm(len(x)).split(1400)
    for rows in known[torch.randint(1400, (300, 32))]:
        optimizer.zero_grad()
        (F.cross_entropy(net(x[rows]), y[rows]) + penalty(net, x[rows], y[rows])).backward()
        optimizer.step()
    detector, x, y = penalty.fit_detector(net, x[known]), x[held_out], y[held_out]
    output = (net(x).argmax(1) == y).float().mean()
    assert (penalty.predict(net, x) == y).float().mean() > max(output - 0.02, 0.9)
    distances = detector(net, torch.cat([x, torch.rand_like(x)]))
    assert roc_auc_score([0] * len(x) + [1] * len(x), distances) > 0.9


def test_predict_warns_when_the_slices_do_not_classify():
    x = torch.rand(100, 5, 1, 2)
    x[:, 2:4] += 5  # The slices say class 1, and the fifth channel makes the output say 0.
    x[:, 4] += 5
    with pytest.warns(UserWarning, match="agree with the model's output on only 0%"):
        GroupPenalty("a", 2).predict(tiny(), x)


def test_the_detector_measures_in_each_classs_own_standard_deviations():
    model, penalty = nn.Sequential(nn.Identity()), GroupPenalty("0", 3)
    centres, spreads = 100 * torch.eye(3)[:2], torch.tensor([[1.0, 2, 3], [4, 1, 1]])
    clean = (centres + spreads * torch.randn(5000, 2, 3)).flatten(0, 1)
    detector = penalty.fit_detector(model, clean, batch_size=3000)
    x = centres + spreads * torch.tensor([[0.0, 3, 4], [2, 0, 0]])
    assert detector(model, x).tolist() == pytest.approx([5, 2], rel=0.05)
    assert 10 < detector(model, torch.tensor([[0.0, 0, 100]])) < math.inf  # a class never seen
    assert detector(model, x.requires_grad_()).requires_grad
    with pytest.warns(UserWarning, match="has 1 images"):
        assert penalty.fit_detector(model, clean[:1])(model, x).isfinite().all()
    with pytest.raises(InputError, match="has 0 images"):
        penalty.fit_detector(model, clean[:0])


@pytest.mark.parametrize("inplace", [False, True])
def test_a_slice_of_dead_relus_still_gets_a_gradient(inplace):
    body = nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace))
    model, x, y = nn.Sequential(body, nn.Linear(4, 2)), torch.rand(6, 3), torch.arange(6) % 2
    body[0].bias.data[:2] = -50
    GroupPenalty("0", 2)(model, x, y).backward()
    assert body[0].bias.grad[:2].sum() < 0


def test_the_totals_are_those_of_training_where_batch_norm_comes_first():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2), nn.BatchNorm1d(2))
    x, y = 5 + torch.rand(8, 3), torch.arange(8) % 2
    both, paper = (GroupPenalty("1", 2, totals_weight=each)(model, x, y) for each in (1, 0))
    assert not model[1].running_mean.any()
    totals = model[:2](x).view(8, 2, 2).sum(2)
    torch.testing.assert_close(both - paper, F.cross_entropy(totals, y))
