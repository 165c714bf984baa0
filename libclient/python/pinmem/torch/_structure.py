"""Copies a batch's structure around new tensors, and leaves the original as it was.

A constructor is the last resort, since it would not restore what else the original carries.
"""

import collections
import contextlib
import copy
import dataclasses
import enum
import itertools
import operator
import types
from collections.abc import Callable, Iterable, Mapping, MutableSequence
from typing import Any

import torch

_PLAIN = {int, float, bool, str, bytes, bytearray, type(None)}
# Each before its own base.
_BUILT_IN = (collections.OrderedDict, collections.defaultdict, dict, collections.deque, list)
_CONTAINERS = (Mapping, MutableSequence, tuple)


def _attributes(data: Any) -> dict[str, Any]:
    found = dict(vars(data)) if type(data).__dictoffset__ else {}
    for kind in type(data).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):  # it is not set
                    found[name] = slot.__get__(data)
    return found


def _set_attribute(data: Any, name: str, value: Any) -> None:
    """Past the class's own __setattr__ and properties."""
    if isinstance(slot := getattr(type(data), name, None), types.MemberDescriptorType):
        slot.__set__(data, value)
    else:
        vars(data)[name] = value


def _copy_attributes(original: Any, clone: Any) -> None:
    for name, value in _attributes(original).items():
        _set_attribute(clone, name, value)


def _items(data: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(data, Mapping):
        return data.items()
    return enumerate(data) if isinstance(data, _CONTAINERS) else ()


def _has_parts(data: Any) -> bool:
    # pin_memory() is PyTorch's mark of a custom batch. It would pin with PyTorch's own allocator.
    kind = type(data)
    return kind not in _PLAIN and (
        isinstance(data, _CONTAINERS)
        or dataclasses.is_dataclass(kind)
        or hasattr(kind, "pin_memory")
    )


def _lead_to_a_tensor(parts: Iterable[tuple[Any, Any]], seen: dict[int, Any]) -> bool:
    for _, part in parts:
        if isinstance(part, torch.Tensor):
            return True
        if _has_parts(part) and id(part) not in seen:
            seen[id(part)] = part
            if _lead_to_a_tensor(itertools.chain(_attributes(part).items(), _items(part)), seen):
                return True
    return False


def _has_a_tensor_attribute(data: Any) -> bool:
    return _lead_to_a_tensor(_attributes(data).items(), {id(data): data})


def _is_a_value(data: Any) -> bool:
    """Whether it is copied even without a tensor, as a loader may change it for its next batch."""
    kind: Any = type(data)
    by_identity = kind.__eq__ is object.__eq__
    return isinstance(data, collections.UserDict | collections.UserList) or (
        dataclasses.is_dataclass(kind) and not by_identity
    )


def _copy_object(data: Any, base: Any = object) -> Any:
    """A shallow copy, by its own __copy__ or else past all of its class's methods."""
    own = getattr(type(data), "__copy__", None) not in (None, getattr(base, "__copy__", None))
    if own and (clone := copy.copy(data)) is not data:
        return clone
    # copy.copy calls constructors, and asks the empty clone for attributes that it may not have.
    try:
        clone = base.__new__(type(data))
    except TypeError:  # another of its bases is written in C
        return copy.copy(data)
    if base is collections.defaultdict:
        base.__init__(clone, data.default_factory)
    if base is collections.deque:
        base.__init__(clone, base.__iter__(data), data.maxlen)
    elif base is list:
        base.extend(clone, base.__iter__(data))
    elif base is not object:
        for key, value in base.items(data):
            base.__setitem__(clone, key, value)
    if type(data).__dictoffset__ and vars(data) is data:
        object.__setattr__(clone, "__dict__", clone)
    _copy_attributes(data, clone)
    return clone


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
        if type(data) in _PLAIN or isinstance(data, enum.Enum):
            return data
        if id(data) in self._done:
            return self._done[id(data)][1]
        if isinstance(data, torch.Tensor):
            return self._remember(data, self._change(data))
        if isinstance(data, tuple):
            return self._visit_tuple(data)
        if isinstance(data, _BUILT_IN):
            return self._visit_built_in(data)
        if not _has_parts(data):
            return data
        if _is_a_value(data) or _has_a_tensor_attribute(data):
            return self._visit_attributes(self._remember(data, _copy_object(data)))
        return self._construct(data) if _lead_to_a_tensor(_items(data), {}) else data

    def _visit_tuple(self, data: tuple[Any, ...]) -> Any:
        items = [self.visit(item) for item in data]
        if all(map(operator.is_, items, data)) and not _has_a_tensor_attribute(data):
            return data
        try:
            record = tuple.__new__(type(data), items)
        except TypeError:  # a tuple that is written in C, such as the result of Tensor.max
            return type(data)(items)
        _copy_attributes(data, record)
        return self._visit_attributes(self._remember(data, record))

    def _visit_built_in(self, data: Any) -> Any:
        base: Any = next(kind for kind in _BUILT_IN if isinstance(data, kind))
        clone = self._remember(data, _copy_object(data, base))
        items = base.items(data) if isinstance(data, dict) else enumerate(base.__iter__(data))
        for key, value in items:
            if type(value) not in _PLAIN:
                base.__setitem__(clone, key, self.visit(value))
        return self._visit_attributes(clone)

    def _visit_attributes(self, clone: Any) -> Any:
        # The clone's own, in which its class may have pointed back references at it.
        for name, value in _attributes(clone).items():
            _set_attribute(clone, name, self.visit(value))
        return clone

    def _construct(self, data: Any) -> Any:
        plain = self._remember(data, dict(data) if isinstance(data, Mapping) else list(data))
        for key, value in list(_items(plain)):
            plain[key] = self.visit(value)
        with contextlib.suppress(TypeError):
            # Its constructor may take something other than the items.
            if len(made := type(data)(plain)) == len(plain):
                return self._remember(data, made)
        return plain


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], data: Any) -> Any:
    """`data` with each of its tensors changed, once."""
    return _Walk(change).visit(data)
