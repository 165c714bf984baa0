"""Copies a batch's structure around new tensors, and leaves the original as it was.

A constructor is the last resort, since it would not restore what else the original carries.
"""

import array
import collections
import contextlib
import copy
import dataclasses
import enum
import itertools
import math
import operator
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import torch

from .._errors import Error

_PLAIN = {int, float, bool, str, bytes, bytearray, type(None)}
# Each before its own base.
_BUILT_IN = (collections.OrderedDict, collections.defaultdict, dict, collections.deque, list)
_FLAT_SEQUENCES = (str, bytes, bytearray, memoryview, range, array.array, collections.UserString)
# An object of an unknown class can lead anywhere, such as to a whole data set.
_MOST_UNKNOWN_PARTS = 1000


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


def _is_container(data: Any) -> bool:
    return isinstance(data, Mapping | Sequence) and not isinstance(data, _FLAT_SEQUENCES)


def _items(data: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(data, Mapping):
        return data.items()
    return enumerate(data) if _is_container(data) else ()


def has_parts(data: Any) -> bool:
    """Whether a walk enters it. pin_memory() is PyTorch's mark of a custom batch."""
    kind = type(data)
    return _is_container(data) or dataclasses.is_dataclass(kind) or hasattr(kind, "pin_memory")


def _stored_parts(data: Any) -> Iterator[Any]:
    """Found without running any code of its class."""
    items: Iterable[Any] = ()
    for base in (dict, list, tuple, collections.deque, set, frozenset):
        if issubclass(type(data), base):
            items = dict.values(data) if base is dict else base.__iter__(data)
            if type(data) is base:
                return iter(items)
    return itertools.chain(items, _attributes(data).values())


def _all_parts(data: Any) -> Iterator[Any]:
    return itertools.chain(_attributes(data).values(), (item for _, item in _items(data)))


def find_tensors(
    roots: Iterable[Any],
    enters: Callable[[Any], bool] = has_parts,
    parts_of: Callable[[Any], Iterator[Any]] = _stored_parts,
    most: float = math.inf,
    skip: Any = None,
) -> Iterator[torch.Tensor]:
    """Each tensor once, also those among tensors' attributes, within the first `most` parts."""
    seen = {id(skip): skip}
    unfinished = collections.deque([iter(roots)])
    while unfinished:
        for part in unfinished.popleft():
            if (most := most - 1) < 0:
                return
            if type(part) in _PLAIN or id(part) in seen:
                continue
            seen[id(part)] = part
            if isinstance(part, torch.Tensor):
                yield part
                if type(part) is not torch.Tensor or vars(part):
                    unfinished.append(iter(_attributes(part).values()))
            elif enters(part):
                unfinished.append(parts_of(part))


def hidden_tensors(data: Any) -> Iterator[torch.Tensor]:
    """Those near the surface of an object of any class."""
    return find_tensors(
        [data], lambda part: not isinstance(part, type | types.ModuleType), most=_MOST_UNKNOWN_PARTS
    )


def _lead_to_a_tensor(parts: Iterable[tuple[Any, Any]], owner: Any) -> bool:
    found = find_tensors((part for _, part in parts), parts_of=_all_parts, skip=owner)
    return next(found, None) is not None


def has_a_tensor_attribute(data: Any) -> bool:
    return _lead_to_a_tensor(_attributes(data).items(), data)


def _pins_itself(data: Any) -> bool:
    if callable(getattr(type(data), "pin_memory", None)):
        return True
    # A container's __getattr__ often stands for its items.
    if isinstance(data, type) or _is_container(data):
        return False
    with contextlib.suppress(Exception):
        return callable(data.pin_memory)
    return False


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


class _Redirection(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Gives this thread's requests for PyTorch's pinned memory to a function."""

    def __init__(self, pin: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self._pin = pin

    def __torch_function__(
        self, function: Any, kinds: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function is torch.Tensor.pin_memory:
            return self._pin(arguments[0])
        if keywords.get("pin_memory"):
            return self._pin(function(*arguments, **keywords | {"pin_memory": False}))
        return function(*arguments, **keywords)


class Walk:
    """One pass over a batch. A subclass says what becomes of each tensor."""

    def __init__(self) -> None:
        # With each original, so that its id is not used again.
        self._done: MutableMapping[int, tuple[Any, Any]] = {}
        # Inside a custom batch: what has been copied for the sake of its pin_memory().
        self._shells: Walk | None = None
        # The objects that may still hide tensors, and the exceptions of pin_memory() by class.
        self.passed: list[Any] = []
        self.failures: dict[type, str] = {}

    def change(self, tensor: torch.Tensor) -> torch.Tensor:
        """A new tensor, which is then given the attributes that it lacks; or the same one."""
        raise NotImplementedError

    def is_changed(self, tensor: torch.Tensor) -> bool:
        """Whether nothing is left to do for a tensor that is found in the result."""
        return self._done.get(id(tensor), (None, None))[1] is tensor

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
            made = self._remember(data, self.change(data))
            return made if made is data else self._add_attributes(data, made)
        if isinstance(data, torch.nn.Module):
            return self._pass(data)
        if self._shells is None and type(data) not in (dict, list, tuple) and _pins_itself(data):
            return self._visit_custom(data)
        return self._visit_parts(data)

    def _visit_parts(self, data: Any) -> Any:
        if isinstance(data, tuple):
            return self._visit_tuple(data)
        if isinstance(data, _BUILT_IN):
            return self._visit_built_in(data)
        if not has_parts(data):
            return self._pass(data if self._shells is None else self._shells.visit(data))
        if _is_a_value(data) or has_a_tensor_attribute(data):
            clone = self._visit_attributes(self._remember(data, _copy_object(data)))
            items = (item for _, item in _items(clone) if isinstance(item, torch.Tensor))
            if all(map(self.is_changed, items)):
                return clone
            return self._remember(data, self._construct(clone))
        return self._construct(data) if _lead_to_a_tensor(_items(data), data) else self._pass(data)

    def _pass(self, data: Any) -> Any:
        self.passed.append(data)
        return data

    def _visit_custom(self, data: Any) -> Any:
        """Only its own pin_memory() knows all that it holds. That runs on a copy."""
        self._shells, earlier = _Shells(self._done), len(self.passed)
        try:
            clone = self._visit_parts(data) if has_parts(data) else data
            if clone is data and not isinstance(data, tuple):
                with contextlib.suppress(TypeError):  # it is written in C
                    clone = self._visit_attributes(self._remember(data, _copy_object(data)))
            try:
                with _Redirection(self.visit):
                    made = clone.pin_memory()
            except Error:
                raise
            except Exception as error:
                self.failures[type(data)] = repr(error)
                made = None
            del self.passed[earlier:]
            return self._pass(self._remember(data, clone if made is None else made))
        finally:
            self._shells = None

    def _add_attributes(self, original: Any, made: Any) -> Any:
        if attributes := _attributes(original):
            own = _attributes(made)
            for name, value in attributes.items():
                if name not in own:
                    _set_attribute(made, name, self.visit(value))
        return made

    def _visit_tuple(self, data: tuple[Any, ...]) -> Any:
        items = [self.visit(item) for item in data]
        if all(map(operator.is_, items, data)) and not has_a_tensor_attribute(data):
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
                return self._add_attributes(data, self._remember(data, made))
        return plain


class _Shells(Walk):
    """Copies objects of any class around the same tensors, which pin_memory() may then replace."""

    def __init__(self, done: MutableMapping[int, tuple[Any, Any]]) -> None:
        super().__init__()
        self._done = collections.ChainMap({}, done)

    def _visit_custom(self, data: Any) -> Any:
        return self._visit_parts(data)  # the outermost method sees to the others

    def change(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def _visit_parts(self, data: Any) -> Any:
        if isinstance(data, torch.utils.data.Dataset) or next(hidden_tensors(data), None) is None:
            return data
        if has_parts(data):
            return super()._visit_parts(data)
        with contextlib.suppress(TypeError):  # it is written in C
            if (clone := _copy_object(data)) is not data:
                return self._visit_attributes(self._remember(data, clone))
        return data
