import subprocess
import sys

import pytest

MODULES = {
    "__init__": "",
    "constants": "FACTOR = 2\n",
    "helpers": """
from denband.compiled import kernel
from scratch import constants

@kernel
def scaled(value):
    return constants.FACTOR * value
""",
    "caller": """
from denband.compiled import compiled
from scratch.helpers import (
    scaled,
)

@compiled()
def answer(value):
    return scaled(value) + 1
""",
    "unrelated": "",
}


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "scratch"
    folder.mkdir()
    for name, source in MODULES.items():
        (folder / f"{name}.py").write_text(source)
    return folder


def run(package):
    """What a new process computes, and whether it took the machine code from the cache."""
    script = "from scratch.caller import answer; print(answer(10), len(answer.stats.cache_hits))"
    result, hits = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=package.parent).split()
    return int(result), hits == b"1"


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_cached_code_is_used_until_something_that_it_builds_in_is_edited(package):
    assert run(package) == (21, False)
    edit(package / "unrelated.py", "", "FACTOR = 5\n")
    assert run(package) == (21, True)
    edit(package / "constants.py", "2", "3")
    assert run(package) == (31, False)
    edit(package / "helpers.py", "* value", "+ value")
    assert run(package) == (14, False)
