"""The examples in the manual's pages, and how they are run."""

import os
import re
import subprocess
import sys
from pathlib import Path

DEFAULT_URL = "http://127.0.0.1:8000"
END_OF_BLOCK = "-- end of block --"
# Each language's command, and its statement that marks the end of a block's output.
LANGUAGES = {
    "sh": (["bash", "-eo", "pipefail", "-c"], f"echo '{END_OF_BLOCK}'"),
    "python": ([sys.executable, "-c"], f"print('{END_OF_BLOCK}')"),
}


def blocks(page, url=DEFAULT_URL):
    """Each fenced block's language and text."""
    text = page.read_text(encoding="utf-8").replace(DEFAULT_URL, url)
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def examples(page, language, url=DEFAULT_URL):
    return [code for kind, code in blocks(page, url) if kind == language]


def run_examples(page, replica, directory):
    """Run a page against a service, each language's blocks as one script.

    A `text` block that follows an example quotes its output, and a line of it may be cut short with " …".
    Returns how many such blocks were checked.
    """
    outputs = {language: iter(_outputs(page, language, directory, replica.url)) for language in LANGUAGES}
    checked, printed = 0, None
    for language, text in blocks(page, replica.url):
        if language != "text":
            printed = next(outputs[language]) if language in outputs else None
        elif printed is not None:
            for line in text.splitlines():
                assert _single_spaced(line).removesuffix(" …") in _single_spaced(printed), printed
            checked += 1
    return checked


def _outputs(page, language, directory, url):
    """What each of the language's blocks prints."""
    command, mark = LANGUAGES[language]
    script = "".join(f"{code}{mark}\n" for code in examples(page, language, url))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "DENBAND_URL": url, "COLUMNS": "200"}
    run = subprocess.run([*command, script], cwd=directory, env=env, capture_output=True, text=True)
    everything = run.stdout + run.stderr
    assert run.returncode == 0, everything
    assert not re.search(r'"status": ?[45]\d\d|Falling back', everything), everything
    return run.stdout.split(END_OF_BLOCK)


def _single_spaced(text):
    return " ".join(text.split())
