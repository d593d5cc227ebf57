"""The CPU time and peak memory of `denband replay`, on JSON Lines with 10 candidates of 10 features."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click

from benchmarks.environments.logs import linear_rows, write_lines
from loadtest.options import run_program, runs_option

# The unit of `ru_maxrss`.
MEMORY_UNIT_BYTES = 1 if sys.platform == "darwin" else 1_024


def replay(log: Path) -> tuple[float, float]:
    """CPU seconds, and peak megabytes."""
    command = [sys.executable, "-m", "denband", "replay", log, "--json"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException("denband replay failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * MEMORY_UNIT_BYTES / 1e6


@click.command(help=__doc__)
@click.option("--decisions", "sizes", type=click.IntRange(1), multiple=True, default=(10, 100_000))
@runs_option
def main(sizes: tuple[int, ...], runs: int) -> None:
    click.echo(f"{'decisions':>10}{'CPU seconds':>13}{'peak MB':>9}")
    for size in sizes:
        with TemporaryDirectory() as folder:
            log = write_lines(Path(folder) / "log.jsonl", linear_rows(size))
            seconds, megabytes = zip(*(replay(log) for _ in range(runs)), strict=True)
        click.echo(f"{size:10,}{median(seconds):13.1f}{median(megabytes):9.0f}")


if __name__ == "__main__":
    run_program(main)
