"""`denband report`"""

import click

from denband.cli import _options


@click.command()
@click.argument("placement", default="default")
@_options.url
@_options.key
@_options.as_json
def command(placement: str, url: str, key: str | None, as_json: bool) -> None:
    """Say whether the bandit would do better than the ranker that it shadows in PLACEMENT."""
    import msgspec

    from denband.client import Client
    from denband.evaluation import tables
    from denband.evaluation.report import PlacementReport

    with Client(url, key=key) as client:
        report = msgspec.convert(client.report(placement), PlacementReport)
    if as_json:
        click.echo(msgspec.json.encode(report))
    else:
        tables.show([tables.headline(placement, report)], tables.report_tables(report))
