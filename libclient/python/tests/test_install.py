"""The ways to install. The package that the other tests import came from `pip install CHECKOUT`."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

import pinmem

# The same as the package under test was built with, so that little is compiled again.
SETTINGS = [
    "--config-settings=build-dir=build/python",
    "--config-settings=setup-args=-Dbuildtype=custom",
    "--config-settings=setup-args=-Doptimization=0",
    "--config-settings=setup-args=-Ddebug=false",
]


def run(*command, **options):
    ran = subprocess.run(command, text=True, capture_output=True, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def install_and_use(folder, *arguments):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, *arguments)
    source = "import pinmem; print(pinmem.__file__, pinmem.pin([1, 2]).sum())"
    output = run(sys.executable, "-c", source, env=os.environ | {"PYTHONPATH": str(folder)})
    assert output.split() == [str(folder / "pinmem/__init__.py"), "3"]


def test_a_wheel_holds_the_whole_package_and_nothing_else(tmp_path):
    options = ["--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, *SETTINGS]
    run(sys.executable, "-m", "pip", "wheel", *options, ROOT)
    (wheel,) = tmp_path.glob(f"pinmem-{pinmem.__version__}-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        files = {name for name in archive.namelist() if not re.search(r"dist-info/|/$", name)}
    sources = ROOT / "libclient/python"
    expected = {str(path.relative_to(sources)) for path in sources.glob("pinmem/**/*.*")}
    expected = {name for name in expected if "__pycache__" not in name}
    built = {Path(pinmem._native.__file__).name, "libpinmem-preload.so"}
    assert files == expected | {f"pinmem/{name}" for name in built}
    install_and_use(tmp_path / "site", wheel)


def test_a_git_url_installs_with_an_isolated_build(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    install_and_use(tmp_path, "--no-cache-dir", *SETTINGS, f"git+file://{ROOT}@{commit}")


def test_the_build_and_the_extension_need_only_the_runtimes():
    found = json.loads((ROOT / "build/python/meson-info/intro-dependencies.json").read_text())
    assert {re.sub(r"[-\d.]+$", "", entry["name"]) for entry in found} <= {
        "threads",
        "python",
        "dl",
    }
    needed = re.findall(
        r"NEEDED.*\[(?:lib)?([a-z+_]+)", run("readelf", "-d", pinmem._native.__file__)
    )
    assert {"c"} <= set(needed) <= {"c", "m", "stdc++", "gcc_s", "dl", "pthread", "ld"}
    exported = run("nm", "--dynamic", "--defined-only", pinmem._native.__file__)
    assert "PyInit__native" in exported and "pinmem" not in exported


def test_the_same_build_works_with_numpy_1():
    folder = Path(os.environ.get("PINMEM_TEST_NUMPY1", "/nonexistent"))
    if not (folder / "numpy").is_dir() or np.__version__.startswith("1."):
        pytest.skip("there is no second NumPy to try")
    environment = os.environ | {"PYTHONPATH": f"{folder}:{os.environ['PYTHONPATH']}"}
    version = run(sys.executable, "-c", "import numpy; print(numpy.__version__)", env=environment)
    assert version.startswith("1.")
    tests = [Path(__file__).with_name(name) for name in ("test_arrays.py", "test_slices.py")]
    run(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, env=environment)
