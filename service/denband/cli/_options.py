"""Options and types that several commands share."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

_AGO = re.compile(r"(\d+(?:\.\d+)?) ?(s|sec|second|m|min|minute|h|hour|d|day)s?(?: ago)?")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}


def moment(given: str) -> datetime:
    """A time as people type it."""
    text = given.strip()
    try:
        # "5ms" is no plural of minutes.
        if (ago := _AGO.fullmatch(text)) and "ms" not in text:
            return datetime.now(UTC) - timedelta(seconds=float(ago[1]) * _UNIT_SECONDS[ago[2][0]])
        read = datetime.now(UTC) if text == "now" else datetime.fromisoformat(text.upper().replace(" UTC", "Z"))
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f'{given!r} is not a time such as "2027-01-04 09:30", 2027-01-04T09:30+01:00 or 2h'
        ) from None
    return read.replace(tzinfo=read.tzinfo or UTC)


def one_placement(argument: str | None, option: str | None) -> str:
    """For a command that takes it either way."""
    if argument is not None and option not in (None, argument):
        raise click.UsageError(f"PLACEMENT is {argument!r}, but --placement is {option!r}; give one of them")
    return next(name for name in (argument, option, "default") if name is not None)


FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

url = click.option("--url", envvar="DENBAND_URL", default="http://127.0.0.1:8000", help="The running service.")
key = click.option(
    "--key",
    envvar=["DENBAND_KEY", "DENBAND_ADMIN_KEY", "DENBAND_READ_KEY"],
    show_envvar=True,
    help="Its key, if it has keys.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
redis_url = click.option(
    "--redis-url", envvar="DENBAND_REDIS_URL", show_envvar=True, help="Keep all state in this Redis."
)
data_dir = click.option(
    "--data-dir",
    envvar="DENBAND_DATA_DIR",
    show_envvar=True,
    type=FOLDER,
    default="denband-data",
    help="With no Redis URL, keep all state in a SQLite file here.",
)
