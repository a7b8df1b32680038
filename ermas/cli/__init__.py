"""The `ermas` command. Results go to standard output, and everything else to standard error."""

import gc
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import typer

from ermas.cli.audit import audit
from ermas.cli.design import design
from ermas.cli.evaluate import evaluate
from ermas.cli.export import export
from ermas.cli.options import with_ray_address
from ermas.cli.report import report
from ermas.cli.reproduce import reproduce
from ermas.cli.terminal import exit_status, messages_on_stderr
from ermas.cli.train import train

COMMANDS: dict[str, Callable[..., None]] = {
    "train": train,
    "eval": evaluate,
    "audit": audit,
    "design": design,
    "reproduce": reproduce,
    "report": report,
    "export": export,
}


def _application() -> typer.Typer:
    application = typer.Typer(
        help="Train planners that hold up against ε-rational agents. Without a command it trains, "
        "as in: ermas --run-dir run. For the options, see ermas train --help.",
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    application.callback()(lambda: None)
    for name, command in COMMANDS.items():
        summary = (command.__doc__ or "").partition("\n")[0]  # Wrapped in the list, and not cut.
        application.command(name, short_help=summary)(exit_status(command))
    return application


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Exit with 0, 2 for bad input, 1 for a failed run, or 130 after Ctrl-C."""
    if arguments is None:  # The process is ours. Its imports make many objects, and no garbage.
        gc.set_threshold(50_000)
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help")):
        arguments.insert(0, "train")
    with messages_on_stderr():
        _application()(with_ray_address(arguments), prog_name="ermas")
    sys.exit(0)
