"""The `flink-memory` command."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from flink_memory.cli import exits
from flink_memory.cli.commands import check, edit, forget, init, run, serve, store, submit, ui, view
from flink_memory.cli.options import expand_groups
from flink_memory.cli.output import note
from flink_memory.errors import FlinkMemoryError


class _Commands(TyperGroup):
    """Turns every expected failure into a message and an exit code."""

    def invoke(self, ctx: Any) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except KeyboardInterrupt:
            raise typer.Exit(exits.INTERRUPTED) from None
        except BrokenPipeError:
            # Python flushes stdout once more on its way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(exits.BROKEN_PIPE) from None
        except exits.DeclinedError as error:
            note(str(error))
            raise typer.Exit(exits.DECLINED) from None
        except ModuleNotFoundError as error:
            if error.name not in ("pyflink", "py4j", "find_libpython", "apache-flink"):
                raise
            note(
                "Error: This install has no Flink. To run jobs, install flink-memory, not its reader.", "red"
            )
            raise typer.Exit(exits.BAD_INPUT) from None
        except (FlinkMemoryError, OSError) as error:
            if getattr(error, "errno", None) == errno.ENOSPC:
                note("Error: The disk is full. Free some space, and try again.", "red")
                raise typer.Exit(exits.STORE_FAILED) from None
            note(f"Error: {error}", "red")
            raise typer.Exit(exits.code_of(error)) from None


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        [package, *_] = [
            *metadata.distributions(name="flink-memory"),
            *metadata.distributions(name="flink-memory-reader"),
        ]
        print(package.name, package.version)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Long-term memory for agents on Apache Flink. JOB is a job's YAML file."""


_PANELS: dict[str, list[Callable[..., None]]] = {
    "Run a job": [init.init, run.run, submit.submit, check.check, submit.prepare_cluster],
    "Look at memories": [view.keys, view.show, view.search, view.history, ui.ui],
    "Let other programs use them": [serve.serve, serve.mcp, serve.token],
    "Change them": [edit.correct, forget.forget],
    "Look after the store": [store.export, store.import_, store.reindex, store.purge, edit.announce],
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        _name = _command.__name__.rstrip("_").replace("_", "-")
        app.command(_name, rich_help_panel=_panel)(expand_groups(_command))


def main() -> None:
    app(prog_name="flink-memory")
