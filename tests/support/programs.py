"""Programs that only some tests need. Without its program such a test is skipped, except in CI, where it fails."""

import os
import shutil
from contextlib import closing, contextmanager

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
