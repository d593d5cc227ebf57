import os
import subprocess
import sys

import pytest
from llvmlite.binding import get_host_cpu_features

from denband.machine_code import MOST_BYTES
from denband.processors import PORTABLE_PROCESSOR, runs_portable_code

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


def run(package, **variables):
    """What a new process computes, and whether it took the machine code from the cache."""
    script = "from scratch.caller import answer; print(answer(10), len(answer.stats.cache_hits))"
    env = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache"), **variables}
    result, hits = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=package.parent, env=env).split()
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


def test_a_full_cache_loses_the_code_that_was_used_longest_ago(package):
    assert run(package) == (21, False)
    (used,) = package.parent.glob("cache/denband/*")
    old, newer, foreign = (used.with_name(name) for name in (f"old-{0:08}-{0:024}", f"new-{0:08}-{0:024}", "notes"))
    for seconds, file in enumerate([foreign, used, old, newer]):
        if file != used:
            file.touch()
            os.truncate(file, MOST_BYTES // 2)
        os.utime(file, (seconds, seconds))
    assert run(package) == (21, True)
    edit(package / "constants.py", "2", "3")
    assert run(package) == (31, False)
    assert [file.exists() for file in (used, newer, foreign, old)] == [True, True, True, False]


@pytest.mark.skipif(not runs_portable_code(get_host_cpu_features().flatten()), reason="this processor is too old")
def test_portable_code_is_used_on_this_processor_unless_it_is_damaged(package):
    assert run(package, NUMBA_CPU_NAME=PORTABLE_PROCESSOR, NUMBA_CPU_FEATURES="") == (21, False)
    assert run(package) == (21, True)
    (file,) = package.parent.glob("cache/denband/*")
    file.write_bytes(file.read_bytes()[:-100])
    assert run(package) == (21, False)


@pytest.mark.skipif(PORTABLE_PROCESSOR == "generic", reason="every processor of this architecture runs it")
def test_portable_code_is_kept_from_a_processor_that_lacks_an_instruction():
    assert not runs_portable_code(get_host_cpu_features().flatten().replace("+fma,", "-fma,"))


def test_an_unwritable_cache_gives_way_to_a_temporary_one_unless_others_can_write_there(package, tmp_path):
    nowhere = {"NUMBA_CACHE_DIR": os.devnull, "TMPDIR": str(tmp_path)}
    assert run(package, **nowhere) == (21, False)
    assert run(package, **nowhere) == (21, True)
    (tmp_path / f"denband-compiled-{os.geteuid()}").chmod(0o777)
    assert run(package, **nowhere) == (21, False)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_code_that_another_user_has_left_in_the_cache_is_not_run(package):
    assert run(package) == (21, False)
    (file,) = package.parent.glob("cache/denband/*")
    os.chown(file, 54_321, -1)
    assert run(package) == (21, False)
