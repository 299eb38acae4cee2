"""The command that the mediator runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import eranos
from eranos.cli import options
from eranos.cli.output import report
from eranos.errors import InputError


def settle(
    study: options.StudyPath,
    releases: Annotated[
        list[Path],
        Argument(
            metavar="RELEASE...", help="A release from each party, or a folder of .json ones."
        ),
    ],
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="The settlement's folder.")
    ],
    pot: Annotated[
        str | None, Option(metavar="AMOUNT", help="Also split this money by the shares.")
    ] = None,
    amended: Annotated[
        bool,
        Option(
            "--amended", help="Accept releases made under other reward terms, and tell everyone."
        ),
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Value the releases, and write each party's reward."""
    terms = eranos.Study.load(study)
    loaded = [eranos.Release.load(path) for given in releases for path in _files(given)]
    settlement = eranos.settle(terms, loaded, pot=pot, amended=amended).save(output)
    text = (
        f"Send each party its own folder under {output / 'parties'} and nothing else: whoever "
        f"reads {output / 'audit'} has the full model."
    )
    if settlement.coefficients:
        text += f" The table to publish is {output / 'coefficients.csv'}."
    report(as_json, settlement.to_dict(), settlement, text)


def _files(given: Path) -> list[Path]:
    if not given.is_dir():
        return [given]
    if files := sorted(path for path in given.glob("*.json") if path.name != "settlement.json"):
        return files
    raise InputError(f"{given} holds no .json files. Put the releases there, or name each one.")
