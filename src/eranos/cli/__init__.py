"""The command line: parse, call, print. The library loads only once a command needs it."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import eranos
from eranos.cli import analysis, browser, mediator, network, party, simulate, value
from eranos.cli.options import Command, flattened
from eranos.cli.output import complain
from eranos.errors import EranosWarning, InputError

_BAD_INPUT = 2

# Typer's decorated tracebacks could print local variables, which here hold private rows.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    simulate.demo,
    browser.app,
    mediator.init,
    party.check,
    party.release,
    party.add_columns,
    party.ledger,
    mediator.average,
    mediator.settle,
    party.show,
    analysis.analyze,
    analysis.paper,
    analysis.record,
    party.predict,
    network.keygen,
    network.sign,
    network.serve,
    network.train,
    network.send,
    network.status,
    network.fetch,
    network.close,
    network.withdraw,
    network.peer,
    mediator.prepare,
    simulate.simulate,
    simulate.plan,
    mediator.audit,
    mediator.verify,
    mediator.audit_privacy,
    value.value_run,
    value.value_columns,
    value.value_data,
):
    app.command(cls=Command)(flattened(command))


def _version(asked: bool) -> None:
    if asked:
        print(f"eranos {eranos.__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Learn one model together without pooling rows, and share the credit fairly.

    Start with `eranos demo`, or with `eranos app` to work in a browser.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot show must not fail a command that has done its work.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("always", EranosWarning)
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        try:
            app(arguments, prog_name="eranos")
        except InputError as error:
            complain("error", error)
            sys.exit(_BAD_INPUT)
