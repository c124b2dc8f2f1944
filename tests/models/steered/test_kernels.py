import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from monoreg import Constraints, Domain
from monoreg.layers import plain_torch
from monoreg.models import SteeredEnsemble
from monoreg.models.steered import fused
from monoreg.models.steered.features import layout_for
from monoreg.models.steered.muon import Muon
from monoreg.models.steered.scales import Scales


def rows(*shape):
    x = torch.rand(*shape, 5)
    x[..., 3] = (x[..., 3] * 8).floor()  # The last of these codes is an unseen level's.
    x[..., 4] = x[..., 4].round()
    return x


def networks(constraints, **sizes):
    sample = rows(300)
    constrained = set(constraints.increasing) | set(constraints.convex) | set(constraints.concave)
    layout = layout_for(sample, 300, constrained, level_counts={} if 3 in constrained else {3: 7})
    box = Domain([0] * 5, [1, 1, 1, 7, 1])
    made = SteeredEnsemble(constraints, box, data=sample, layout=layout, **sizes).networks
    scales = Scales(made.features, sample, 3.0)
    for weight in (*made.parameters(), *scales.parameters()):
        weight.data.normal_(0, 0.3)
    return made, scales


@pytest.mark.parametrize("shape", [(1,), (64,), (150,), (3, 70)])
@pytest.mark.parametrize(
    ("constraints", "sizes"),
    [
        (Constraints([0]), {"width": 48, "head": 24}),
        (Constraints([0], convex=[1], concave=[2]), {"width": 7, "head": 10, "outputs": 3}),
        (Constraints(), {"width": 70, "head": 2}),
        (Constraints([0, 1, 2, 3, 4]), {"width": 1, "head": 40, "outputs": 2}),
    ],
)
def test_the_kernels_give_the_outputs_and_gradients_of_plain_torch(constraints, sizes, shape):
    torch.manual_seed(0)
    made, scales = networks(constraints, members=3, **sizes)
    x, mask = rows(*shape), 2 * torch.rand(3, made.width, shape[-1]).round()
    direction = torch.randn(3, made.head.outputs, shape[-1])

    def outputs_and_gradients():
        outputs = fused.MemberOutputs(made)(x, scales(), mask)
        weights = [*made.parameters(), *scales.parameters()]
        return outputs, *torch.autograd.grad(outputs, weights, direction)

    assert fused.serves(x)
    found = outputs_and_gradients()
    with plain_torch():
        expected = outputs_and_gradients()
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("count", [0, 5, 2500])
def test_all_rows_are_scored_as_the_model_scores_them(count):
    made, _ = networks(Constraints([0]), members=2, outputs=2)
    x = rows(count)
    expected = made(made.features(x.T)).mT
    torch.testing.assert_close(
        fused.MemberOutputs(made).of_all_rows(x), expected, rtol=0, atol=1e-4
    )


def test_a_weight_that_is_nan_shows_in_the_outputs():
    made, _ = networks(Constraints([0]), members=2)
    made.first.weight.data[1, 0, 0] = torch.nan
    outputs = fused.MemberOutputs(made).of_all_rows(rows(3))
    assert outputs.isnan().all(1)[:, 0].tolist() == [False, True]


@pytest.mark.parametrize("shape", [(48, 48), (48, 301), (73, 48), (1, 5), (20, 1)])
@pytest.mark.parametrize("orthogonal", [True, False])
def test_muon_takes_the_same_steps_with_and_without_its_kernels(shape, orthogonal):
    torch.manual_seed(0)
    start, gradients = torch.randn(3, *shape), torch.randn(4, 3, *shape)
    gradients[:, 1] = 0
    gradients[:, 2] = gradients[:, 2, :, :1] * gradients[:, 2, :1]  # of rank 1

    def trained():
        weight = torch.nn.Parameter(start.clone())
        optimizer = Muon([{"params": [weight], "orthogonal": orthogonal}], lr=0.1, weight_decay=0.2)
        for weight.grad in gradients:
            optimizer.step()
        return weight

    found = trained()
    with plain_torch():
        torch.testing.assert_close(found, trained(), rtol=0, atol=1e-4)


PRODUCTS = """
import numba, numpy as np
from monoreg.models.steered.kernels.products import add_product

@numba.njit
def call(out, a, b):
    add_product(out, a, b)

random = np.random.default_rng(0)
for rows, inner, columns in np.ndindex(14, 3, 7):
    shapes = (rows + 2, 16 * columns + 16), (5 * inner, rows), (5 * inner, 16 * columns)
    out, a, b = (random.integers(-9, 9, shape).astype("f4") for shape in shapes)
    expected = out.copy()
    expected[1:-1, 16:] += a.T @ b
    call(out[1:-1, 16:], a.T, b)
    assert (out == expected).all()
"""


@pytest.mark.slow
@pytest.mark.parametrize("cpu", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["this", "generic"])
def test_products_are_exact_and_stay_in_bounds_on_any_processor(cpu):
    subprocess.run([sys.executable, "-c", PRODUCTS], env=os.environ | cpu, check=True)


FIT_AFTER_THE_MAIN_THREAD = """
import threading, numpy as np, torch
from monoreg.models import MonotoneRegressor

def fit():
    x = np.random.default_rng(0).random((2000, 3))
    model = MonotoneRegressor().set_params(trainer__max_steps=40, trainer__batch_size=2000)
    return model.fit(x, x[:, 0]).score(x, x[:, 0])

def later():
    threading.main_thread().join()
    print(fit())

torch.set_num_threads(2)
fit()
threading.Thread(target=later).start()
"""


@pytest.mark.slow
@pytest.mark.parametrize("setting", [{}, {"NUMBA_DISABLE_JIT": "1"}], ids=["compiled", "disabled"])
def test_a_fit_may_outlive_the_main_thread_and_do_without_the_compiler(setting):
    command = [sys.executable, "-c", FIT_AFTER_THE_MAIN_THREAD]
    assert float(subprocess.check_output(command, env=os.environ | setting)) > 0.8


def test_the_number_of_threads_does_not_change_a_step():
    made, scales = networks(Constraints([0]), members=5)
    x, before, gradients = rows(8000), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            loss = fused.MemberOutputs(made)(x, scales()).square().sum()
            gradients.append(torch.autograd.grad(loss, made.first.weight)[0])
    finally:
        torch.set_num_threads(before)
    np.testing.assert_array_equal(*gradients)
