"""What --json prints."""

import click


def print_json(result: object, *, err: bool = False) -> None:
    from msgspec import json

    # The hook is for numpy's floats.
    click.echo(json.encode(result, enc_hook=float), err=err)
