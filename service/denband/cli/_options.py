"""Options and types that several commands share."""

from pathlib import Path

import click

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
