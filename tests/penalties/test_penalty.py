import copy
import gc

import pytest
import torch
from awkward import Custom, mlp
from torch import nn
from torch.utils.checkpoint import checkpoint

from monoreg import (
    AdversarialSampler,
    BatchSampler,
    Constraints,
    Domain,
    GradientPenalty,
    InputError,
    MixupSampler,
    Regularized,
    violation_rates,
)

BOX = Domain([0] * 4, [1] * 4)
RULES = Constraints([0, 1], [2])


def on_batch(constraints=RULES, domain=BOX, **options):
    return GradientPenalty(constraints, BatchSampler(domain), **options)


def test_value_and_gradient_equal_the_closed_form_of_a_linear_model():
    model = nn.Linear(4, 1).double()
    model.weight.data = torch.tensor([[-2.0, 1.0, 3.0, -5.0]]).double()
    omega = on_batch(domain=Domain([0] * 4, [10, 1, 0.5, 1]))(model, torch.rand(7, 4))
    omega.backward()
    assert omega.item() == pytest.approx((2 * 10) ** 2 + (3 * 0.5) ** 2)
    assert model.weight.grad[0].tolist() == pytest.approx([-4 * 10**2, 0, 6 * 0.5**2, 0])


@pytest.mark.parametrize("lean", [-3.0, 0.0, 0.1, 0.25, 3.0])
def test_value_and_gradient_equal_the_textbook_at_any_share_of_violators(lean):
    ramp = torch.tensor([1.0, 1, -1, 0]).double()
    model = Custom(lambda m, x: m.net(4 * x - 2)[:, 0] + lean * x @ ramp, net=mlp(nn.Tanh()))
    model, x = model.double(), torch.rand(200, 4, dtype=torch.float64, requires_grad=True)
    (slopes,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    textbook, ours = (-slopes * ramp).relu().square().sum(1).mean(), on_batch()(model, x)
    torch.testing.assert_close(ours, textbook)
    for weight in list(model.parameters())[:3]:
        torch.testing.assert_close(
            *(torch.autograd.grad(each, weight, retain_graph=True) for each in (ours, textbook))
        )


def test_only_violators_are_differentiated_twice():
    sizes = []

    def forward(m, x):
        sizes.append(len(x))
        return m.gain * (x[:, 0] - 0.1).square()

    x = torch.linspace(0, 1, 100)[:, None].repeat(1, 4)
    on_batch(Constraints([0]))(Custom(forward, gain=nn.Parameter(torch.ones(()))), x)
    assert sizes == [100, 10]


def test_units_and_repeated_rows_do_not_matter():
    model, x, unit = mlp(nn.Tanh()).double(), torch.rand(32, 4).double(), torch.tensor(1e6)
    omega = on_batch()(model, x)
    scaled = Custom(lambda m, x: m.net(x / unit), net=model)
    assert omega > 0
    torch.testing.assert_close(on_batch(domain=Domain([0] * 4, [1e6] * 4))(scaled, x * unit), omega)
    torch.testing.assert_close(on_batch()(model, x.repeat(3, 1)), omega)


@pytest.mark.parametrize(
    "function", [lambda m, x: m.gain * x[:, 0].relu(), lambda m, x: m.gain.expand(len(x))]
)
def test_no_violation_gives_exactly_zero_and_finite_gradients(function):
    model = Custom(function, gain=nn.Parameter(torch.ones(())))
    omega = on_batch()(model, torch.rand(8, 4))
    omega.backward()
    assert omega == 0
    assert model.gain.grad is None or model.gain.grad == 0


def test_a_constant_column_and_one_row_just_work():
    domain = Domain([0, 1, 0, 0], [1, 1, 1, 1])
    omega = GradientPenalty(RULES, MixupSampler(domain))(mlp(nn.Tanh()), torch.ones(1, 4))
    assert omega.isfinite()


def test_penalty_steps_leave_no_tensor_behind():
    model, penalty, x = mlp(nn.Tanh()), GradientPenalty(RULES, MixupSampler(BOX)), torch.rand(8, 4)

    def alive_after(steps):
        for _ in range(steps):
            penalty(model, x).backward()
        return sum(type(each) is torch.Tensor for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        assert alive_after(5) == alive_after(50)
    finally:
        gc.enable()


def fit(model, scale=1.0, steps=500, lr=0.02):
    torch.manual_seed(1)
    x = torch.rand(256, 4)
    y = scale * (x[:, :1] + 2 * (x[:, 1:2] - 0.3).abs() - x[:, 2:3])
    optimizer = torch.optim.Adam(model.parameters(), lr)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (model(x) - y).square().mean()
        (loss + (model.regularization(x) if isinstance(model, Regularized) else 0)).backward()
        optimizer.step()
    return loss.item() / y.var().item()


def test_weight_zero_equals_no_penalty_bit_for_bit():
    plain = mlp(nn.Dropout(0.2), nn.Tanh())
    wrapped = Regularized(copy.deepcopy(plain), GradientPenalty(RULES, MixupSampler(BOX)), 0)
    assert fit(plain, steps=10) == fit(wrapped, steps=10)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e6])
def test_the_automatic_weight_works_in_any_unit(scale):
    def net():
        return Custom(lambda m, x: scale * m.net(6 * x - 3), net=mlp(nn.Tanh()))

    free, model = net(), Regularized(net(), GradientPenalty(RULES, MixupSampler(BOX, 256)), "auto")
    fit(free, scale)
    assert fit(model, scale) < 0.4
    assert violation_rates(free, RULES, BOX)["random"].value > 0.2
    assert violation_rates(model, RULES, BOX)["random"].value < 0.01


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: on_batch()(mlp(), torch.full((2, 4), torch.nan)), "NaN in the batch"),
        (lambda: on_batch()(mlp(), torch.rand(2, 3)), "4 features, but there are 3"),
        (lambda: on_batch()(mlp(outputs=2), torch.rand(2, 4)), "2 outputs. Say which"),
        (lambda: on_batch({2: RULES})(mlp(outputs=2), torch.rand(2, 4)), "no output 2"),
        (lambda: on_batch(step=0), "step is 0"),
        (lambda: GradientPenalty(RULES, BOX), "Expected a sampler"),
        (lambda: MixupSampler(BOX, n=0), "n is 0"),
        (lambda: Regularized(mlp(), on_batch(), -1), "weight is -1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("step", [None, 0.01])
@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("out of memory in backward"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory"),
        RuntimeError("the job reached its time limit"),
        TimeoutError(),
    ],
)
@pytest.mark.parametrize("outputs", [1, 2])
def test_errors_that_are_not_autograds_pass_through(error, step, outputs):
    def fails_once(m, x):
        if pending:
            raise pending.pop()
        return m.net(x)

    pending, constraints = [error], dict.fromkeys(range(outputs), RULES)
    with pytest.raises(type(error)):
        on_batch(constraints, step=step)(
            Custom(fails_once, net=mlp(outputs=outputs)), BOX.uniform(8)
        )


def test_a_model_that_autograd_cannot_follow_gets_differences():
    model = Custom(
        lambda m, x: -m.gain * torch.tensor(x.numpy()[:, 0]), gain=nn.Parameter(torch.ones(()))
    )
    with pytest.warns(UserWarning, match="autograd failed"):
        assert on_batch(Constraints([0]))(model, torch.rand(8, 4)).item() == pytest.approx(1, 1e-3)


WIDE = {
    "plain": lambda m, x: m.net(x),
    "with a skip": lambda m, x: m.net(x) - x[:, :1] * x[:, 5:6],
    "called twice": lambda m, x: m.net(x) * m.net(x.square()) + m.net(x),
    "input changed in place": lambda m, x: m.net(x.mul_(3)),
    "checkpointed": lambda m, x: checkpoint(m.net, x, use_reentrant=False),
}


@pytest.mark.parametrize("activation", [nn.Tanh(), nn.ReLU(inplace=True)])
@pytest.mark.parametrize("name", WIDE)
def test_a_wide_input_has_the_textbook_value_and_gradient(name, activation):
    """Most of its columns are free, so the penalty multiplies only part of the first layer."""
    model = Custom(WIDE[name], net=mlp(activation, inputs=50)).double()
    x = torch.rand(40, 50, dtype=torch.float64, requires_grad=True)
    (slopes,) = torch.autograd.grad(model(x.clone()).sum(), x, create_graph=True)
    textbook = (0.1 - slopes[:, :3] * torch.tensor([1, 1, -1])).relu().square().sum(1).mean()
    ours = on_batch(domain=Domain([0] * 50, [1] * 50), margin=0.1)(model, x)
    torch.testing.assert_close(ours, textbook)
    weights = list(model.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(each, weights, materialize_grads=True) for each in (ours, textbook))
    )


def test_bounds_and_anchors_equal_their_closed_forms():
    """Each violation v costs v * (v + s), with s the deviation of the outputs that were tried."""
    x = torch.rand(50, 4)
    below = (0.5 - x[:, 0]).relu()
    bounded = on_batch(Constraints(bounds=(0, None)))(lambda x: x[:, 0] - 0.5, x)
    torch.testing.assert_close(bounded, (below * (below + x[:, 0].std())).mean())
    anchored = on_batch(Constraints(anchors={0: (0.0, 1.0)}))
    assert anchored(lambda x: 3 + x[:, 0], x).item() == pytest.approx(2**2)
    assert anchored(lambda x: 1 + x[:, 0], x) == 0
    assert anchored(lambda x: 3 + x[:, 0], x[:1]).item() == pytest.approx(2**2)


@pytest.mark.parametrize("sampler", [MixupSampler, AdversarialSampler])
@pytest.mark.slow
def test_training_reaches_bounds_and_anchors(sampler):
    constraints = Constraints([0], bounds=(None, 1.0), anchors={0: (0.0, 0.0)})
    net, x = mlp(nn.Tanh()), torch.rand(64, 4)
    model = Regularized(net, GradientPenalty(constraints, sampler(BOX, 64)), weight=100)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 80)
    for _ in range(80):
        optimizer.zero_grad()
        ((model(x) - 0.5 - x[:, :1]).square().mean() + model.regularization(x)).backward()
        optimizer.step()
        schedule.step()
    assert net(x).max() < 1.05
    assert net(x * torch.tensor([0, 1, 1, 1])).abs().max() < 0.05
