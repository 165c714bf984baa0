"""What pinmem.torch makes of subclasses, wrappers, layouts, views and modules."""

import copy
import io
import random
import warnings

import pytest
from support import MIB, held, is_pinned

import pinmem

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings(
    "error::pinmem.UnpinnedWarning", "ignore:.*(prototype|beta state|deprecated):UserWarning"
)


@pytest.fixture(autouse=True)
def nothing_reported():
    pinmem._unpinned.reported.clear()


def prefetched(batch):
    (pinned,) = pinmem.torch.prefetch([batch])
    return pinned


both_ways = pytest.mark.parametrize("pin", [lambda data: pinmem.torch.pin(data), prefetched])


def pinned(*tensors):
    return all(is_pinned(tensor.data_ptr()) for tensor in tensors)


def storages(*tensors):
    return len({tensor.untyped_storage().data_ptr() for tensor in tensors})


@both_ways
def test_torchvision_still_flips_the_box(pin):
    tv_tensors = pytest.importorskip("torchvision.tv_tensors")
    flip = pytest.importorskip("torchvision.transforms.v2").RandomHorizontalFlip(1)
    image = tv_tensors.Image(torch.rand(3, 10, 10))
    boxes = tv_tensors.BoundingBoxes([[1, 1, 3, 3]], format="XYXY", canvas_size=(10, 10))
    batch = pin((image, boxes))
    assert list(map(type, batch)) == [type(image), type(boxes)] and pinned(*batch)
    flipped, moved = flip(batch)
    assert moved.tolist() == [[7, 1, 9, 3]] and torch.equal(flipped, image.flip(-1))


@both_ways
def test_a_tensor_keeps_its_type_and_attributes(pin):
    class Tagged(torch.Tensor):
        __slots__ = ("unit",)

        @classmethod
        def __torch_function__(cls, *_, **__):
            raise AssertionError("the subclass was asked")

    tagged, plain = torch.arange(3).as_subclass(Tagged), torch.ones(2)
    tagged.unit, tagged.mask, tagged.itself, plain.label = "m", plain, tagged, "cat"
    made = pin(tagged)
    assert (type(made), made.unit, made.mask.label) == (Tagged, "m", "cat")
    assert made.itself is made and tagged.mask is plain
    with torch._C.DisableTorchFunctionSubclass():
        assert made.tolist() == [0, 1, 2] and pinned(made, made.mask)


@pytest.mark.parametrize("trained", [False, True])
def test_a_parameter_stays_one(trained):
    with torch.no_grad():
        made = pinmem.torch.pin(torch.nn.Parameter(torch.ones(3), trained))
    assert (type(made), made.requires_grad, made.is_leaf) == (torch.nn.Parameter, trained, True)
    assert pinned(made) and made.tolist() == [1, 1, 1]


class Scaled(torch.Tensor):
    """A wrapper whose every operation dequantizes it."""

    def __new__(cls, codes, scale):
        made = torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=torch.float32)
        made.codes, made.scale = codes, scale
        return made

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, _, arguments=(), keywords=None):
        if function is torch.ops.aten.detach.default:
            return cls(arguments[0].codes, arguments[0].scale)
        plain = [each.codes * each.scale if isinstance(each, cls) else each for each in arguments]
        return function(*plain, **keywords or {})


class Traceable(Scaled):
    def __tensor_flatten__(self):
        return ["codes", "scale"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return Traceable(**inner)


def scaled(kind):
    return kind(torch.tensor([[1, 2], [3, 4]], dtype=torch.int8), torch.tensor(0.5))


@both_ways
@pytest.mark.parametrize("kind", [Scaled, Traceable])
def test_a_wrappers_inner_tensors_are_pinned(pin, kind):
    weight = torch.nn.Parameter(scaled(kind), requires_grad=False)
    made, twin = pin([weight, weight.detach()])
    assert type(made) is kind and isinstance(made, torch.nn.Parameter)
    assert made.codes.dtype == torch.int8 and pinned(made.codes, made.scale)
    assert twin.codes is made.codes and not pinned(weight.codes)
    assert (made + 0).tolist() == [[0.5, 1], [1.5, 2]]


def test_a_masked_tensor_keeps_its_data_and_mask():
    masked = torch.masked.masked_tensor(torch.arange(4.0), torch.tensor([True, False, True, False]))
    made = pinmem.torch.pin(masked)
    assert type(made) is type(masked) and pinned(made._masked_data, made._masked_mask)
    assert made.to_tensor(-1).tolist() == [0, -1, 2, -1] and made.sum().to_tensor(0) == 2


def test_a_wrapper_that_cannot_be_rebuilt_is_left_alone_and_reported():
    class Broken(Traceable):
        __tensor_unflatten__ = None

    for odd in (scaled(Broken), Scaled(torch.ones(2).numpy(), 2), torch.ones(2).to_mkldnn()):
        with pytest.warns(pinmem.UnpinnedWarning, match=type(odd).__name__):
            assert pinmem.torch.pin(odd) is odd
        assert pinmem.torch.pin(odd) is odd  # and now without a warning


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_a_sparse_tensor_is_pinned_as_it_is(layout):
    blocks = {"blocksize": (2, 2)} if layout[0] == "b" else {}
    sparse = torch.eye(4).to_sparse(layout=getattr(torch, f"sparse_{layout}"), **blocks)
    module = torch.nn.Module()
    module.register_buffer("graph", sparse.clone())
    for made in (pinmem.torch.pin(sparse), pinmem.torch.pin(module).graph):
        names = {"o": ["indices"], "r": ["crow_indices", "col_indices"]}
        names = names.get(layout[-1], ["ccol_indices", "row_indices"])
        assert pinned(made.values(), *(getattr(made, name)() for name in names))
        assert made.layout == sparse.layout and torch.equal(made.to_dense(), torch.eye(4))
    assert not pinned(sparse.values())


def test_repeated_sparse_entries_are_not_summed():
    made = pinmem.torch.pin(torch.sparse_coo_tensor([[0, 0]], [1, 2], (2,), check_invariants=True))
    assert not made.is_coalesced() and made._values().tolist() == [1, 2]


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_a_nested_tensor_is_pinned(layout):
    rows = [torch.rand(2, 3), torch.rand(4, 3)]
    made = pinmem.torch.pin(torch.nested.nested_tensor(rows, layout=layout))
    assert made.layout == layout and pinned(*made.unbind())
    assert all(map(torch.equal, (2 * made).unbind(), [2 * row for row in rows]))


def test_a_quantized_tensor_keeps_its_scales():
    values, scales = torch.rand(3, 5), torch.tensor([0.1, 0.2, 0.3])
    for source in (
        torch.quantize_per_tensor(values, 0.1, 3, torch.quint8)[1:, ::2],
        torch.quantize_per_tensor(values, 0.1, 3, torch.quint4x2),
        torch.quantize_per_channel(values, scales, torch.zeros(3).long(), 0, torch.qint8),
    ):
        made = pinmem.torch.pin(source)
        assert (made.dtype, made.qscheme()) == (source.dtype, source.qscheme()) and pinned(made)
        assert torch.equal(made.dequantize(), source.dequantize())


def tied_model():
    model = torch.nn.Sequential(
        torch.nn.Embedding(512, 64), torch.nn.BatchNorm1d(64), torch.nn.Linear(64, 512, bias=False)
    )
    model[2].weight = model[0].weight
    return model.eval()


def saved_size(data):
    torch.save(data, file := io.BytesIO())
    return file.tell()


def test_tied_weights_stay_tied_and_the_checkpoint_keeps_its_size():
    state = tied_model().state_dict()
    made = pinmem.torch.pin(state)
    assert pinned(*made.values()) and storages(made["0.weight"], made["2.weight"]) == 1
    assert saved_size(made) == saved_size(state) and made._metadata == state._metadata
    assert all(map(torch.equal, made.values(), state.values()))


def test_any_views_of_one_storage_still_see_each_others_writes():
    chance = random.Random(7)

    def some_view(base):
        view = base.view(chance.choice([torch.int8, torch.int16, torch.int64])).view(16, -1)
        for _ in range(chance.randrange(4)):
            start = chance.randrange(len(view))
            view = view[start :: chance.randint(1, 3)].t()
        return view

    for _ in range(100):
        base = torch.arange(256) * 0x0101010101
        views = [some_view(base) for _ in range(chance.randint(2, 4))]
        made = pinmem.torch.pin(views)
        assert storages(*made) == 1 and pinned(*made)
        for each in (views, made):
            each[0].add_(3)
        assert all(map(torch.equal, made, views))


def test_views_keep_their_conjugation_and_gradients():
    numbers = torch.tensor([1 + 2j, 3 + 4j])
    made = pinmem.torch.pin([numbers, numbers.conj(), numbers.conj().imag])
    assert storages(*made) == 1 and (made[1][0], made[2].tolist()) == (1 - 2j, [-2, -4])

    weights = torch.ones(4, requires_grad=True)
    head, whole = pinmem.torch.pin([weights[:2], weights])
    (head.sum() + whole.sum()).backward()
    assert storages(head, whole) == 1 and weights.grad.tolist() == [2, 2, 1, 1]


@both_ways
def test_views_of_a_data_set_do_not_bring_it_along(pin):
    tokens = torch.arange(MIB)
    table = tokens.view(1024, -1)
    views = [tokens[100:108], tokens[101:109], tokens[-8:]]
    inputs, targets, last = made = pin(views)
    assert storages(inputs, targets) == 1 and storages(inputs, last) == 2
    columns = pin([table[:, :2], table[:, 1:3]])
    assert all(map(torch.equal, made + columns, [*views, table[:, :2], table[:, 1:3]]))
    assert held() <= 4 * MIB


def test_a_batchs_views_with_gaps_are_contiguous_for_the_device():
    tokens = torch.arange(12).view(3, 4)
    inputs, targets = prefetched([tokens[:, :-1], tokens[:, 1:]])
    assert inputs.is_contiguous() and targets.view(-1).tolist() == [1, 2, 3, 5, 6, 7, 9, 10, 11]


def test_a_module_is_pinned_in_place_and_goes_on_training():
    model = tied_model()
    model.table = torch.ones(2)
    models = model, copy.deepcopy(model)
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in models]
    for each in models:
        each(torch.arange(4)).sum().backward()

    made = pinmem.torch.pin({"model": model, "state": model.state_dict(), "one": model[1].bias})
    assert made["model"] is model and model[2].weight is model[0].weight
    assert pinned(*model.parameters(), *model.buffers(), model.table, model[0].weight.grad)
    assert storages(made["state"]["0.weight"], model[0].weight) == 1
    assert storages(made["one"], model[1].bias) == 1
    for optimizer in optimizers:
        optimizer.step()
    assert torch.equal(*(each(torch.arange(4)) for each in models)) and pinned(model[0].weight)


@pytest.mark.parametrize("kind", ["wrapper", "inference", "recurrent", "lazy"])
def test_every_kind_of_module_is_pinned(kind):
    with torch.inference_mode(kind == "inference"):
        model = torch.nn.RNN(2, 2) if kind == "recurrent" else torch.nn.Linear(2, 2)
        if kind == "wrapper":
            model.weight = torch.nn.Parameter(scaled(Traceable), requires_grad=False)
        if kind == "lazy":
            model.head = torch.nn.LazyLinear(2)
    with torch.no_grad():
        before = model(torch.ones(1, 2))[0]
        assert torch.equal(pinmem.torch.pin(model)(torch.ones(1, 2))[0], before)
    assert pinned(*(getattr(each, "codes", each) for each in model.parameters(recurse=False)))
    if kind == "lazy":
        assert model.head(torch.ones(3)).shape == (2,)


def test_a_module_that_does_not_fit_stays_as_it_was():
    model = torch.nn.Module()
    model.small, model.large = torch.ones(2), torch.zeros(1).expand(40 * MIB)
    with pytest.raises(pinmem.QuotaError):
        pinmem.torch.pin(model)
    assert not pinned(model.small)


def test_prefetch_leaves_alone_a_module_that_batches_refer_to():
    model = torch.nn.Linear(2, 2)
    with pytest.warns(pinmem.UnpinnedWarning, match="Linear"):
        assert prefetched([model])[0] is model
    assert not pinned(model.weight)


def test_zeros_clears_memory_that_was_used():
    for size in (1000, 32 * MIB):
        pinmem.torch.empty(size, torch.uint8).fill_(255)
        made = pinmem.torch.zeros((size // 2, 1), torch.bfloat16)
        assert made.shape == (size // 2, 1) and pinned(made) and not made.view(torch.int16).any()
    assert pinmem.torch.zeros((0, 2)).shape == (0, 2)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_empty_like_lays_a_tensor_out_as_pytorch_does(device):
    images = torch.empty(2, 3, 4, 5, dtype=torch.half, device=device)
    for model in (
        images,
        images.to(memory_format=torch.channels_last),
        images[:, ::2],
        images.sum(),
    ):
        made = pinmem.torch.empty_like(model)
        assert (made.shape, made.dtype, made.device.type) == (model.shape, torch.half, "cpu")
        assert made.stride() == torch.empty_like(model).stride() and pinned(made)
    assert pinmem.torch.empty_like(images, torch.int8).untyped_storage().nbytes() == 120
    with pytest.raises(TypeError, match="takes a tensor"):
        pinmem.torch.empty_like([1])


def test_a_slice_gives_tensors_of_every_dtype():
    with pinmem.acquire(1000) as piece, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # some dtypes are experimental
        for dtype in {value for value in vars(torch).values() if isinstance(value, torch.dtype)}:
            made = piece.tensor((3, 5), dtype, offset=16)
            assert (made.shape, made.dtype, made.data_ptr()) == ((3, 5), dtype, piece.address + 16)
            assert made.untyped_storage().nbytes() == 15 * dtype.itemsize
        piece.tensor(dtype=torch.bfloat16, offset=996).fill_(1.5)
        whole = piece.tensor()
        assert bytes(piece)[-5:] == b"\0\xc0\x3f\xc0\x3f"
        assert piece.tensor(offset=1000).shape == (0,) and piece.tensor((), torch.int).item() == 0
    assert (whole.shape, whole[-1], held()) == ((1000,), 0x3F, 2 * MIB)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"shape": 251, "dtype": torch.float32}, "takes 1004 bytes"),
        ({"offset": 1001}, "offset must be"),
        ({"dtype": torch.float32, "offset": 2}, "multiple of 4"),
        ({"dtype": "float32"}, "torch.dtype"),
    ],
)
def test_a_slice_refuses_a_tensor_that_it_cannot_hold(arguments, words):
    with pytest.raises((pinmem.InvalidError, TypeError), match=words):
        pinmem.acquire(1000).tensor(**arguments)


def test_a_read_only_slice_gives_a_fenced_tensor_without_a_warning():
    with pinmem.acquire(8, "weights", persist=True) as piece:
        piece.tensor(dtype=torch.int64).fill_(7)
        piece.publish()

    class Copy:
        done = False

        def query(self):
            return self.done

    torch.set_warn_always(True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            made = pinmem.open("weights").tensor((), torch.int64, fence=Copy)
    finally:
        torch.set_warn_always(False)
    address = made.data_ptr()
    assert made.item() == 7
    del made
    pinmem.torch.empty(0)  # looks at the fences
    assert is_pinned(address)
    Copy.done = True
    pinmem.torch.empty(0)
    assert not is_pinned(address)
