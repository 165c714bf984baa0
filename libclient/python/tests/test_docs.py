"""Runs each example of the Python pages as a script."""

import importlib.util
import re
import subprocess
import sys

import pytest
from support import ROOT

PAGES = ["dataloader.md", "models.md", "python.md", "pytorch.md", "tables.md"]
EXAMPLES = {
    section.splitlines()[0]: re.findall(r"^```python\n(.*?)^```", section, re.S | re.M)
    for page in PAGES
    for section in (ROOT / "docs" / page).read_text().split("\n## ")
    if "```python" in section
}


@pytest.mark.parametrize("title", EXAMPLES)
def test_the_example_runs(title, tmp_path):
    (source,) = EXAMPLES[title]
    for framework in re.findall(r"^import pinmem\.(\w+)", source, re.M):
        if importlib.util.find_spec(framework) is None:
            pytest.skip(f"{framework} is not installed")
    (tmp_path / "example.py").write_text(source)
    ran = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()
