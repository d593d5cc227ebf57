"""How often changes of taste are announced, with named features and with the same features as one-hot lists.

A shop's favourite alternates between two products or categories for four seasons, and a tenth of the choices are
random. The last column counts announcements when the favourite never changes. `benchmarks.streams` also counts the
changes found on each of its streams.
"""

import click

from benchmarks import scoring
from benchmarks.environments.seasons import RETURNS, SHOPS, TURNS, Shop, total

# Tuning used the seeds below these.
SEEDS = range(200, 220)


def figures(shop: Shop, seeds: range, named: bool) -> str:
    changing, flat = total(shop, seeds, named=named), total(shop, seeds, named=named, flat=True)
    announced, reused = changing.announced / (TURNS * len(seeds)), changing.reused / (RETURNS * len(seeds))
    return f"{announced:10.0%}{reused:8.0%}{changing.regret / len(seeds):13.0f}{flat.all_changes:7.0f}"


@click.command(help=__doc__)
@scoring.seeds_option
@scoring.first_seed_option
def main(**departures: int | None) -> None:
    seeds = scoring.Size(**departures).seeds_for(SEEDS)
    click.echo(f"{'shop':42}{'features':8}{'announced':>10}{'reused':>8}{'clicks lost':>13}{'false':>7}")
    for name, shop in SHOPS.items():
        for form in ("named", "one-hot"):
            click.echo(f"{name:42}{form:8}{figures(shop, seeds, named=form == 'named')}")


if __name__ == "__main__":
    main()
