"""Copies a batch's structure around new tensors, and leaves the original as it was.

No constructor is called where that can be helped, since it would not restore what else the
original carries.
"""

import collections
import contextlib
import copy
import dataclasses
import types
from collections.abc import Callable, Iterable, Mapping, MutableSequence
from typing import Any

import torch

_PLAIN = {int, float, bool, str, bytes, type(None)}
_DICTS = (dict, collections.UserDict)
_LISTS = (list, collections.deque, collections.UserList)


def _has_parts_in_attributes(data: Any) -> bool:
    # pin_memory() is PyTorch's mark of a custom batch. It would pin with PyTorch's own allocator.
    kind = type(data)
    return (
        dataclasses.is_dataclass(kind)
        or hasattr(kind, "pin_memory")
        or isinstance(data, Mapping | MutableSequence)
    )


def _attributes(data: Any) -> dict[str, Any]:
    found = dict(getattr(data, "__dict__", {}))
    for kind in type(data).__mro__:
        for name, slot in vars(kind).items() if hasattr(kind, "__slots__") else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # it is not set
                    found[name] = slot.__get__(data)
    return found


def _parts(data: Any) -> Iterable[Any]:
    if isinstance(data, (_DICTS, types.MappingProxyType)):
        return data.values()
    if isinstance(data, (_LISTS, tuple)):
        return data
    return _attributes(data).values() if _has_parts_in_attributes(data) else ()


def _holds_a_tensor(data: Any, seen: set[int]) -> bool:
    if isinstance(data, torch.Tensor):
        return True
    if type(data) in _PLAIN or id(data) in seen:
        return False
    seen.add(id(data))
    return any(_holds_a_tensor(part, seen) for part in _parts(data))


def _like_tuple(model: tuple[Any, ...], items: list[Any]) -> Any:
    try:
        record = tuple.__new__(type(model), items)
    except TypeError:  # a tuple that is written in C, such as the result of Tensor.max
        return type(model)(items)
    if hasattr(model, "__dict__"):
        vars(record).update(vars(model))
    return record


class _Walk:
    def __init__(self, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
        self._change = change
        # With each original, so that its id is not used again.
        self._done: dict[int, tuple[Any, Any]] = {}

    def _remember(self, original: Any, result: Any) -> Any:
        self._done[id(original)] = original, result
        self._done[id(result)] = result, result
        return result

    def visit(self, data: Any) -> Any:
        if id(data) in self._done:
            return self._done[id(data)][1]
        if isinstance(data, torch.Tensor):
            return self._remember(data, self._change(data))
        if not _holds_a_tensor(data, set()):
            return data
        if isinstance(data, tuple):
            return _like_tuple(data, [self.visit(item) for item in data])
        if isinstance(data, types.MappingProxyType):
            return types.MappingProxyType(self.visit(dict(data)))
        if isinstance(data, _DICTS):
            return self._with_new_items(data, data.items(), dict)
        if isinstance(data, _LISTS):
            return self._with_new_items(data, enumerate(data), list)
        clone = self._remember(data, copy.copy(data))
        # The clone's own, in which its class may have pointed back references at it.
        for name, value in _attributes(clone).items():
            if (new := self.visit(value)) is value:
                continue
            if name in getattr(clone, "__dict__", {}):
                vars(clone)[name] = new
            else:
                object.__setattr__(clone, name, new)
        return clone

    def _with_new_items(self, model: Any, items: Iterable[tuple[Any, Any]], plain: type) -> Any:
        clone = self._remember(model, copy.copy(model))
        for key, value in items:
            new = self.visit(value)
            try:
                clone[key] = new
            except TypeError:  # a frozen subclass
                clone = self._remember(model, plain(clone))
                clone[key] = new
        return clone


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], data: Any) -> Any:
    """`data` with each of its tensors changed, once. A part with no tensor in it is shared."""
    return _Walk(change).visit(data)
