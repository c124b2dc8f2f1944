import pytest
from devices.simulator import simulated

SETUPS = {
    "cuda": {"kind": "cuda"},
    "cuda_as_default": {"kind": "cuda", "default": True},
    "mps": {"kind": "mps"},
}


@pytest.fixture(params=SETUPS)
def accelerator(request):
    """Each simulated device in turn. The test must use it."""
    with simulated(**SETUPS[request.param]) as accelerator:
        yield accelerator
    assert accelerator.operations


@pytest.fixture
def cuda():
    with simulated("cuda") as accelerator:
        yield accelerator
