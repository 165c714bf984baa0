"""What pinmem.torch.pin makes of the containers and classes that batches come in."""

import collections
import collections.abc
import dataclasses
import enum
import types

import pytest
from support import is_pinned

import pinmem

torch = pytest.importorskip("torch")

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Sample:
    values: object
    note: str


class Store(collections.abc.Mapping):
    def __init__(self, items, owner=None):
        self.inner, self.owner = items, owner

    def __getitem__(self, key):
        return self.inner[key]

    def __iter__(self):
        return iter(self.inner)

    def __len__(self):
        return len(self.inner)


def test_pin_keeps_the_structure_and_leaves_the_original_alone():
    tensor = torch.arange(3)
    others = [None, "text", b"raw", 1.5, range(3), tensor.to("meta")]
    batch = collections.OrderedDict(
        pair=Pair(tensor, [(tensor, "x")]),
        sample=Sample(tensor, "note"),
        encoding=collections.UserDict(ids=tensor),
        frozen=types.MappingProxyType({"ids": tensor}),
        default=collections.defaultdict(list, ids=tensor),
        others=others,
    )
    pinned = pinmem.torch.pin(batch)

    def tensors(data):
        nested = [data["pair"].left, data["pair"].right[0][0], data["sample"].values]
        return nested + [data[key]["ids"] for key in ("encoding", "frozen", "default")]

    assert [(k, type(v)) for k, v in pinned.items()] == [(k, type(v)) for k, v in batch.items()]
    assert all(is_pinned(t.data_ptr()) and torch.equal(t, tensor) for t in tensors(pinned))
    assert all(t is tensor for t in tensors(batch))
    assert all(new is old for new, old in zip(pinned["others"], others, strict=True))
    assert (pinned["pair"].right[0][1], pinned["sample"].note) == ("x", "note")


def test_pin_keeps_what_subclasses_add_and_enters_custom_batches():
    class Tagged(list):
        pass

    class Record(tuple):
        def __new__(cls, first, second=None):
            return super().__new__(cls, (first, second))

    class Custom:
        def pin_memory(self):
            return self

    tensor = torch.arange(3)
    tagged, record, custom = Tagged([tensor]), Record(tensor, 2), Custom()
    tagged.tag = record.tag = custom.tag = "kept"
    custom.inputs = [tensor]
    batch = [tagged, record, collections.deque([tensor], 5), tensor.max(0), custom]
    pinned = pinmem.torch.pin(batch)

    assert list(map(type, pinned)) == list(map(type, batch))
    assert all(is_pinned(part[0].data_ptr()) for part in [*pinned[:4], pinned[4].inputs])
    assert (pinned[0].tag, pinned[1].tag, pinned[4].tag) == ("kept", "kept", "kept")
    assert (pinned[1][1], pinned[2].maxlen, pinned[3].indices) == (2, 5, 2)
    assert all(part[0] is tensor for part in [*batch[:3], custom.inputs])


def test_pin_keeps_a_mappings_own_state_slots_cycles_and_aliases():
    class Graph:
        __slots__ = ("edges", "store", "unset")
        pin_memory = None

    tensor, graph = torch.arange(3), Graph()
    graph.edges, graph.store = tensor, Store({"x": tensor}, graph)
    plain = Store({"x": 1}, None)
    pinned, same = pinmem.torch.pin([graph, plain])

    assert is_pinned(pinned.edges.data_ptr()) and not hasattr(pinned, "unset")
    assert pinned.store["x"] is pinned.edges
    assert type(pinned.store) is Store and pinned.store.owner is pinned
    assert graph.edges is graph.store["x"] is tensor and graph.store.owner is graph
    assert same is plain


class Forwarding(Store):
    def __getattr__(self, name):
        return self.inner[name]


class Immutable(Store):
    def __copy__(self):
        return self


class Hidden(Store):
    def __init__(self, items):
        self.space = types.SimpleNamespace(**items)

    inner = property(lambda self: vars(self.space))


class Frozen(dict):
    def __setitem__(self, *_):
        raise TypeError("frozen")


class FrozenAndShared(Frozen):
    __copy__ = Immutable.__copy__


class AttrDict(dict):
    def __init__(self, items):
        super().__init__(items)
        self.__dict__ = self


@pytest.mark.parametrize(
    "kind", [Forwarding, Immutable, Hidden, Frozen, FrozenAndShared, AttrDict, collections.ChainMap]
)
def test_pin_takes_a_mapping_however_it_is_written(kind):
    tensor = torch.arange(3)
    batch = kind({"x": tensor, "note": "kept"})
    pinned = pinmem.torch.pin(batch)
    assert type(pinned) is kind and is_pinned(pinned["x"].data_ptr()) and pinned["note"] == "kept"
    assert getattr(pinned, "x", pinned["x"]) is pinned["x"]
    assert batch["x"] is tensor


@pytest.mark.parametrize("base", [list, tuple, collections.deque, collections.UserList])
def test_pin_enters_the_attributes_of_a_sequence(base):
    class Padded(base):
        pass

    batch = Padded([1, 2])
    batch.mask = mask = torch.ones(2)
    pinned = pinmem.torch.pin(batch)
    assert [*pinned] == [1, 2] and is_pinned(pinned.mask.data_ptr()) and batch.mask is mask


@pytest.mark.parametrize(
    "base", [dict, collections.OrderedDict, collections.defaultdict, collections.Counter]
)
def test_pin_calls_no_method_of_a_dicts_subclass(base):
    def refuse(*_):
        raise RuntimeError("the subclass was asked")

    class Named(base):
        __init__ = __setitem__ = __getattr__ = refuse

    tensor, batch = torch.arange(3), base.__new__(Named)
    base.__setitem__(batch, "x", tensor)
    base.__setitem__(batch, "n", 1)
    batch.name, batch.mask = "train", tensor
    pinned = pinmem.torch.pin(batch)
    assert (type(pinned), list(pinned), pinned.name) == (Named, ["x", "n"], "train")
    assert is_pinned(pinned["x"].data_ptr()) and pinned.mask is pinned["x"]
    assert batch["x"] is batch.mask is tensor


def test_pin_keeps_a_default_factory_and_a_dataclass_that_is_a_dict():
    @dataclasses.dataclass
    class Output(collections.OrderedDict):
        x: object

        def __post_init__(self):
            self["x"] = self.x

    output, groups = pinmem.torch.pin([Output(torch.ones(2)), collections.defaultdict(list)])
    assert is_pinned(output.x.data_ptr()) and output["x"] is output.x
    assert groups["new"] == []


def test_pin_gives_a_dict_for_a_mapping_that_cannot_be_made_of_its_items():
    class Titled(Hidden):
        def __init__(self, title, **items):
            super().__init__(items)

    pinned = pinmem.torch.pin(Titled("train", x=torch.ones(2)))
    assert type(pinned) is dict and is_pinned(pinned["x"].data_ptr())


def test_pin_copies_the_lists_among_a_batchs_attributes():
    class Custom:
        pin_memory = None

    batch = Custom()
    batch.x, batch.ids = torch.ones(2), [0]
    pinned = pinmem.torch.pin(batch)
    batch.ids[0] = 1
    assert pinned.ids == [0]


def test_pin_shares_what_is_compared_by_identity():
    @dataclasses.dataclass(eq=False)
    class Task:
        name: str

    class Split(Sample, enum.Enum):
        TRAIN = 0, "note"

    task = Task("a")
    pinned = pinmem.torch.pin({"task": task, "split": Split.TRAIN, "by": {task: torch.ones(2)}})
    assert is_pinned(pinned["by"][pinned["task"]].data_ptr()) and pinned["split"] is Split.TRAIN


def test_a_fence_must_be_a_function():
    for use in (pinmem.torch.pin, pinmem.torch.prefetch, pinmem.torch.empty):
        with pytest.raises(TypeError, match="fence must be a function"):
            use([1], fence=3)
