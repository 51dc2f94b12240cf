"""The `posto-stream` command: finds the subcommand, and turns failures into exit statuses."""

import sys
import traceback
from importlib import import_module

import click

from posto_stream.errors import InputError, printable, suggestion

BAD_INPUT, INTERNAL_FAILURE, INTERRUPTED = 2, 4, 130

COMMANDS = {
    "demo": "demo", "run": "run", "replay": "replay", "control": "control",
    "behavior": "behavior", "generateLog": "generate_log", "checkSafety": "check_safety", "verify": "verify",
    "fit": "fit", "backtest": "backtest", "robustness": "robustness", "falsify": "falsify",
    "query": "query", "infer": "infer", "prove": "prove", "step": "step", "graph": "graph",
    "schema": "schema",
}  # fmt: skip
"""Each command's module in this package, which defines `command`."""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = COMMANDS.get("behavior" if cmd_name == "behaviour" else cmd_name)
        return import_module(f"posto_stream.cli.{module}").command if module else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Whole sentences, wrapped, where click would cut each off at the line's end."""
        commands = ((name, self.get_command(ctx, name)) for name in COMMANDS)
        with formatter.section("Commands"):
            formatter.write_dl([(name, each.get_short_help_str(200)) for name, each in commands if each])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing and self.get_command(ctx, args[0]) is None:
            ctx.fail(f"unknown command {args[0]!r}{suggestion(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="posto-stream")
def group() -> None:
    """A live safety monitor that finds what may have happened between sensor records.

    Exit status: 0 SAFE or done, 1 UNSAFE, 2 bad usage or input, 3 UNKNOWN, 4 internal failure.

    \b
    Example:
      posto-stream demo

    \b
    Tab completion in bash (for zsh, write zsh_source):
      eval "$(_POSTO_STREAM_COMPLETE=bash_source posto-stream)"
    """


def run(arguments: list[str] | None = None) -> int:
    """Run a command, which returns its exit status or None."""
    try:
        return group.main(arguments, "posto-stream", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        return BAD_INPUT
    except (InputError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if named else str(error)  # type: ignore[union-attr]
        click.echo("Error: " + "\n".join(map(printable, message.split("\n"))), err=True)
        return BAD_INPUT
    except click.Abort:
        return INTERRUPTED
    except SystemExit as leaving:
        # click leaves with 1 on a closed pipe, which must not read as UNSAFE.
        return INTERNAL_FAILURE if leaving.code else 0
    except Exception:
        traceback.print_exc()
        return INTERNAL_FAILURE


def main() -> None:
    sys.exit(run())
