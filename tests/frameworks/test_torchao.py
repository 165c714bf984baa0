"""pinmem.torch.pin keeps torchao's quantized weights quantized."""

import pytest
import torch
from support import Daemon, is_pinned
from torchao import quantization

import pinmem.torch

pytestmark = pytest.mark.filterwarnings("error::pinmem.UnpinnedWarning")


@pytest.fixture(scope="module")
def small_pool():
    with Daemon('[[pool]]\nsize = "16M"\nnodes = [0]\ncuda = "off"\n') as running:
        yield running


def inner(tensor):
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor]
    return [
        part for name in tensor.__tensor_flatten__()[0] for part in inner(getattr(tensor, name))
    ]


@pytest.mark.parametrize(
    "config",
    ["Int8WeightOnlyConfig", "Int8DynamicActivationInt8WeightConfig", "IntxWeightOnlyConfig"],
)
def test_a_quantized_model_and_its_state_are_pinned(config, small_pool):
    pinmem.configure(socket=small_pool.socket)
    model, inputs = torch.nn.Sequential(torch.nn.Linear(64, 32)), torch.randn(20, 64)
    quantization.quantize_(model, getattr(quantization, config)())
    weight, expected = model[0].weight, model(inputs)

    state = pinmem.torch.pin(model.state_dict())
    for copy in (state["0.weight"], pinmem.torch.pin(weight)):
        assert type(copy) is type(weight) and torch.int8 in {part.dtype for part in inner(copy)}
        assert all(is_pinned(part.data_ptr()) for part in inner(copy))
        assert all(map(torch.equal, inner(copy), inner(weight)))
    assert not any(is_pinned(part.data_ptr()) for part in inner(weight))

    assert pinmem.torch.pin(model)[0].weight is weight
    assert all(is_pinned(part.data_ptr()) for part in inner(weight))
    assert torch.equal(model(inputs), expected)
    model.load_state_dict(state, assign=True)
    assert torch.equal(model(inputs), expected)
    pinmem.configure()
