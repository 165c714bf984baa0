"""pinmem.torch reaches what PyTorch's own pinning does, and says what it leaves."""

import collections
import collections.abc
import gc
import types
import warnings

import numpy as np
import pytest
from support import MIB, held, is_pinned

import pinmem

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("error::pinmem.UnpinnedWarning")


@pytest.fixture(autouse=True)
def nothing_reported():
    pinmem._unpinned.reported.clear()


class Frames(collections.abc.Sequence):
    def __init__(self, items):
        self._items = tuple(items)

    def __getitem__(self, index):
        return self._items[index]

    def __len__(self):
        return len(self._items)


class Closed(Frames):
    def __init__(self, items):
        self._get = lambda: items

    _items = property(lambda self: self._get())


class HalfHidden(collections.UserDict):
    def __init__(self, items):
        self.mask, self._get = torch.ones(1), lambda: items

    data = property(lambda self: self._get())

    def __copy__(self):
        return HalfHidden(dict(self.data))


class Graph:
    """Its tensors are in an object of a class that means nothing to a walk."""

    def __init__(self, x):
        self.store = types.SimpleNamespace(layers=[types.SimpleNamespace(x=x)])

    def pin_memory(self):
        for layer in self.store.layers:
            layer.x = layer.x.pin_memory()
        return self


class Lazy:
    def __init__(self, x):
        self.x = x.numpy()

    def pin_memory(self):
        self.x = torch.from_numpy(self.x).pin_memory()
        return self


class Unpacked:
    def __init__(self, x):
        self.get = lambda: x

    def pin_memory(self):
        return {"x": self.get().pin_memory()}


class Proxy:
    def __init__(self, x):
        self.x = x

    def __getattr__(self, name):
        return getattr(vars(self).get("x"), name)


class Outer:
    def __init__(self, inner):
        self.inner = inner

    def pin_memory(self):
        return Outer(self.inner.pin_memory())


Pair = collections.namedtuple("Pair", "left right")
# How to put a tensor into a batch, and how to find it once the batch is pinned.
BATCHES = {
    "list": (lambda x: ["text", x], lambda b: b[1]),
    "named tuple": (lambda x: Pair(1, {"x": x}), lambda b: b.right["x"]),
    "deque": (lambda x: collections.deque([x]), lambda b: b[0]),
    "read-only mapping": (lambda x: types.MappingProxyType({"x": x}), lambda b: b["x"]),
    "read-only sequence": (lambda x: Frames([x]), lambda b: b[0]),
    "sequence in a closure": (lambda x: Closed([[x]]), lambda b: b[0][0]),
    "mapping in a closure": (lambda x: HalfHidden({"x": x}), lambda b: b["x"]),
    "inner objects": (Graph, lambda b: b.store.layers[0].x),
    "made by the method": (Lazy, lambda b: b.x),
    "another result": (Unpacked, lambda b: b["x"]),
    "forwarded method": (Proxy, lambda b: b),
    "nested methods": (lambda x: {"a": [Outer(Lazy(x))]}, lambda b: b["a"][0].inner.x),
    "packed": (lambda x: torch.nn.utils.rnn.pack_sequence([x]), lambda b: b.data),
}


@pytest.mark.parametrize("name", BATCHES)
def test_what_pytorch_pins_is_pinned(name, monkeypatch):
    def mark(tensor):
        marked.append(tensor.clone())
        return marked[-1]

    (build, find), values, marked = BATCHES[name], torch.arange(3), []
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "pin_memory", mark)  # the real one needs a GPU
        theirs = torch.utils.data._utils.pin_memory.pin_memory(build(values))
    assert any(find(theirs) is each for each in marked)

    for ours in (pinmem.torch.pin(build(values)), *pinmem.torch.prefetch([build(values)])):
        assert type(ours) is type(theirs)
        assert is_pinned(find(ours).data_ptr()) and torch.equal(find(ours), values)


@pytest.mark.parametrize("name", BATCHES)
def test_memory_goes_with_its_batch_and_needs_no_collector(name):
    gc.disable()
    try:
        pinmem.torch.pin(BATCHES[name][0](torch.arange(3)))
        assert held() == 0
    finally:
        gc.enable()


def test_a_custom_batchs_method_changes_only_a_copy():
    values = torch.arange(3)
    graph, lazy = Graph(values), Lazy(values)
    graph.store.owner = graph
    made, _ = pinmem.torch.pin([graph, lazy])
    assert made.store.owner is made
    assert graph.store.layers[0].x is values and isinstance(lazy.x, np.ndarray)


def test_a_custom_batch_may_allocate_pinned_tensors_and_is_told_of_a_refusal():
    class Padded:
        size = 4

        def pin_memory(self):
            self.x = torch.empty(self.size, pin_memory=True)

    assert is_pinned(pinmem.torch.pin(Padded()).x.data_ptr())
    Padded.size = 40 * MIB
    with pytest.raises(pinmem.QuotaError):
        pinmem.torch.pin(Padded())


def test_a_method_that_fails_is_reported_and_the_attributes_are_pinned():
    class Strict:
        def pin_memory(self):
            raise RuntimeError("no GPU")

    batch = Strict()
    batch.x = torch.ones(2)
    with pytest.warns(pinmem.UnpinnedWarning, match=r"Strict.pin_memory\(\) raised.*no GPU"):
        assert is_pinned(pinmem.torch.pin(batch).x.data_ptr())


def test_a_data_set_that_a_batch_refers_to_is_not_pinned_with_it():
    batch = Graph(torch.ones(2))
    batch.source = source = torch.utils.data.TensorDataset(torch.ones(100))
    with pytest.warns(pinmem.UnpinnedWarning, match="Graph"):
        assert pinmem.torch.pin(batch).source is source
    assert not is_pinned(source.tensors[0].data_ptr())


@pytest.mark.parametrize(
    ("stray", "words"),
    [
        (types.SimpleNamespace(inner=[torch.ones(2)]), "SimpleNamespace"),
        ({torch.ones(2)}, "set"),
        (np.ones(2), "NumPy array"),
    ],
)
def test_what_stays_unpinned_is_reported_once(stray, words):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batches = list(pinmem.torch.prefetch([[torch.ones(2), stray]] * 3))
        pinmem.torch.pin(stray)
    assert [(each.category, words in str(each.message)) for each in caught] == [
        (pinmem.UnpinnedWarning, True)
    ]
    assert all(is_pinned(x.data_ptr()) and same is stray for x, same in batches)


def test_what_has_nothing_to_pin_is_not_reported():
    text = [collections.UserString("ab"), np.str_("ab"), np.array(["ab"]), memoryview(b"ab")]
    others = [*text, range(1 << 60), pinmem.zeros(3)[1:], object(), torch, Graph, len, np.int8(1)]
    made = pinmem.torch.pin([torch.ones(2, device="meta"), *others])
    assert all(new is old for new, old in zip(made[1:], others, strict=True))
