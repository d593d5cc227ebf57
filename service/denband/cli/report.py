import click

from denband.cli import _options
from denband.cli._json import print_json


@click.command("report")
@click.argument("placement", required=False)
@click.option("--placement", "named", help='The same as PLACEMENT, which is "default" if left out.')
@click.option("--group", help="Only this group.")
@_options.url
@_options.key
@_options.as_json
def command(
    placement: str | None, named: str | None, group: str | None, url: str, key: str | None, as_json: bool
) -> None:
    """Say whether the bandit does better than the existing ranker in PLACEMENT, and which arms win."""
    import msgspec

    from denband.cli import _terminal
    from denband.cli._service import require_placement
    from denband.client import Client
    from denband.evaluation import tables
    from denband.evaluation.arms.standings import Standings
    from denband.evaluation.report import PlacementReport

    placement = _options.one_placement(placement, named)
    with Client(url, key=key) as client:
        require_placement(client, placement)
        standings = client.arms(placement, group)
        found = client.report(placement)
    if group is not None:
        # A group that has had no decision with `logged` is not in the report.
        found = found["groups"].get(group, {"recent": {"since": found["recent"]["since"]}})
    report = msgspec.convert(found, PlacementReport)
    if as_json:
        print_json(msgspec.structs.asdict(report) | {"standings": standings})
        return
    winners = msgspec.convert(standings, Standings)
    name = placement if group is None else f"{placement}, {group}"
    _terminal.print_report([tables.headline(name, report)], tables.report_tables(report) + tables.arm_tables(winners))
    if lines := [effect.description for effect in winners.effects] + winners.notes:
        _terminal.print_report(["", *lines])
