"""pinmem.torch.DataLoader under the libraries that rebuild loaders, and what is slow to import."""

import importlib
import os
import pickle
from unittest import mock

import accelerate
import lightning
import pytest
import torch
from loader_support import Filled, Stream, assert_same, is_whole
from support import ROOT, Daemon, is_pinned
from torchvision import tv_tensors
from transformers import BatchEncoding

import pinmem
from pinmem.torch import DataLoader

pytestmark = pytest.mark.filterwarnings("error::pinmem.UnpinnedWarning")


@pytest.fixture(scope="module", autouse=True)
def pool():
    with Daemon('[[pool]]\nsize = "192M"\nnodes = [0]\ncuda = "off"\n') as running:
        pinmem.configure(socket=running.socket)
        yield
        pinmem.configure()


class Watcher(lightning.LightningModule):
    """Makes its loaders in hooks, where Lightning records their arguments."""

    def __init__(self, **options):
        super().__init__()
        self.weight, self.options, self.seen = torch.nn.Parameter(torch.ones(1)), options, []

    def train_dataloader(self):
        return DataLoader(Filled([1000] * 8), batch_size=2, when_full="wait", **self.options)

    val_dataloader = predict_dataloader = train_dataloader

    def training_step(self, batch):
        loader = self.trainer.train_dataloader
        assert type(loader) is DataLoader and loader.when_full == "wait" and is_whole(batch)
        assert isinstance(loader.sampler, torch.utils.data.DistributedSampler)
        self.seen += batch[1].tolist()
        return self.weight * batch[0].float().mean()

    def validation_step(self, batch):
        assert is_whole(batch)

    def predict_step(self, batch):
        return is_whole(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.parametrize("in_hooks", [True, False])
@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "persistent_workers": True}], ids=str)
@mock.patch.dict(os.environ)  # or Accelerate would take this process for a rank
def test_lightning_rebuilds_it_around_a_distributed_sampler(options, in_hooks):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", devices=1, max_epochs=2, **quiet)
    model = Watcher(**options)
    given = [] if in_hooks else [model.train_dataloader()]
    trainer.fit(model, *given)
    assert sorted(model.seen) == sorted(2 * list(range(8)))
    assert trainer.predict(model, *given) == [True] * 4
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("pin_memory", [False, True])
def test_accelerate_keeps_the_workers_slices(pin_memory):
    accelerator = accelerate.Accelerator(cpu=True)
    loader = DataLoader(Filled([1000] * 8), 2, num_workers=2, pin_memory=pin_memory)
    prepared = accelerator.prepare(loader)
    assert [is_whole(batch) for batch in prepared] == [True] * 4
    rest = accelerator.skip_first_batches(prepared, 3)
    assert [is_whole(batch) and batch[1].tolist() for batch in rest] == [[6, 7]]
    assert pinmem.stats().process_bytes == 0  # so the workers have pinned them


@pytest.mark.parametrize("dataset", [Filled([9] * 16), Stream()], ids=["map", "iterable"])
def test_accelerate_gives_a_rank_the_same_share(dataset):
    accelerate.PartialState(cpu=True)

    def share(kind):
        torch.manual_seed(0)
        loader = kind(dataset, 2, num_workers=2)
        return list(accelerate.data_loader.prepare_data_loader(loader, None, 2, 1))

    assert_same(share(DataLoader), share(torch.utils.data.DataLoader))


@pytest.mark.parametrize("dispatch", [None, False])
def test_accelerate_copies_an_iterable_data_sets_batches_unless_told_not_to(dispatch):
    settings = accelerate.DataLoaderConfiguration(dispatch_batches=dispatch)
    accelerator = accelerate.Accelerator(cpu=True, dataloader_config=settings)
    prepared = accelerator.prepare(DataLoader(Stream(), 2, num_workers=1))
    assert [is_pinned(rows.data_ptr()) for rows, _ in prepared] == [dispatch is False] * 2


def test_accelerate_pins_without_workers_too():
    class Collator:
        def __call__(self, samples):
            return torch.utils.data.default_collate(samples[: self.most])

    accelerator, collator = accelerate.Accelerator(cpu=True), Collator()
    loader = DataLoader(Filled([1000] * 8), 2, collate_fn=collator)
    prepared = accelerator.prepare(loader)
    prepared.collate_fn.most = 1
    assert loader.collate_fn is collator and collator.most == prepared.collate_fn.most == 1
    assert [is_whole(batch) and batch[1].tolist() for batch in prepared] == [[0], [2], [4], [6]]
    assert [is_whole(batch) for batch in accelerator.skip_first_batches(prepared, 3)] == [True]
    twin = pickle.loads(pickle.dumps(accelerator.prepare(DataLoader(Filled([9] * 4), 2))))
    assert [is_whole(batch) for batch in twin] == [True] * 2


@pytest.mark.parametrize("workers", [0, 1])
def test_other_libraries_batches_keep_their_kind(workers):
    def collate(rows):
        return (
            tv_tensors.BoundingBoxes([[1, 1, 3, 3]], format="XYXY", canvas_size=(10, 10)),
            BatchEncoding({"input_ids": torch.cat(rows)}),
            torch.nested.nested_tensor(rows, layout=torch.jagged),
        )

    rows = [torch.ones(2), torch.ones(3)]
    ((boxes, encoding, jagged),) = DataLoader(rows, 2, num_workers=workers, collate_fn=collate)
    assert_same(boxes, collate(rows)[0])
    assert type(encoding) is BatchEncoding and is_pinned(encoding.input_ids.data_ptr())
    assert [len(row) for row in jagged.unbind()] == [2, 3] and is_pinned(jagged.values().data_ptr())


def test_a_fork_server_starts_workers_that_pin():
    options = {"multiprocessing_context": "forkserver", "persistent_workers": True}
    loader = DataLoader(Filled([300_000] * 8), 2, num_workers=1, **options)
    assert [is_whole(batch) for _ in range(2) for batch in loader] == [True] * 8
    assert pinmem.stats().process_bytes == 0


def test_the_gpu_kits_training_loop_runs_on_the_cpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/gpu/kit")
    note = importlib.import_module("check").race_training("cpu", batch_size=2, steps=8)
    assert "pinmem" in note and "failed" not in note
