"""pinmem.torch.DataLoader beside PyTorch's: the same batches, attributes and errors."""

import contextlib
import copy
import functools
import itertools
import multiprocessing
import os
import pickle
import random
import signal
import warnings

import numpy as np
import pytest
from support import MIB, PATIENCE, is_pinned, wait_until

import pinmem

torch = pytest.importorskip("torch")
from loader_support import (  # noqa: E402
    Custom,
    Filled,
    Nested,
    Opaque,
    Record,
    Stream,
    Tagged,
    assert_same,
    is_whole,
)

DataLoader, default_collate = pinmem.torch.DataLoader, torch.utils.data.default_collate
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def two_epochs(kind, dataset, **options):
    torch.manual_seed(7)
    loader = kind(dataset, **options)
    return [list(loader), list(loader), torch.rand(1).item()]


def assert_like_pytorch(dataset, **options):
    ours = two_epochs(DataLoader, dataset, **options)
    assert ours[0]
    assert_same(ours, two_epochs(torch.utils.data.DataLoader, dataset, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4, "shuffle": True},
        {"batch_size": None},
        {"batch_size": 4, "shuffle": True, "num_workers": 2, "persistent_workers": True},
        {"batch_size": None, "sampler": [5, 1, 5], "num_workers": 1, "prefetch_factor": 1},
        {"batch_sampler": [[1, 2], [3], [4, 5, 6]], "num_workers": 1},
    ],
    ids=str,
)
def test_the_same_seed_gives_pytorchs_batches(options):
    assert_like_pytorch(Nested(), **options)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_iterable_data_set_gives_pytorchs_batches(workers):
    assert_like_pytorch(Stream(), batch_size=2, drop_last=True, num_workers=workers)


def test_batches_outlast_the_worker_that_left_before_their_turn():
    late = multiprocessing.Event()

    class Uneven(torch.utils.data.IterableDataset):
        def __iter__(self):
            worker = torch.utils.data.get_worker_info().id
            assert worker == 1 or late.wait(PATIENCE)
            yield torch.full((8,), worker)

    batches = iter(DataLoader(Uneven(), num_workers=2, timeout=0.05))
    while batches._workers[1].is_alive():
        with pytest.raises(RuntimeError, match="timed out"):
            next(batches)
    pinmem.trim()
    late.set()
    batches._timeout = PATIENCE
    assert_same(list(batches), [torch.full((1, 8), 0), torch.full((1, 8), 1)])


def collate_oddly(samples):
    stacked = default_collate(samples)
    tagged = (stacked * 2).as_subclass(Tagged)
    tagged.tag = "kept"
    own = stacked + 1
    return {
        "views": [stacked[:, :-1], stacked[:, 1:], own[:, :-1], own[:, 1:]],
        "twice": [own, own],
        "expanded": own[:1, :1].clone().expand(50, 50),
        "objects": [tagged, Record(own * 3), Opaque(own * 4), torch.nn.Parameter(own * 5)],
    }


def test_views_subclasses_and_objects_arrive_as_in_pytorch():
    options = {"batch_size": 4, "num_workers": 1, "collate_fn": collate_oddly}
    rows = torch.rand(8, 30)
    ours = list(DataLoader(rows, **options))
    assert_same(ours, list(torch.utils.data.DataLoader(rows, **options)))
    first, second, third, fourth = ours[0]["views"]
    assert second.data_ptr() - first.data_ptr() == fourth.data_ptr() - third.data_ptr() == 4
    assert ours[0]["twice"][0] is ours[0]["twice"][1] and ours[0]["objects"][3].requires_grad


@pytest.mark.parametrize("workers", [0, 1])
def test_subclasses_are_stacked_as_in_pytorch(workers):
    assert_like_pytorch(
        list(torch.rand(4, 3).as_subclass(Tagged)), batch_size=2, num_workers=workers
    )


def test_a_few_rows_do_not_bring_their_data_set():
    rows = torch.rand(1000, 100)
    tagged = rows[3:5].as_subclass(Tagged)
    tagged.tag = "kept"
    sample = [rows[1:3], tagged, Opaque(rows[7]), torch.tensor([1 + 2j]).conj()]
    (batch,) = DataLoader([sample], batch_size=None, num_workers=1)
    assert_same(batch, sample)
    tensors = (batch[0], batch[1], batch[2].tensor)
    assert [tensor.untyped_storage().nbytes() for tensor in tensors] == [800, 800, 400]


@pytest.mark.filterwarnings("ignore:.*(nested|[Ss]parse).*:UserWarning")
def test_sparse_and_ragged_tensors_and_large_arrays_arrive_pinned():
    def collate(_):
        ragged = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])
        return torch.eye(3).to_sparse(), ragged, np.arange(MIB)

    with warnings.catch_warnings():
        warnings.simplefilter("error", pinmem.UnpinnedWarning)
        ((sparse, ragged, array),) = DataLoader([0], num_workers=1, collate_fn=collate)
    assert torch.equal(sparse.to_dense(), torch.eye(3)) and is_pinned(sparse._values().data_ptr())
    assert [row.tolist() for row in ragged.unbind()] == [[1, 1], [1, 1, 1]]
    assert is_pinned(ragged.values().data_ptr())
    assert (
        (array == np.arange(MIB)).all() and array.flags.writeable and is_pinned(array.ctypes.data)
    )


@pytest.mark.parametrize("workers", [0, 1])
def test_a_custom_batch_pins_itself_in_the_main_process(workers):
    (batch,) = DataLoader([4, 5], batch_size=2, num_workers=workers, collate_fn=Custom)
    assert_same([batch.kept, batch.numbers], [torch.ones(2), torch.tensor([4, 5])])
    assert batch.process == os.getpid()


@pytest.mark.parametrize("workers", [0, 1])
def test_the_default_collation_makes_the_only_copy(workers, monkeypatch):
    stack, addresses = torch.stack, multiprocessing.SimpleQueue()

    def watched(*arguments, **options):
        made = stack(*arguments, **options)
        addresses.put((is_pinned(made.data_ptr()), made.data_ptr()))
        return made

    monkeypatch.setattr(torch, "stack", watched)
    monkeypatch.setattr("ctypes.memmove", None)
    monkeypatch.setattr(np, "copyto", None)
    (batch,) = DataLoader(torch.ones(4, 10), batch_size=4, num_workers=workers)
    pinned, address = addresses.get()
    assert pinned and (workers or address == batch.data_ptr()) and batch.sum() == 40


def test_a_collate_fn_that_stacks_or_concatenates_makes_the_only_copy(monkeypatch):
    def collate(rows):
        return torch.stack(rows), torch.cat(rows, dim=0), torch.cat([row[None] for row in rows], 0)

    monkeypatch.setattr("ctypes.memmove", None)
    assert_like_pytorch(torch.rand(8, 2, MIB // 8), batch_size=2, num_workers=1, collate_fn=collate)


def test_gather_copies_any_size_between_any_alignments():
    source = np.random.default_rng(0).integers(1, 256, 4096, np.uint8)
    pieces = [(start, size) for start in (0, 1, 33) for size in (0, 1, 63, 64, 65, 127, 1000)]
    expected = np.concatenate([source[start : start + size] for start, size in pieces])
    for offset in range(65):
        target = np.zeros(expected.size + 128, np.uint8)
        addresses = tuple((source.ctypes.data + start, size) for start, size in pieces)
        pinmem._native.gather(target.ctypes.data + offset, addresses)
        assert (target == np.pad(expected, (offset, 128 - offset))).all()


def test_large_joins_go_past_the_caches_unless_that_would_change_them(monkeypatch):
    gather, calls = pinmem._native.gather, []
    monkeypatch.setattr("pinmem._native.gather", lambda *given: calls.append(gather(*given)))
    plain = torch.rand(515, 515, dtype=torch.complex64)  # 2 MiB, and no multiple of a cache line
    others = [plain * 2, plain.T, plain.conj(), torch._neg_view(plain), plain.real.contiguous()]

    def collate(samples):
        calls.clear()
        pair = [plain, others[samples[0]]]
        joins = (torch.stack(pair), torch.cat([*pair, plain[:7]]), default_collate(pair))
        for join in (torch.stack, torch.cat, default_collate):
            with pytest.raises(RuntimeError, match="size"):
                join([plain, plain.view(103, -1)])
        return joins, len(calls)

    loader = DataLoader(range(len(others)), num_workers=1, collate_fn=collate)
    for other, ((stacked, joined, collated), streamed) in zip(others, loader, strict=True):
        assert_same([stacked, collated], [torch.stack([plain, other])] * 2)
        assert_same(joined, torch.cat([plain, other, plain[:7]]))
        assert streamed == (3 if other is others[0] else 0)


def test_a_collate_fn_that_fills_new_tensors_makes_the_only_copy(monkeypatch):
    def collate(rows):
        first, shape = rows[0], (2, MIB // 2)
        made = [
            torch.zeros(*shape, dtype=torch.int16),
            torch.ones(size=shape, device="cpu"),
            torch.full(shape, -100),
            first.new_zeros(shape),
            first.new_ones(shape, dtype=torch.bool),
            first.new_full(shape, fill_value=2.5),
            torch.empty(shape).fill_(3),
            first.new_empty(shape).fill_(4),
        ]
        for each in made:
            each[0, int(first[0]) :][:2] = first
        return made

    monkeypatch.setattr("ctypes.memmove", None)
    rows = torch.arange(12.0, dtype=torch.float64).view(6, 2)  # so that blocks are used again
    options = {"num_workers": 1, "collate_fn": collate, "prefetch_factor": 1}
    for batch, row in zip(DataLoader(rows, **options), rows, strict=True):
        assert_same(batch, collate([row]))


def test_a_collate_fn_whose_batches_grow_comes_to_make_the_only_copy():
    def collate(sizes):
        made = torch.zeros(sizes[0], dtype=torch.uint8)
        return is_pinned(made.data_ptr()), made

    loader = DataLoader([1, 1, MIB, MIB, 1, MIB], num_workers=1, collate_fn=collate)
    assert [direct for direct, _ in loader] == [False, False, False, True, False, True]


def test_other_ways_to_join_keep_their_meaning():
    def collate(rows):
        last = [
            row.view(1, 4, 64, -1).contiguous(memory_format=torch.channels_last) for row in rows
        ]
        leaf = rows[0].clone().requires_grad_()
        torch.stack([leaf, leaf]).sum().backward()
        return [
            torch.stack(rows),
            torch.stack(rows, 1),
            torch.stack(tensors=rows),
            torch.stack([rows[0], rows[1].double()]),
            torch.cat([torch.empty(0), *(row[None] for row in rows)]),
            torch.cat(last),
            torch.stack([row.as_subclass(Tagged) for row in rows]),
            leaf.grad,
            torch.zeros(MIB, requires_grad=True),
            torch.full((MIB,), torch.tensor(3)),
            torch.empty(1, 4, 512, 512, memory_format=torch.channels_last).zero_(),
            rows[0].as_subclass(Tagged).new_zeros(MIB),
            str(torch.zeros(MIB, device="meta").new_zeros(MIB).device),
        ]

    assert_like_pytorch(torch.rand(2, MIB // 4), batch_size=2, num_workers=1, collate_fn=collate)


def test_vmap_and_deterministic_mode_keep_their_meaning():
    def collate(rows):
        both = torch.stack(rows)
        joined = torch.vmap(lambda row: torch.stack([row, row]))(both)
        filled = torch.vmap(lambda row: row.new_zeros(row.shape).add_(row))(both)
        torch._C._set_deterministic_algorithms(True)  # the public function imports the compiler
        return joined, filled, torch.empty(MIB, dtype=torch.uint8)

    assert_like_pytorch(torch.rand(2, MIB // 4), batch_size=2, num_workers=1, collate_fn=collate)


def test_new_tensors_are_on_the_device_that_pytorch_chooses():
    def collate(rows):
        with contextlib.suppress(RuntimeError):  # without a GPU
            assert not torch.zeros(MIB, device=0).is_cpu
        with torch.device("meta"):
            return torch.zeros(MIB).is_meta, is_pinned(rows[0].new_zeros(MIB).data_ptr())

    assert list(DataLoader(torch.ones(1, 1), num_workers=1, collate_fn=collate)) == [(True, True)]


def test_arrays_arrive_writable_contiguous_and_in_native_byte_order():
    cube = np.arange(MIB // 16, dtype=np.int32).reshape(16, 64, -1)
    fixed = np.frombuffer(cube.tobytes(), np.int32).reshape(cube.shape)
    arrays = [fixed, fixed.T, cube.astype(">i4"), cube.transpose(2, 0, 1), cube[:, ::2]]
    (batch,) = DataLoader([0], num_workers=1, collate_fn=lambda _: arrays)
    for ours, theirs in zip(batch, pickle.loads(pickle.dumps(arrays, 4)), strict=True):
        assert (ours.dtype, ours.strides) == (theirs.dtype, theirs.strides)
        assert (ours == theirs).all() and ours.flags.writeable and is_pinned(ours.ctypes.data)


def test_what_a_worker_keeps_is_not_overwritten():
    earlier = []

    def collate(samples):
        earlier.append(default_collate(samples))
        return earlier[-1], [int(each) for each in earlier]

    seen = [
        numbers for _, numbers in DataLoader(torch.arange(20), num_workers=1, collate_fn=collate)
    ]
    assert seen[-1] == list(range(20))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_collate_fn_may_fill_one_buffer_for_every_batch(workers):
    buffer = functools.cache(lambda: torch.empty(MIB, dtype=torch.uint8))
    loader = DataLoader(range(6), num_workers=workers, collate_fn=lambda i: buffer().fill_(i[0]))
    assert [(each.min(), each.max()) for each in list(loader)] == [(i, i) for i in range(6)]


@pytest.mark.parametrize("seed", range(2))
def test_kept_batches_of_any_size_are_never_overwritten(seed):
    chance = random.Random(seed)
    sizes = [int(2 ** chance.uniform(0, 12 + index / 10)) for index in range(100)]
    kept, labels = {}, []
    for batch in DataLoader(Filled(sizes), num_workers=2, in_order=seed > 0):
        labels.append(batch[1])
        slot = chance.randrange(8)
        assert is_whole(kept.pop(slot, batch))
        kept[slot] = batch
        if chance.random() < 0.02:
            pinmem.trim()
    order = torch.cat(labels).tolist()
    assert (order if seed else sorted(order)) == list(range(100))


def test_iterators_of_one_loader_run_side_by_side():
    loader = DataLoader(Filled([1000] * 12), batch_size=2, num_workers=1)
    for first, second in zip(loader, loader, strict=True):
        assert is_whole(first) and first[0].data_ptr() != second[0].data_ptr()
        assert_same(first, second)


def test_attributes_are_as_given_and_pin_memory_adds_nothing():
    dataset, collate, start = Filled([4] * 4), torch.utils.data.default_collate, random.seed
    options = {"collate_fn": collate, "worker_init_fn": start, "pin_memory": True, "timeout": 50}
    loader = DataLoader(dataset, 2, num_workers=1, when_full="wait", **options)
    assert isinstance(loader, torch.utils.data.DataLoader) and len(loader) == 2
    for twin in (
        loader,
        copy.copy(loader),
        copy.deepcopy(loader),
        pickle.loads(pickle.dumps(loader)),
    ):
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)  # PyTorch's, that there is no accelerator
            assert [is_whole(batch) for batch in twin] == [True, True]
    assert loader.dataset is dataset and twin.when_full == "wait"
    assert {name: getattr(loader, name) for name in options} == options


def test_a_plain_loader_that_is_built_from_the_attributes_pins_too():
    ours = DataLoader(Filled([4] * 6), num_workers=2, multiprocessing_context="fork")
    assert ours.multiprocessing_context.get_start_method() == "fork"
    options = {"num_workers": 2, "multiprocessing_context": ours.multiprocessing_context}
    rebuilt = torch.utils.data.DataLoader(ours.dataset, 3, collate_fn=ours.collate_fn, **options)
    for twin in (
        rebuilt,
        pickle.loads(pickle.dumps(rebuilt)),
        DataLoader(ours.dataset, 3, **options),
    ):
        assert [is_whole(batch) for batch in twin] == [True, True]
    other = torch.utils.data.DataLoader([1, 2], 2, collate_fn=sum, **options)
    assert list(other) == [3]


def test_bad_arguments_are_refused_at_once():
    with pytest.raises(TypeError, match="fence must be a function"):
        DataLoader([1], fence=1)
    with pytest.raises(pinmem.InvalidError, match="when_full must be"):
        DataLoader([1], when_full="later")
    with pytest.raises(TypeError, match="pin_memroy"):
        DataLoader([1], pin_memroy=True)


def test_a_workers_exception_comes_in_its_turn_and_the_loop_can_go_on():
    dataset = Filled([4, 4, 4, 4, 4, 5, 4, 4], {2: lambda: 1 / 0})
    batches = iter(DataLoader(dataset, batch_size=2, num_workers=2))
    assert next(batches)[1].tolist() == [0, 1]
    with pytest.raises(ZeroDivisionError, match="in DataLoader worker process 1"):
        next(batches)
    with pytest.raises(RuntimeError, match="stack expects each tensor to be equal size"):
        next(batches)
    assert [labels.tolist() for _, labels in batches] == [[6, 7]]


def test_a_batch_that_cannot_be_pickled_is_an_error():
    batches = iter(DataLoader([0], num_workers=1, collate_fn=lambda samples: (x for x in samples)))
    with pytest.raises(TypeError, match="cannot pickle 'generator'"):
        next(batches)
    assert list(batches) == []


def test_a_killed_worker_is_reported_and_leaves_nothing():
    taken = multiprocessing.Event()
    die = lambda: taken.wait(PATIENCE) and os.kill(os.getpid(), signal.SIGKILL)  # noqa: E731
    batches = iter(DataLoader(Filled([MIB] * 9, {2: die}), num_workers=1))
    first = next(batches)
    with pytest.raises(RuntimeError, match="DataLoader worker"):
        taken.set()
        list(batches)
    assert is_whole(first)
    del first, batches
    wait_until(lambda: pinmem.stats().leased_bytes == 0)
    assert pinmem.list() == []


def test_a_slice_that_is_removed_on_the_way_costs_only_its_batch():
    batches = iter(DataLoader(Filled([2 * MIB] * 6), num_workers=1, prefetch_factor=1))
    wait_until(lambda: sum(name.published for name in pinmem.list()) == 2)
    pinmem.remove_matching("*")
    with pytest.raises(RuntimeError, match="was removed before its batch arrived"):
        next(batches)
    seen = []
    while seen[-1:] != [5]:
        with contextlib.suppress(RuntimeError):  # the next may have been on that slice too
            seen.append(is_whole(batch := next(batches)) and int(batch[1]))
    assert seen[-4:] == [2, 3, 4, 5]


@pytest.mark.filterwarnings("error::ResourceWarning", "error::pytest.PytestWarning")
def test_it_closes_its_sockets():
    assert len(list(DataLoader([1], num_workers=1))) == 1


def test_a_break_and_the_end_give_back_all_but_what_is_kept():
    loader = DataLoader(Filled([4 * MIB] * 8), num_workers=2)
    for data, _ in itertools.islice(loader, 3):  # noqa: B007
        pass
    del _
    wait_until(lambda: pinmem.stats().leased_bytes == 4 * MIB)
    assert data.min() == data.max() == 2 and pinmem.list() == []
    del data
    finished = iter(loader)
    assert all(map(is_whole, finished))
    wait_until(lambda: pinmem.stats().leased_bytes == 0)


def test_persistent_workers_use_the_same_memory_after_each_break():
    start = functools.partial(os.environ.__setitem__, "STARTED")
    dataset = Filled([2 * MIB] * 12, {0: lambda: os.environ["STARTED"]})
    options = {"persistent_workers": True, "worker_init_fn": lambda worker: start(str(worker))}
    loader = DataLoader(dataset, num_workers=1, **options)
    assert all(map(is_whole, loader))
    for length in range(12):
        assert all(map(is_whole, itertools.islice(loader, length)))
    assert pinmem.stats().leased_bytes <= 14 * MIB
    pinmem.trim()
    wait_until(lambda: pinmem.stats().leased_bytes == 0)
    assert all(map(is_whole, loader)) and pinmem.stats().process_bytes == 0
