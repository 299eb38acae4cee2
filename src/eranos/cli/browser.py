"""The command that opens eranos in a browser."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import eranos


def app(
    folder: Annotated[
        Path, Argument(metavar="[DIR]", help="Where your work is kept: eranos-work by default.")
    ] = Path("eranos-work"),
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="The port, or 0 for a free one.")
    ] = 0,
    browser: Annotated[bool, Option(help="Whether to open the address that it prints.")] = True,
) -> None:
    """Do a whole collaboration in your browser. Only this computer can reach it."""
    eranos.run_app(folder, port=port, browser=browser)
