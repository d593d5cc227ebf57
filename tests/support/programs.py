"""Programs that only some tests need. Without its program such a test is skipped, except in CI, where it fails."""

import os
import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright


def program(*names):
    """The path of the first of these that is installed."""
    if path := next(filter(None, map(shutil.which, names)), None):
        return path
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up(f"{names[0]} is not on PATH")


@contextmanager
def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])) as browser,
    ):
        yield browser


def runnable_modules(package):
    """What `python -m` can run in one of the repository's folders."""
    root = Path(package.__file__).parents[1]
    paths = [path for path in (root / package.__name__).rglob("*.py") if '__name__ == "__main__"' in path.read_text()]
    return {".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__main__") for path in paths}
