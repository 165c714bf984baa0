"""The recipes of docs/models.md, as they are written, on models from the Hugging Face Hub."""

import inspect
import json
import re

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from support import ROOT, Daemon, start_python, wait_until

import pinmem
import pinmem.torch

SMOL, DISTIL = "HuggingFaceTB/SmolLM2-135M", "distilbert/distilgpt2"
PAGE = (ROOT / "docs/models.md").read_text()
RECIPES = dict(
    zip(
        ["transformers", "assign"], re.findall(r"^```py\n(.*?)^```", PAGE, re.S | re.M), strict=True
    )
)
TOKENS = [[1, 504, 3575, 282, 4649, 314]]


@pytest.fixture(scope="module")
def model_daemon():
    with Daemon('[[pool]]\nsize = "1G"\nnodes = [0]\ncuda = "off"\n') as running:
        yield running


@pytest.fixture(autouse=True)
def empty_pool(model_daemon, monkeypatch):
    monkeypatch.setenv("PINMEM_SOCKET", model_daemon.socket)
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    pinmem.configure()
    yield
    pinmem.remove_matching("*")
    monkeypatch.undo()
    pinmem.configure()


def folder_of(name):
    return snapshot_download(name, allow_patterns=["*config.json", "model*.safetensors*"])


def logits_of(model):
    with torch.no_grad():
        return model(torch.tensor(TOKENS)).logits


def plain_model(name, dtype):
    """With tensors as aligned as ours, since the kernels' rounding depends on that."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder_of(name), dtype=dtype)
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()
    return model


def extents_under(model):
    """The inodes of the extents that hold the parameters. Fails for one that is elsewhere."""
    with open("/proc/self/maps") as maps:
        rows = [line.split() for line in maps if "/memfd:pinmem" in line]
    spans = {tuple(int(end, 16) for end in row[0].split("-")): row for row in rows}
    inodes = set()
    for name, parameter in model.named_parameters():
        found = [row for (low, high), row in spans.items() if low <= parameter.data_ptr() < high]
        assert found and found[0][1] == "r--s", f"{name} is not in a read-only slice"
        inodes.add(found[0][4])
    return sorted(inodes)


@pytest.mark.parametrize("name", [SMOL, DISTIL])
def test_the_tensors_are_those_of_safetensors(name):
    ours = pinmem.torch.load_safetensors(folder_of(name))
    theirs = load_file(f"{folder_of(name)}/model.safetensors")
    assert list(ours) == list(theirs)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    ("name", "dtype"), [(SMOL, torch.bfloat16), (SMOL, torch.float32), (DISTIL, torch.float32)]
)
def test_a_recipe_gives_the_same_logits_from_parameters_in_the_slice(recipe, name, dtype):
    names = {}
    exec(RECIPES[recipe], names)
    del names["model"]
    model = names["load_model"](name, dtype)
    assert extents_under(model)
    assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert torch.equal(logits_of(model), logits_of(plain_model(name, dtype)))


def test_a_model_that_transformers_has_sharded_loads_from_its_folder(tmp_path):
    plain = plain_model(SMOL, torch.bfloat16)
    plain.save_pretrained(tmp_path, max_shard_size="100MB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    weights = pinmem.torch.load_safetensors(tmp_path)
    model = type(plain).from_pretrained(None, config=plain.config, state_dict=weights)
    assert extents_under(model)
    assert torch.equal(logits_of(model), logits_of(plain))


@pytest.mark.parametrize(
    ("recipe", "name", "dtype"),
    [("transformers", SMOL, torch.bfloat16), ("assign", DISTIL, torch.float32)],
)
def test_three_processes_run_on_one_copy(recipe, name, dtype):
    expected = logits_of(plain_model(name, dtype))[0, -1, :16].tolist()
    source = "\n".join(
        [
            RECIPES[recipe],
            f"import json; TOKENS = {TOKENS}",
            *map(inspect.getsource, (logits_of, extents_under)),
            "logits = logits_of(model)[0, -1, :16].tolist()",
            "print(json.dumps([extents_under(model), logits]), flush=True)",
            "input()",
        ]
    )
    workers = [start_python(source) for _ in range(3)]
    try:
        reports = [json.loads(w.stdout.readline() or pytest.fail(w.stderr.read())) for w in workers]
        assert reports == [[reports[0][0], expected]] * 3
        (copy,) = pinmem.list()
        assert copy.holders == 3
        wait_until(lambda: pinmem.stats().leased_bytes == copy.mapped_bytes)
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
