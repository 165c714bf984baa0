"""NVIDIA's runtimes receive the hooks.

A runtime cannot start on the test driver, which lacks the undocumented tables. But by then it has
looked up the driver's functions, so these tests read the pointers out of its variables.
"""

import subprocess
from pathlib import Path

import pytest
from outside import PACKAGES, PROGRAMS, PYTHON, VENV

FOLDERS = {
    "11.8": PACKAGES / "runtime-11/nvidia/cuda_runtime/lib",
    "12": PACKAGES / "runtime-12/nvidia/cuda_runtime/lib",
    "13": next(VENV.glob("lib/*/site-packages/nvidia/cu13/lib")),
}
NEEDED = {
    "cuMemHostAlloc",
    "cuMemFreeHost",
    "cuMemHostGetFlags",
    "cuMemHostRegister_v2",
    "cuMemHostUnregister",
}
START_CUPY = """
from cupy_backends.cuda.api import runtime
try:
    runtime.free(0)
except runtime.CUDARuntimeError as error:
    print(error.status, flush=True)
input()
"""


def mappings(pid):
    """Start, end, mode and path of each."""
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, mode, _, _, _, *path = line.split(maxsplit=5)
        yield *(int(address, 16) for address in span.split("-")), mode, "".join(path)


def variables(pid, module):
    """Every word in the module's data, and in the zeroed data that follows it."""
    words, inside = set(), False
    with open(f"/proc/{pid}/mem", "rb") as memory:
        for start, end, mode, path in mappings(pid):
            if mode.startswith("rw") and (module in path or (inside and not path)):
                memory.seek(start)
                words.update(memoryview(memory.read(end - start)).cast("P"))
            inside = module in path
    return words


def functions(pid, library):
    """The addresses of what a loaded library exports."""
    base, path = next((start, path) for start, _, _, path in mappings(pid) if library in path)
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
    return {name: base + int(at, 16) for at, _, name in map(str.split, symbols.splitlines())}


def held(pid, module, library):
    """The names of the library's functions to which the module has pointers."""
    words = variables(pid, module)
    return {name for name, address in functions(pid, library).items() if address in words}


def check(start, command, module):
    plain, preloaded = (start(command, hooked) for hooked in (False, True))
    code = plain.stdout.readline()
    assert code, plain.stderr.read()
    assert preloaded.stdout.readline() == code
    wanted = held(plain.pid, module, "libcuda.so")
    hooked = wanted & functions(preloaded.pid, "libpinmem-preload").keys()
    assert hooked >= NEEDED
    assert any(name.startswith("cuDevicePrimaryCtxReset") for name in hooked)
    assert held(preloaded.pid, module, "libpinmem-preload") >= hooked
    assert held(preloaded.pid, module, "libcuda.so") == wanted - hooked


def link(program, *libraries):
    subprocess.run(["cc", PROGRAMS / "start_runtime.c", *libraries, "-o", program], check=True)
    return [program]


@pytest.mark.parametrize("version", FOLDERS)
def test_a_shared_runtime_has_the_hooks_in_place_of_the_drivers_functions(start, tmp_path, version):
    (library,) = FOLDERS[version].glob("libcudart.so.*")
    check(start, link(tmp_path / "shared", library, f"-Wl,-rpath,{library.parent}"), library.name)


@pytest.mark.parametrize("version", ["12", "13"])
def test_so_has_a_static_one_in_a_program(start, tmp_path, version):
    program = tmp_path / "static"
    archive = FOLDERS[version] / "libcudart_static.a"
    check(start, link(program, archive, "-pthread", "-ldl", "-lrt"), str(program))


def test_so_has_the_static_11_8_in_cupy(start):
    module = "cupy_backends/cuda/api/runtime."
    check(start, [PYTHON, "-c", START_CUPY], module)
