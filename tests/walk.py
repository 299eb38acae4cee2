"""Use every public name or every command with some modules hidden, and print how each ends.

    python tests/walk.py names|commands MODULE...

It runs in an empty folder, and in a process of its own, where none of them has been imported.
"""

import doctest
import inspect
import io
import json
import pydoc
import re
import shutil
import sys
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np

import eranos
from plain import hidden

STORED = Path(__file__).parent / "messages/format-1"
_PARTY = "--party north --epsilon 1 --ledger people.ledger --budget 9 --yes"
_CHARGE = "--epsilon 1 --ledger new.ledger --budget 9"
_TRAINING = f"--party north {_CHARGE} --method dp-sgd"
_COLUMNS = "value-columns labels.csv --id id --target died --party shop=shop.csv"
_DATA = "value-data --party a=north.csv --party b=south.csv --target died"
_SIMULATE = "north.csv --parties 2 --epsilon 2 --repeats 1 --seed 0"
_NETWORK = "trained/settlement"
# In this order, each with the extra that it needs.
COMMANDS = {
    "demo --help": None,  # tests/test_install.py runs it in a real plain install
    "init north.csv --target died -o draft.toml": None,
    "check study.toml north.csv --epsilon 1": None,
    f"release study.toml north.csv {_PARTY} -o north.json": None,
    "ledger people.ledger": None,
    "settle study.toml north.json --pot 100 -o settled": None,
    "settle full.toml north.json --amended -o full": None,
    "show settled/parties/north": None,
    "predict settled/parties/north south.csv --own-data north.csv -o predictions.csv": None,
    "verify settled/parties/north --study study.toml --release north.json": None,
    "audit settled": None,
    "analyze settled --only age": None,
    "paper settled -o paper": None,
    "record settled -o record.html": None,
    "add-columns wider.toml north.csv --party north --ledger people.ledger --yes -o add.json": None,
    "plan study.toml --rows a=300 --rows b=900 --epsilon 2": None,
    f"simulate study.toml {_SIMULATE}": None,
    "audit-privacy study.toml --epsilon 2 --runs 200 --seed 0": None,
    _COLUMNS: None,
    f"{_COLUMNS} --method fedvalue -o counted": None,
    _DATA: None,
    f"{_DATA} --rows": None,
    f"{_DATA} --utility all": None,
    "value-run run --method quantity": None,
    "value-run run --method cgsv -o by-cosines": None,
    "predict linear-dp-sgd/parties/north flats.csv -o linear.csv": None,
    f"show {_NETWORK}/parties/north": None,
    f"predict {_NETWORK}/parties/north south.csv --own-data north.csv -o tanh.csv": None,
    f"release study.toml north.csv {_TRAINING} -o new.json": "torch",
    f"release network.toml north.csv {_TRAINING} -o new.json": "torch",
    "check network.toml north.csv --epsilon 1": "torch",
    "prepare network.toml south.csv -o new.safetensors": "torch",
    "ledger trained/north.sqlite": "torch",
    "release study.toml north.csv --party north --epsilon 0.1 --ledger trained/north.sqlite --yes "
    "-o new.json": "torch",
    f"average {_NETWORK}/audit/study.toml {_NETWORK}/audit/releases/north.json -o new": "torch",
    "settle linear-dp-sgd/audit/study.toml linear-dp-sgd/audit/releases -o new": "torch",
    "settle mcmc.toml north.json --amended -o new": "torch",
    "settle study.toml north.json --cross-check -o new": "torch",
    f"verify {_NETWORK}/parties/north --study {_NETWORK}/audit/study.toml "
    f"--release {_NETWORK}/audit/releases/north.json": "torch",
    "audit linear-dp-sgd": "torch",
    f"audit {_NETWORK}": "torch",
    f"simulate network.toml {_SIMULATE}": "torch",
    f"simulate mcmc.toml {_SIMULATE}": "torch",
    "audit-privacy study.toml --epsilon 2 --method dp-sgd": "torch",
    f"{_COLUMNS} --method shap -o new": "torch",
    f"{_DATA} --utility davinz": "torch",
    f"{_DATA} --utility dvrl": "torch",
    f"{_DATA} --utility fedbary": "transport",
    "value-run run --validation validation.py -o new": "torch",
    "keygen -o new.key": None,
    "sign north.json --key key": None,
    "serve study.toml --store new --key key --port 0": "server",
    "peer study.toml --store new --key key --port 0": "server",
    # These need a node, or run until they are stopped. The names' walk loads their functions.
    **{
        f"{name} --help": None for name in ("status", "close", "fetch", "send", "withdraw", "train")
    },
    "app --help": None,
}


def write_inputs():
    from helpers import flats, patients, wards

    for folder in ("trained", "settlements/linear-dp-sgd"):
        shutil.copytree(STORED / folder, Path(folder).name)
    shutil.copy(STORED / "network/north-key.json", "key")
    Path("key").chmod(0o600)
    north = patients(400).assign(weight=np.arange(400) % 50)
    north.to_csv("north.csv", index=False)
    patients(100, 1).assign(weight=np.arange(100) % 50).to_csv("south.csv", index=False)
    flats(20).to_csv("flats.csv", index=False)
    north[["died"]].to_csv("labels.csv", index_label="id")
    north[["age"]].to_csv("shop.csv", index_label="id")
    for name, model in {
        "study": {},
        "network": {"hidden": [2]},
        "full": {"inference": "full"},
        "mcmc": {"inference": "mcmc"},
    }.items():
        wards(model=model).save(f"{name}.toml")
    features = wards().to_dict()["features"] | {"weight": {"range": [0, 50]}}
    wards(features=features).save("wider.toml")
    Path("validation.py").write_text("import torch\n")
    steps = {"a": {"w": np.array([1.0, 0.2])}, "b": {"w": np.array([0.6, 1.0])}}
    eranos.horizontal.Run("run").observe({"w": np.zeros(2)}, steps, {"a": 3, "b": 1})


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def commands():
    from eranos.cli import main

    write_inputs()
    for line in COMMANDS:
        before, errors = files(), io.StringIO()
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(errors):
                main(line.split())
        except SystemExit as stop:
            yield line, [stop.code, errors.getvalue(), files() != before]


def public(package=eranos):
    assert pydoc.render_doc(package)
    for name in package.__all__:
        thing = getattr(package, name)
        yield from public(thing) if inspect.ismodule(thing) else [(package, name, thing)]


def names():
    """Each name's own example is run. A name that could not be loaded is called instead."""
    warnings.simplefilter("ignore")
    for package, name, thing in public():
        examples = doctest.DocTestParser().get_examples(thing.__doc__ or "")
        module = sys.modules.get(getattr(thing, "__module__", ""), package)
        space, ending = dict(vars(module)), None
        try:
            if re.match("This needs", thing.__doc__ or ""):
                thing()
            for example in examples:
                if not (example.options.get(doctest.SKIP) or example.exc_msg):
                    with redirect_stdout(io.StringIO()):
                        exec(example.source, space)
        except eranos.InputError as error:
            ending = str(error)
        yield f"{package.__name__}.{name}".removeprefix("eranos."), ending


if __name__ == "__main__":
    with hidden(sys.argv[2:]):
        print(json.dumps(dict({"names": names, "commands": commands}[sys.argv[1]]())))
