"""What the tests of load_safetensors share."""

import json

import pytest

torch = pytest.importorskip("torch", reason="torch is not installed")


def write_raw(path, header, data, start=None):
    """`start` is where the data begins, which the safetensors package would align."""
    text = json.dumps(header).encode()
    text = text.ljust(0 if start is None else start - 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def bits(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""


def assert_same(ours, theirs):
    assert type(ours) is dict and ours.keys() == theirs.keys()
    for name, tensor in ours.items():
        other = theirs[name]
        assert (tensor.dtype, tensor.shape) == (other.dtype, other.shape), name
        assert tensor.is_contiguous() and bits(tensor) == bits(other), name
