import math
import signal
from collections import deque
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

import click

from denband.cli import _options
from denband.cli._json import print_json

if TYPE_CHECKING:
    from denband.demo.story import Announcement

MOST_ANNOUNCEMENTS = 10_000
# A shop would give up far sooner, but a demo should survive a busy laptop.
PATIENCE_SECONDS = 10

_HEADINGS = {
    "shift": ("tastes shift", "bright_black"),
    "change": ("change detected", "yellow"),
    "reuse": ("taste recognised", "cyan"),
    "level": ("level shift", "red"),
    "verdict": ("verdict", "green"),
    "outage": ("outage", "red"),
}


@click.command("demo")
@click.option("--url", help="Send the shop's traffic to this running service, and start none. Needs its admin key.")
@_options.key
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="For its own service; another if taken.")
@click.option("--seconds", type=click.FloatRange(0, min_open=True), help="Stop after this long.  [default: at Ctrl-C]")
@click.option("--rate", type=click.FloatRange(1), default=500.0, help="The most decisions a second.")
@click.option("--seed", type=int, default=0, help="For the shoppers.")
@_options.as_json
def command(
    url: str | None, key: str | None, port: int, seconds: float | None, rate: float, seed: int, as_json: bool
) -> None:
    """Watch the service follow a simulated shop whose tastes shift and return."""
    import httpx

    from denband.client import Client
    from denband.demo.scratch import scratch_service
    from denband.demo.story import PLACEMENT, ROLLOUT, Story

    def say(text: str) -> None:
        click.echo(text, err=as_json)

    # Being terminated cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    told: deque[Announcement] = deque(maxlen=MOST_ANNOUNCEMENTS)
    with ExitStack() as stack:
        # With a transport given, no proxy from the environment comes between the demo and its own service.
        transport = None if url else httpx.HTTPTransport()
        if url is None:
            say("Starting a service on scratch state. The very first start compiles the learner: allow a minute.")
            url = stack.enter_context(scratch_service(port))
        client = stack.enter_context(Client(url, key=key, timeout=PATIENCE_SECONDS, transport=transport))
        story = Story(client, seed)
        say(f"\nWatch it live at {click.style(url.rstrip('/') + '/#placement=' + PLACEMENT, bold=True)}\n")
        say(f"Three cities shop. The bandit serves {ROLLOUT:.0%} of shoppers, and shadows the old ranker for the rest.")
        with suppress(KeyboardInterrupt):
            say("The service is told only what was clicked and ordered. Ctrl-C stops.\n")
            for news in story.run(rate, seconds or math.inf):
                told.append(news)
                say(_line(news))
    if as_json:
        result = {"placement": PLACEMENT, "decisions": story.decisions, "report": story.report, "events": list(told)}
        print_json(result)
    else:
        say(f"\n{story.decisions:,} decisions. {story.report.get('reason', '')}")


def _line(news: "Announcement") -> str:
    heading, colour = _HEADINGS[news.kind]
    return f"{news.seconds:6.1f} s  {click.style(f'{heading:<16}', fg=colour)} {news.group or 'all':<7} {news.text}"
