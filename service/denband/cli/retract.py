import time
from datetime import datetime
from typing import TYPE_CHECKING, Any, TextIO

import click

from denband.cli import _options
from denband.cli._json import print_json
from denband.errors import UnavailableError

if TYPE_CHECKING:
    from denband.client import Client

POLL_SECONDS = 0.2
# A job outlives its worker, so the command waits this long for another to answer.
PATIENCE_SECONDS = 60


@click.command("retract")
@click.argument("placement", required=False)
@click.option("--placement", "named", help='The same as PLACEMENT, which is "default" if left out.')
@click.option("--since", type=_options.moment, metavar="TIME", help="Decisions made from then on.")
@click.option("--until", type=_options.moment, metavar="TIME", help="Decisions made before then.")
@click.option("--group", "groups", multiple=True, help="Decisions of this group. It may be repeated.")
@click.option("--arm", "arms", multiple=True, help="Decisions that showed this arm, in any slot. It may be repeated.")
@click.option("--decision-id", "ids", multiple=True, help="This decision. It may be repeated.")
@click.option("--ids-from", type=click.File(encoding="utf-8-sig"), help="A file with a decision id on each line, or -.")
@click.option("--dry-run", is_flag=True, help="Only count, and say whether all of it can be undone.")
@click.option("--partial", is_flag=True, help="Go on even if the kept log does not reach back far enough.")
@_options.url
@_options.key
@_options.as_json
def command(
    placement: str | None,
    named: str | None,
    since: datetime | None,
    until: datetime | None,
    groups: tuple[str, ...],
    arms: tuple[str, ...],
    ids: tuple[str, ...],
    ids_from: TextIO | None,
    dry_run: bool,
    partial: bool,
    url: str,
    key: str | None,
    as_json: bool,
) -> None:
    """Undo the decisions in PLACEMENT that meet every filter, and all that they taught. It cannot be reversed.

    A TIME is such as "2027-01-04 09:30", in UTC unless it has a zone, or such as 90m, 2h or 3d ago.
    If the service has keys, this needs the admin key.
    """
    from denband.cli import _terminal
    from denband.cli._service import require_placement
    from denband.client import Client

    listed = [line.strip() for line in ids_from if line.strip()] if ids_from else []
    if ids_from and not listed:
        raise click.BadParameter("it holds no ids", param_hint="--ids-from")
    if not (since or until or groups or arms or ids or listed):
        raise click.UsageError("give at least one of --since, --until, --group, --arm, --decision-id and --ids-from")
    placement = _options.one_placement(placement, named)
    with Client(url, key=key) as client:
        require_placement(client, placement)
        begun = client.retract(
            placement,
            since=since,
            until=until,
            groups=groups or None,
            arms=arms or None,
            decision_ids=[*ids, *listed] or None,
            dry_run=dry_run,
            partial=partial,
            wait_seconds=0,
        )
        result = _followed(client, placement, begun)
    is_done = result["status"] == "done"
    if as_json:
        print_json(result)
    elif is_done or dry_run:
        _terminal.print_report(_in_words(result, since, until))
    if not is_done:
        raise click.ClickException(result["detail"])


def _followed(client: "Client", placement: str, result: dict[str, Any]) -> dict[str, Any]:
    """The result, once the job is over."""
    from denband.cli import _terminal

    answered_at, goes_on = time.monotonic(), f"Retraction {result['id']} goes on in the service"
    with _terminal.progress() as progress:
        bar = progress.add_task("", total=1)
        try:
            while result["status"] in ("checking", "running"):
                is_running = result["status"] == "running"
                stage = f"Retracting {result['decisions']:,} decisions" if is_running else "Checking"
                progress.update(bar, description=stage, completed=result["progress"])
                time.sleep(POLL_SECONDS)
                try:
                    result, answered_at = client.retraction(placement, result["id"]), time.monotonic()
                except UnavailableError as error:
                    if time.monotonic() > answered_at + PATIENCE_SECONDS:
                        raise click.ClickException(f"{error}. {goes_on} once that runs") from error
        except KeyboardInterrupt:
            raise click.ClickException(f"Stopped watching. {goes_on}") from None
    return result


def _in_words(result: dict[str, Any], since: datetime | None, until: datetime | None) -> list[str]:
    bounds = (("from", since), ("before", until))
    made = " and ".join(f"{word} {moment.isoformat(' ', 'seconds')}" for word, moment in bounds if moment)
    lines = [
        f"{'Would retract' if result['dry_run'] else 'Retracted'} {result['decisions']:,} decision(s)"
        f"{made and f' made {made}'}, in {result['groups']:,} group(s).",
        f"They had taught {result['rewards']:,} reward(s), and {result['waiting']:,} were still waiting.",
    ]
    if unknown := result["unknown_ids"]:
        lines += [f"No kept decision that matches has {len(unknown):,} of the ids:", *(f"  {each}" for each in unknown)]
    lines += [f"Group {each['group']} can be undone only from {each['since']} on." for each in result["out_of_reach"]]
    if result["detail"] and result["status"] == "done":
        lines.append(f"{result['detail']}.")
    return lines
