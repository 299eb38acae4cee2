"""The public names, their signatures and the command line's flags are pinned in surface.txt.

A line there may gain an optional keyword, and may never go. Add new ones with `make surface`.
"""

import dataclasses
import importlib
import inspect
import pkgutil
import re
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path

import typer.main

import eranos
from eranos.cli import app
from eranos.display.result import Result
from eranos.games.values import Details, Values

PINNED = Path(__file__).with_name("surface.txt")
OPTIONAL = ("eranos.horizontal.flower",)
# Functions return these too. Only the members named here are promised; the rest are their workings.
RETURNED = {
    "fusion.boxes.cigar.Climber": "predict privacy",
    "fusion.boxes.colbi.Surrogate": "predict privacy",
    "fusion.boxes.few_shot.EnsembleFeatures": "__call__ head privacy",
    "fusion.boxes.experts.ClassProduct": "classes_ predict predict_proba privacy",
    "fusion.boxes.experts.GaussianProduct": "predict privacy",
    "fusion.boxes.prototypes.Prototypes": "__call__ head privacy task",
    "fusion.boxes.prototypes.Task": "adapt effective_draws predict predict_proba privacy",
    "fusion.sparse_gp.MatchedInducing": "__call__ leftover length_scale points privacy",
    "fusion.matching.pfnm.LastLayer": "__call__ privacy",
    "fusion.matching.tasks.TaskNetworks": "__call__ privacy",
    "horizontal.dp_fedavg.Averaging": "releases weights",
    "horizontal.training.Training": "model privacy run",
    "network.training.Trained": "check reward rounds statement",
    "network.wire.Receipt": "id new party round",
    "utilities.data.pool.DataGame": "needs notes privacy",
    "utilities.data.pool.Pool": "by_row notes parties players",
    "vertical.embedded.Embeddings": "notes privacy",
    "vertical.model.SplitModel": "embeddings epochs loss predict",
}


def signature(thing):
    def bare(one):
        plain = isinstance(one.default, bool | int | float | str | tuple | None)
        default = one.default if plain or one.default is one.empty else ...
        return one.replace(annotation=one.empty, default=default)

    given = inspect.signature(thing).parameters.values()
    return str(inspect.Signature([bare(one) for one in given if one.name != "self"]))


def members(name, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("eranos")]
    found = {key for base in own for key in (*vars(base), *vars(base).get("__annotations__", ()))}
    for key in sorted(found - {"model_config", "model_post_init"}):
        # scikit-learn adds its set_..._request methods to every estimator.
        if (key == "__call__" or not key.startswith("_")) and not fnmatch(key, "set_*_request"):
            part = inspect.getattr_static(kind, key, None)
            method = inspect.isroutine(part) and not isinstance(part, cached_property)
            yield f"{name}.{key}{signature(getattr(kind, key)) if method else ''}"


def exported(module, prefix):
    for key in module.__all__:
        thing, name = getattr(module, key), f"{prefix}.{key}"
        if inspect.ismodule(thing):
            yield from exported(thing, name)
        elif not inspect.isclass(thing):
            yield name + (signature(thing) if callable(thing) else "")
        else:
            # A record that only the library makes has private fields, and no public constructor.
            made = dataclasses.is_dataclass(thing) and any(
                key.startswith("_") for key in inspect.signature(thing).parameters
            )
            plain = made or issubclass(thing, Exception) or hasattr(thing, "model_fields")
            yield name + ("" if plain else signature(thing))
            yield from members(name, thing)


def results(kind=Result):
    """Users reach these as what a function returns, and not by name."""
    for one in kind.__subclasses__():
        if one.__module__.startswith("eranos"):
            yield from members(f"a result: {one.__name__}", one)
            yield from results(one)


def detailed(kind=Details):
    """The members of each kind of details read as those of its values, which are already given."""
    for one in kind.__subclasses__():
        if one.__module__.startswith("eranos"):
            name = f"a result: Values with {one.__name__}"
            yield from members(name, Values)
            yield from (re.sub(r"\(values(, )?", "(", line) for line in members(name, one))
            yield from detailed(one)


def returned():
    for path, promised in RETURNED.items():
        kind = pkgutil.resolve_name(f"eranos.{path}")
        for line in members(f"a result: {kind.__name__}", kind):
            if line.partition("(")[0].rpartition(".")[2] in promised.split():
                yield line


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        for one in command.params:
            words = " ".join([*one.opts, *one.secondary_opts])
            yield f"eranos {name} {words}" + " (required)" * one.required


def surface():
    for module in pkgutil.walk_packages(eranos.__path__, "eranos."):
        if module.name != "eranos.__main__":
            importlib.import_module(module.name)
    optional = (line for name in OPTIONAL for line in exported(importlib.import_module(name), name))
    reached = {*results(), *detailed(), *returned()}
    return sorted({*exported(eranos, "eranos"), *optional, *reached, *commands()})


def test_the_surface_is_the_pinned_one():
    pinned, found = set(PINNED.read_text("utf-8").splitlines()), set(surface())
    assert len(pinned) > 100
    assert sorted(pinned - found) == [], "these were promised to users"
    assert sorted(found - pinned) == [], "make these private, or pin them with `make surface`"


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()), "utf-8")
