"""The commands that try a collaboration out before anyone spends privacy, and the demo."""

import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import eranos
from eranos.cli import options
from eranos.cli.options import Reading, by_party, named, parsed, swept
from eranos.cli.output import check_folder, echo, echo_result
from eranos.display.text import command_line, paragraph
from eranos.errors import InputError

_Renyi = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]ORDER,E", help="An epsilon as a Renyi guarantee. Repeatable."),
]
_Output = Annotated[
    Path | None, Option("-o", "--output", metavar="DIR", help="Write the results and a report.")
]
_FOR_TRAINING = "For DP-SGD, in place of the study's."
_Seed = Annotated[int | None, Option(metavar="S", help="Makes the run repeatable.")]


def simulate(
    study: options.StudyPath,
    data: Annotated[
        list[Path] | None,
        Argument(metavar="DATA...", help="One table, or one for each party, named by its file."),
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COL", help="The column that names each row's party.")
    ] = None,
    party: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="A party and its table. Repeatable.")
    ] = None,
    parties: Annotated[
        str | None,
        Option(metavar="N[,N...]", help="Deal the rows to N equal parties, or to these sizes."),
    ] = None,
    skew: Annotated[
        float | None, Option(metavar="ALPHA", help="Deal with Dirichlet label skew; less is more.")
    ] = None,
    shift: Annotated[
        str | None, Option(metavar="COL", help="Deal in the order of this feature.")
    ] = None,
    epsilon: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]E[,E...]", help="Everyone's epsilon, or one party's. Repeatable."),
    ] = None,
    renyi: _Renyi = None,
    misbehave: Annotated[
        list[str] | None,
        Option(metavar="NAME=HOW", help="Such as north=flipped-labels:0.3. Repeatable."),
    ] = None,
    utility: Annotated[str | None, Option(metavar="U", help="In place of the study's.")] = None,
    valuation: Annotated[str | None, Option(metavar="V", help="In place of the study's.")] = None,
    rho: Annotated[str | None, Option(metavar="R", help="In place of the study's.")] = None,
    control: Annotated[str | None, Option(metavar="C", help="In place of the study's.")] = None,
    draws: Annotated[str | None, Option(metavar="N", help="In place of the study's.")] = None,
    clip: Annotated[str | None, Option(metavar="C", help=_FOR_TRAINING)] = None,
    steps: Annotated[str | None, Option(metavar="N", help=_FOR_TRAINING)] = None,
    learning_rate: Annotated[str | None, Option(metavar="R", help=_FOR_TRAINING)] = None,
    rate: Annotated[str | None, Option(metavar="Q", help=_FOR_TRAINING)] = None,
    rounds: Annotated[str | None, Option(metavar="N", help=_FOR_TRAINING)] = None,
    optimizer: Annotated[str | None, Option(metavar="O", help=_FOR_TRAINING)] = None,
    owner: Annotated[
        list[str] | None,
        Option(metavar="NAME=OWNER", help="Value this party with its owner's others. Repeatable."),
    ] = None,
    validation: Annotated[
        str | None,
        Option(metavar="DATA|N", help="The mediator's rows, or how many test rows to use as them."),
    ] = None,
    method: Annotated[
        str | None, Option(metavar="M", help="What a party releases: statistics, if there are any.")
    ] = None,
    public: options.Public = None,
    device: Annotated[
        str | None, Option(metavar="D", help="The torch device for DP-SGD, such as cuda.")
    ] = None,
    repeats: Annotated[
        int | None, Option(metavar="N", help="Splits to average over: 20, or 5 for a network.")
    ] = None,
    level: options.Level = 0.9,
    estimates: Annotated[
        bool, Option(help="Whether to judge the table of estimates. It is quicker not to.")
    ] = True,
    seed: _Seed = None,
    output: _Output = None,
    *,
    reading: Reading,
    as_json: options.AsJson = False,
) -> None:
    """Try a collaboration on held-out splits of real rows. Not private.

    To sweep --epsilon, --misbehave, or any option from --utility to --optimizer, list values with
    commas: --epsilon 0.5,1,2 --rho 0,0.2,1.
    """
    terms, files = eranos.Study.load(study), _files(data or [], party or [])
    if output:
        written = ["repeats.csv", "estimates.csv"]
        _check_outputs(output, "simulation", written, [study, *files.values()])
    tables = {name: reading.table(path) for name, path in files.items()}
    if not (epsilons := _epsilons(epsilon, renyi, swept(float))):
        raise InputError("A simulation needs a privacy cost. Give --epsilon or --renyi.")
    given: dict[str, tuple[str | None, Callable[[str], Any]]] = {
        "parties": (parties, int),
        "utility": (utility, str),
        "valuation": (valuation, str),
        "rho": (rho, lambda text: text if text == "auto" else float(text)),
        "control": (control, str),
        "draws": (draws, int),
        "clip": (clip, float),
        "steps": (steps, int),
        "learning_rate": (learning_rate, float),
        "rate": (rate, float),
        "rounds": (rounds, int),
        "optimizer": (optimizer, str),
    }
    lists: dict[str, Any] = {
        k: parsed(f"--{k.replace('_', '-')}", text, swept(read))
        for k, (text, read) in given.items()
        if text
    }
    if validation:
        rows = reading.table(Path(validation))
        lists["validation"] = int(validation) if validation.isdecimal() else rows
    result = eranos.simulate(
        terms, tables.get(None, tables), by=by, skew=skew, shift=shift, epsilon=epsilons,
        misbehave=named("--misbehave", misbehave, swept(str)), method=method, repeats=repeats,
        level=level if estimates else None, rng=seed, model=public, device=device, progress=True,
        owners=named("--owner", owner, str) or None, **lists,
    )  # fmt: skip
    _finish(result, output, as_json)


def plan(
    study: options.StudyPath,
    rows: Annotated[
        list[str], Option(metavar="NAME=N", help="A party and roughly its rows. Repeatable.")
    ],
    more_rows: Annotated[list[str] | None, Argument(metavar="", hidden=True)] = None,
    epsilon: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]E", help="Everyone's epsilon, 1 by default, or one party's."),
    ] = None,
    renyi: _Renyi = None,
    proxy: Annotated[
        Path | None, Option(metavar="DATA", help="Public rows that resemble the parties' own.")
    ] = None,
    width: Annotated[
        list[str] | None,
        Option(metavar="COEFFICIENT=W", help="Find the epsilon for a 90% interval this narrow."),
    ] = None,
    lacks: Annotated[
        list[str] | None,
        Option(metavar="NAME=COLUMN", help="A party without an optional column. Repeatable."),
    ] = None,
    price: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]P", help="The gain, such as 0.2%, that a unit of epsilon must buy."),
    ] = None,
    pot: Annotated[
        str | None, Option(metavar="AMOUNT", help="Forecast payments. Any prices are then money.")
    ] = None,
    repeats: Annotated[
        int | None,
        Option(metavar="N", help="Collaborations to make up: 40, or 20 with two rounds."),
    ] = None,
    seed: _Seed = 0,
    output: _Output = None,
    *,
    reading: Reading,
    as_json: options.AsJson = False,
) -> None:
    """Forecast the estimates and what each party gets, from row counts. Spends no privacy."""
    terms = eranos.Study.load(study)
    if output:
        _check_outputs(output, "plan", ["curves.csv"], [study, proxy])
    if pot and any(text.endswith("%") for text in price or ()):
        raise InputError("With --pot a price is money. Give it without the % sign.")
    result = eranos.plan(
        terms, named("--rows", [*rows, *(more_rows or ())], _count),
        epsilon={None: 1.0} | _epsilons(epsilon, renyi, float),
        proxy=proxy and reading.table(proxy),
        width=named("--width", width, float), price=by_party("--price", price, _price) or None,
        lacks=_lacking(lacks or ()), pot=pot, repeats=repeats, rng=seed, progress=True,
    )  # fmt: skip
    _finish(result, output, as_json)


def demo(
    output: Annotated[
        Path, Option("-o", "--output", metavar="DIR", help="Where the demo leaves its files.")
    ] = Path("eranos-demo"),
    as_json: options.AsJson = False,
) -> None:
    """Run a whole collaboration on real data, offline."""
    from eranos.simulation.demo import STORY

    result = eranos.demo(output, progress=True)
    page = eranos.write_report(result, output)
    if as_json:
        echo(as_json, result.to_dict())
        return
    files = (
        f"The study, tables, ledgers, releases and rewards are in {output}, and {page} shows the "
        "result. Each step by hand:"
    )
    commands = "\n".join(f"  {command_line([_program(), *step])}" for step in _steps(output))
    print(paragraph(STORY), paragraph(files), commands, result, sep="\n\n")


def _files(data: Sequence[Path], party: Sequence[str]) -> dict[str | None, Path]:
    """The key None is for one table that holds every party."""
    if len(data) == 1 and not party:
        return {None: data[0]}
    pairs: list[tuple[str | None, Path]] = [
        *((Path(path.name.removesuffix(".gz")).stem, path) for path in data),
        *options.party_files(party).items(),
    ]
    if not pairs or len(dict(pairs)) < len(pairs):
        raise InputError(
            "Give one table, or a table for each party under a name of its own: --party NAME=FILE."
        )
    return dict(pairs)


def _epsilons(
    plain: Sequence[str] | None, renyi: Sequence[str] | None, read: Callable[[str], Any]
) -> dict[Any, Any]:
    stated = by_party("--epsilon", plain, read)
    converted = by_party("--renyi", renyi, options.renyi)
    for name in stated.keys() & converted.keys():
        raise InputError(f"An epsilon is given twice for {name or 'everyone'}. Give one.")
    return stated | converted


def _lacking(texts: Sequence[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for text in texts:
        ((party, column),) = named("--lacks", [text], str).items()
        found.setdefault(party, []).append(column)
    return found


def _count(text: str) -> int:
    return int(re.sub(r",(?=\d{3}(,|$))", "", text))


def _price(text: str) -> float:
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def _check_outputs(
    folder: Path, kind: str, tables: Sequence[str], inputs: Sequence[Path | None]
) -> None:
    """Before any work."""
    from eranos.report.writing import check_page

    check_folder(folder, kind, [f"{kind}.json", *tables], inputs)
    check_page(folder / "report.html", kind)
    if kind == "plan":
        check_page(folder / "ethics.html", "ethics")


def _finish(result: Any, output: Path | None, as_json: bool) -> None:
    written = []
    if output:
        result.save(output)
        written = [f"The report is {eranos.write_report(result, output)}."]
    echo_result(as_json, result, *written)


def _program() -> str:
    """How to call this program from here, since `make demo` does not put it on the path."""
    script = Path(sys.argv[0])
    return str(script) if script.stem == "eranos" and not shutil.which("eranos") else "eranos"


def _steps(root: Path) -> Iterator[list[str | Path]]:
    """For one party, where each has its own."""
    from eranos.simulation.demo import BUDGET, EPSILON, REPEATS

    name, epsilon = "size-6", f"{EPSILON:g}"
    study, data = root / "study.toml", root / f"data/{name}.csv"
    ledger = root / f"ledgers/{name}.ledger"
    reward = root / f"settlement/parties/{name}/reward"
    yield ["check", study, data]
    yield [
        "release", study, data, "--party", name, "--epsilon", epsilon, "--ledger", ledger,
        "--budget", f"{BUDGET:g}", "-o", root / f"releases/{name}.json",
    ]  # fmt: skip
    yield ["ledger", ledger]
    yield ["settle", study, root / "releases", "-o", root / "settlement"]
    yield ["show", reward.parent]
    yield ["predict", reward, data, "--own-data", data, "-o", root / "predictions.csv"]
    yield [
        "simulate", study, root / "households.csv", "--by", "party", "--epsilon", epsilon,
        "--repeats", str(REPEATS), "--seed", "0",
    ]  # fmt: skip
