"""Programs that only some tests need. Such a test is skipped without its program."""

import shutil
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import sync_playwright


def program(*names):
    """The path of the first of these that is installed."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not on PATH")


@contextmanager
def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])) as browser,
    ):
        yield browser
