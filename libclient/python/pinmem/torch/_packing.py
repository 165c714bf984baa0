"""Puts a batch's storages into memory of the caller's, and describes the rest in a small pickle.

The pickle goes from a worker to its own main process, as PyTorch's would. It finds tensors wherever
they are, and subclasses, wrappers and sparse tensors come back as PyTorch rebuilds them.
"""

import ctypes
import io
import pickle
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ._blocks import Block
from ._memory import storage_on, tensor_on
from ._relocation import Allocate, relocate
from ._stacking import is_ordinary

# Smaller NumPy arrays are quicker in the pickle.
_LEAST_ARRAY_BYTES = 64 << 10


class Description(NamedTuple):
    """A batch without its storages, to which it refers by index."""

    pickled: bytes
    arrays: list[int]  # the storages that hold NumPy arrays
    needs_walk: bool  # whether relocate() has anything left to pin or to report


def _same(value: Any) -> Any:
    return value


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    """Writable, contiguous and in native byte order, as PyTorch's pickle protocol 4 gives it."""
    dtype = array.dtype.newbyteorder("=") if array.dtype.byteorder in "<>" else array.dtype
    if array.flags.writeable and array.flags.forc and dtype == array.dtype:
        return array
    return array.astype(dtype, order="A")


def _storage(index: int) -> torch.UntypedStorage:
    """Stands in the pickle for the look-up that _Unpacker puts in its place."""
    raise NotImplementedError


class Packer:
    """Packs one batch. It leaves where they are the storages that its new_storage() has made."""

    def __init__(self, allocate: Callable[[int], Block]) -> None:
        self._allocate = allocate
        # By address, and only while the storage lives: a collate_fn may make many that it drops.
        self._made: dict[int, Block] = {}
        self._blocks: list[Block] = []
        self._in_place: dict[int, int] = {}  # the address of each made one, by its index there
        self._arrays: list[int] = []
        self._needs_walk = False

    def new_storage(self, size: int) -> torch.UntypedStorage:
        block = self._allocate(size)
        view = block.data.data
        storage = storage_on(view, 0, size)
        self._made[address := storage.data_ptr()] = block
        weakref.finalize(view, self._made.pop, address).atexit = False
        return storage

    def pack(self, make_batch: Callable[[], Any]) -> tuple[Description, list[Block]]:
        """It takes a function so that nothing here refers to the batch afterwards."""
        description = Description(self._pickle(make_batch()), self._arrays, self._needs_walk)
        for index, address in self._in_place.items():
            if address in self._made:  # the collate_fn has kept it, and may write to it again
                self._blocks[index] = self._copy(address, self._blocks[index].data.size)
        return description, self._blocks

    def _pickle(self, batch: Any) -> bytes:
        file = io.BytesIO()
        pickler = ForkingPickler(file, 5, True, self._take_buffer)
        pickler.reducer_override = self._reduce  # type: ignore[method-assign]
        pickler.dump(batch)
        return file.getvalue()

    def _copy(self, address: int, size: int) -> Block:
        block = self._allocate(size)
        ctypes.memmove(block.data.ctypes.data, address, size)
        return block

    def _reduce(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if not is_ordinary(value):
                self._needs_walk = True
            elif not self._travels_with_storage(value):
                with torch.no_grad():
                    compact = relocate(value, self.new_storage, is_batch=True)
                return _same, (compact.requires_grad_(value.requires_grad),)
            elif type(value) is torch.Tensor and not value.requires_grad:  # quicker than PyTorch's
                layout = (tuple(value.shape), value.stride(), value.storage_offset())
                return tensor_on, (value.untyped_storage(), value.dtype, *layout)
        elif type(value) is torch.UntypedStorage:
            if value.device.type == "cpu":
                return self._reduce_storage(value)
        elif type(value) is np.ndarray and (plain := _plain(value)) is not value:
            return _same, (plain,)
        elif not isinstance(value, torch.TypedStorage):
            self._needs_walk |= isinstance(value, np.ndarray) or hasattr(type(value), "pin_memory")
        return NotImplemented

    def _travels_with_storage(self, tensor: torch.Tensor) -> bool:
        """Not a few rows of a whole data set, nor what PyTorch's pickle would give back wrong."""
        if tensor.is_conj() or tensor.is_neg():
            return False
        storage = tensor.untyped_storage()
        size = tensor.numel() * tensor.element_size()
        return 2 * size >= storage.nbytes() or storage.data_ptr() in self._made

    def _reduce_storage(self, storage: torch.UntypedStorage) -> Any:
        if (size := storage.nbytes()) == 0:
            return storage_on, (None, 0, 0)
        if (address := storage.data_ptr()) in self._made:
            self._in_place[len(self._blocks)] = address
            self._blocks.append(self._made[address])
        else:
            self._blocks.append(self._copy(address, size))
        return _storage, (len(self._blocks) - 1,)

    def _take_buffer(self, buffer: pickle.PickleBuffer) -> bool:
        """Returns whether it stays in the pickle."""
        if (source := buffer.raw()).nbytes < _LEAST_ARRAY_BYTES:
            return True
        self._arrays.append(len(self._blocks))
        self._blocks.append(block := self._allocate(source.nbytes))
        block.data.data[:] = source
        return False


class _Unpacker(pickle.Unpickler):
    storages: list[torch.UntypedStorage]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, "_storage"):
            return self.storages.__getitem__
        return super().find_class(module, name)


def unpack(description: Description, buffers: Sequence[Any], allocate: Allocate) -> Any:
    """The batch, on `buffers`, which hold the bytes of its storages.

    A custom batch's pin_memory() runs here, as in PyTorch. What that adds goes to `allocate`.
    """
    arrays = [buffers[index] for index in description.arrays]
    unpacker = _Unpacker(io.BytesIO(description.pickled), buffers=arrays)
    unpacker.storages = [storage_on(buffer, 0, len(buffer)) for buffer in buffers]
    batch = unpacker.load()
    if description.needs_walk:
        return relocate(batch, allocate, is_batch=True, in_place=unpacker.storages)
    return batch
