import click

from denband.cli import _options
from denband.cli._json import print_json


@click.command("report")
@click.argument("placement", default="default")
@click.option("--placement", "named", help="The same as PLACEMENT.")
@_options.url
@_options.key
@_options.as_json
def command(placement: str, named: str | None, url: str, key: str | None, as_json: bool) -> None:
    """Say whether the bandit would do better than the ranker that it shadows in PLACEMENT."""
    import msgspec

    from denband.cli import _terminal
    from denband.cli._service import require_placement
    from denband.client import Client
    from denband.evaluation import tables
    from denband.evaluation.report import PlacementReport

    placement = named or placement
    with Client(url, key=key) as client:
        require_placement(client, placement)
        report = msgspec.convert(client.report(placement), PlacementReport)
    if as_json:
        print_json(report)
    else:
        _terminal.print_report([tables.headline(placement, report)], tables.report_tables(report))
