"""Data sets for the tests of pinmem.torch.DataLoader, where spawned workers can import them."""

import collections
import dataclasses
import os

import numpy as np
import torch
from support import is_pinned
from torch.utils.data import Dataset, IterableDataset, get_worker_info

Pair = collections.namedtuple("Pair", "left right")


class Filled(Dataset):
    """Sample i is `sizes[i]` bytes of the value i, and the label i."""

    def __init__(self, sizes, trouble=None):
        self.sizes, self.trouble = sizes, trouble or {}

    def __len__(self):
        return len(self.sizes)

    def __getitem__(self, index):
        self.trouble.get(index, int)()
        return torch.full((self.sizes[index],), index % 251, dtype=torch.uint8), index


def is_whole(batch):
    """Whether a batch of Filled's is pinned, and still has its own bytes."""
    data, labels = batch
    expected = (labels % 251).numpy().astype(np.uint8)
    rows = data.numpy()
    same = (rows.min(1) == expected).all() and (rows.max(1) == expected).all()
    return same and is_pinned(data.data_ptr()) and is_pinned(labels.data_ptr())


class Nested(Dataset):
    def __len__(self):
        return 11

    def __getitem__(self, index):
        return {
            "noise": torch.rand(3, 5).to(torch.bfloat16),
            "pair": Pair(np.full((2, 2), index, np.int16), [index / 2, index, np.float32(index)]),
            "name": f"sample {index}",
            "nothing": torch.empty(0, 4),
            "layout": torch.rand(4, 6, 3).permute(2, 0, 1),
            "mixed": torch.ones(2, dtype=torch.float32 if index % 2 else torch.float64),
        }


class Stream(IterableDataset):
    """Its workers end at different times."""

    def __iter__(self):
        info = get_worker_info()
        assert info is None or self in (info.dataset, getattr(info.dataset, "dataset", None))
        for index in range(3 + 6 * (info.id if info else 1)):
            yield torch.rand(4), index


class Tagged(torch.Tensor):
    pass


@dataclasses.dataclass
class Record:
    values: torch.Tensor


class Custom:
    """PyTorch's kind of custom batch, whose method alone knows what to pin."""

    def __init__(self, samples):
        self.kept, self.numbers = torch.ones(2), list(samples)

    def pin_memory(self):
        self.numbers, self.process = torch.tensor(self.numbers).pin_memory(), os.getpid()
        return self


class Opaque:
    def __init__(self, tensor):
        self.tensor = tensor


def assert_same(ours, theirs):
    """Equal in types, layouts and values, and pinned."""
    assert type(ours) is type(theirs)
    if isinstance(ours, torch.Tensor):
        assert (ours.dtype, ours.shape, vars(ours)) == (theirs.dtype, theirs.shape, vars(theirs))
        assert torch.equal(ours, theirs)
        if ours.numel():
            assert ours.stride() == theirs.stride() and is_pinned(ours.data_ptr())
    elif isinstance(ours, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, list | tuple):
        for mine, other in zip(ours, theirs, strict=True):
            assert_same(mine, other)
    elif isinstance(ours, Record | Opaque):
        assert_same(vars(ours), vars(theirs))
    else:
        assert ours == theirs
