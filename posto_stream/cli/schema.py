"""`posto-stream schema`."""

import json

import click
import msgspec


@click.command("schema")
@click.argument("kind", type=click.Choice(["model", "config"]))
def command(kind: str) -> None:
    """Print the JSON Schema of model or configuration files.

    Editors use it for completion and checks.

    \b
    Example:
      posto-stream schema model > model.schema.json
    """
    from posto_stream.model.schema import ModelFile
    from posto_stream.service.config import Config

    schema = msgspec.json.schema(ModelFile if kind == "model" else Config)
    click.echo(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=2))
