"""Results as a table and a plot."""

from pathlib import Path

from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table

from loadtest.throughput.trials import DENBAND, PEER, PEER_WITH_REDIS, Result

_COLOURS = {DENBAND: "#2563eb", PEER: "#9ca3af", PEER_WITH_REDIS: "#4b5563"}


def print_table(results: list[Result]) -> None:
    peers = {result.workload: result.cpu_microseconds for result in results if result.contender == PEER}
    columns = {
        "Workload": lambda result: result.workload,
        "Contender": lambda result: result.contender,
        "CPU µs a pair": lambda result: _figure(result.cpu_microseconds),
        "VW ÷ this": lambda result: (peer := peers.get(result.workload)) and f"{peer / result.cpu_microseconds:.1f}×",
        "Pairs a second": lambda result: _figure(result.pairs_per_second),
        "p50 / p99 ms": lambda result: _pair(result.latency),
        "Fresh p50 / p99 ms": lambda result: _pair(result.freshness),
        "Worker MB": lambda result: _figure(result.megabytes),
        "Idle CPU": lambda result: result.idle_share is not None and f"{result.idle_share:.1%}",
        "AOF bytes a pair": lambda result: _figure(result.bytes_per_pair),
    }
    used = {title: cell for title, cell in columns.items() if any(map(cell, results))}
    table = Table(*used)
    for result in results:
        table.add_row(*(cell(result) or "" for cell in used.values()))
    Console(width=170).print(table)


def save_plot(results: list[Result], path: Path) -> None:
    """Throughput, on the workloads where there is a peer to compare with if there are any."""
    compared = {result.workload for result in results if result.contender == PEER}
    shown = [each for each in results if not compared or (each.workload in compared and each.contender in _COLOURS)]
    workloads = list(dict.fromkeys(result.workload for result in shown))
    contenders = list(dict.fromkeys(result.contender for result in shown))
    figure = Figure(figsize=(8, 1 + 0.7 * len(workloads)), layout="constrained")
    axes = figure.subplots()
    thickness = 0.8 / len(contenders)
    for place, contender in enumerate(contenders):
        own = [result for result in shown if result.contender == contender]
        rows = [workloads.index(result.workload) - 0.4 + (place + 0.5) * thickness for result in own]
        rates = [result.pairs_per_second for result in own]
        bars = axes.barh(rows, rates, thickness, label=contender, color=_COLOURS.get(contender))
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8)
    axes.set_yticks(range(len(workloads)), workloads)
    axes.invert_yaxis()
    axes.set_xlabel("recommend + feedback pairs a second")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=100)


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def _pair(values: tuple[float, float] | None) -> str:
    return "" if values is None else "{:.1f} / {:.1f}".format(*values)
