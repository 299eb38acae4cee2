"""The network that a study names: a user's own, one prepared from public rows, or the default.

It is what everyone knows before training: a module, its starting weights and public probes.
"""

import copy
import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load as from_safetensors, save as to_safetensors
from scipy.special import softmax

from eranos.arrays import Floats
from eranos.errors import InputError, warn
from eranos.files import PathLike, read_bytes, write_bytes
from eranos.inference.gradients import (
    bytes_of,
    check_private,
    load_weights,
    outputs_of,
    trainable,
    weights_of,
    working_copy,
)
from eranos.inference.inputs import Named, as_probes, finite_rows, like
from eranos.messages.reward import Reward, checked_reward
from eranos.study.cell_warnings import cell_warnings
from eranos.study.consistency import training_obstacle
from eranos.study.encoding import Encoding
from eranos.study.kinds import widths
from eranos.study.made_up import made_up
from eranos.study.mlp import Layers, as_logits
from eranos.study.records import MOST_TRAINED, drawn_problem
from eranos.study.rows import RowReader, gathered
from eranos.study.terms import Study, checked_study
from eranos.tables.source import Table

FORMAT = "1"
_PROBES = "eranos.probes"
_FEWEST_PROBES = 10
_ROWS = 256
_FILE = "Give its file with --public, or as model= in Python."


class Network:
    """A torch module at its public starting point, with probes. A study names its `fingerprint`.

    Args:
        module: It is copied. Parameters with `requires_grad` are trained, and the rest stay frozen.
        probes: Public inputs, with no labels: a tensor, or a dict of tensors such as a tokenizer's
            output. The mediator reads updates on them, so a few hundred should resemble the
            parties' inputs.

    >>> network = Network(torch.nn.Linear(2, 1), np.linspace(-1, 1, 40).reshape(20, 2))
    >>> len(network.fingerprint)
    64
    """

    def __init__(self, module: Any, probes: Any) -> None:
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"The module is a {type(module).__name__}. Give a torch.nn.Module.")
        if any(map(torch.nn.parameter.is_lazy, module.parameters())):
            raise InputError("The module has lazy weights. Run it once on the probes first.")
        self._module = copy.deepcopy(module).cpu().train(False)
        kinds = [p.dtype for p in self._module.parameters() if p.is_floating_point()]
        self._probes = as_probes(probes, kinds[0] if kinds else torch.float32, self._pad_token)
        if len(self._probes) < _FEWEST_PROBES or not finite_rows(self._probes).all():
            raise InputError(
                f"There are {len(self._probes)} probes, or some hold NaN. Give at least "
                f"{_FEWEST_PROBES} finite ones, and better 300."
            )
        count = sum(p.numel() for p in trainable(self._module))
        if count > MOST_TRAINED:
            raise InputError(
                f"The module has {count:,} trainable weights, and the limit is {MOST_TRAINED:,}. "
                "Freeze more of it, and train a head or an adapter."
            )
        check_private(self._module, self._probes)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the probes, of every weight and of which are trained, but not of the code."""
        trained = {name for name, p in self._module.named_parameters() if p.requires_grad}
        digest = hashlib.sha256()
        for name, tensor in sorted(self._tensors().items()):
            digest.update(f"{name} {name in trained} {list(tensor.shape)}".encode())
            digest.update(bytes_of(tensor))
        return digest.hexdigest()

    def save(self, path: PathLike) -> None:
        """Write the weights and the probes as safetensors."""
        tensors, seen = self._tensors(), set()
        for name, tensor in tensors.items():
            # safetensors refuses two names for one piece of memory, as tied weights are.
            memory = tensor.untyped_storage().data_ptr()
            tensors[name] = tensor.contiguous().clone() if memory in seen else tensor.contiguous()
            seen.add(memory)
        write_bytes(path, to_safetensors(tensors, {"format": "pt", "eranos": FORMAT}))

    @classmethod
    def load(cls, path: PathLike, module: Any) -> "Network":
        """Read a saved network into a copy of `module`, which must be built in the same way."""
        module = copy.deepcopy(module)
        try:
            tensors = from_safetensors(read_bytes(path))
            names = [name for name in tensors if name.startswith(f"{_PROBES}.")]
            named = {name.removeprefix(f"{_PROBES}."): tensors.pop(name) for name in names}
            probes = named or tensors.pop(_PROBES)
            module.load_state_dict(tensors)
        except (KeyError, RuntimeError, SafetensorError):
            raise InputError(
                f"{path} does not hold this model's starting point and probes. Give the file that "
                "`eranos prepare` or Network.save wrote for this study."
            ) from None
        return cls(module, probes)

    def module(self, reward: Reward, *, draw: int | None = None) -> Any:
        """A copy of the module with the mean of a reward's draws, or with one of them."""
        draws, module = self._draws(reward), copy.deepcopy(self._module)
        if draw is not None and draw not in range(len(draws)):
            raise InputError(f"There is no draw {draw!r}. Give one from 0 to {len(draws) - 1}.")
        load_weights(module, draws.mean(axis=0) if draw is None else draws[draw])
        return module

    def predict(self, reward: Reward, inputs: Any) -> Floats:
        """Average the draws' predictions: a number, or a probability for each class."""
        draws, x, total = self._draws(reward), self._like_probes(inputs), np.zeros(())
        if not len(x):
            return self.predict(reward, self._probes[:1])[:0]
        number = reward.study.target.continuous
        for outputs in self._outputs_of_each(draws, x):
            total = total + (outputs[:, 0] if number else softmax(as_logits(outputs.T), axis=0).T)
        mean = np.asarray(total) / len(reward.draws)
        return Encoding.of(reward.study).number.in_own_units(mean) if number else mean

    @property
    def _start(self) -> Floats:
        return weights_of(self._module)

    def _draws(self, reward: Reward) -> Floats:
        if checked_reward(reward).study.model.public != self.fingerprint:
            raise InputError(
                "The reward is for another network. Load the one that its study names."
            )
        return reward.draws

    def _outputs(self, weights: Floats, x: Any = None, *, device: str | None = None) -> Floats:
        """A row of outputs for each of the probes, or of inputs from `_like_probes`."""
        return next(self._outputs_of_each([weights], x, device=device))

    def _outputs_of_each(
        self, draws: Iterable[Floats], x: Any = None, *, device: str | None = None
    ) -> Iterator[Floats]:
        """The same for several sets of weights, with one copy of the module on the device."""
        module, x = working_copy(self._module).to(device), self._probes if x is None else x
        pieces = (x if len(x) else self._probes[:1]).split(_ROWS)
        for weights in draws:
            load_weights(module, weights)
            with torch.no_grad():
                outputs = torch.cat([outputs_of(module, some.to(device)) for some in pieces])
            yield np.asarray(outputs[: len(x)].cpu().double())

    def _like_probes(self, given: Any) -> Any:
        return like(given, self._probes, self._pad_token)

    @property
    def _pad_token(self) -> int | None:
        token = getattr(getattr(self._module, "config", None), "pad_token_id", None)
        return token if isinstance(token, int) else None

    def _tensors(self) -> dict[str, Any]:
        probes = {_PROBES: self._probes}
        if isinstance(self._probes, Named):
            probes = {f"{_PROBES}.{name}": one for name, one in self._probes.tensors.items()}
        return {**self._module.state_dict(), **probes}


def prepare(study: Study, data: Table, *, fit_start: bool = False) -> tuple[Study, Network]:
    """Make probes from a table of public rows, and return them with the study that names them.

    Args:
        study: A study that DP-SGD can train, without a module of your own.
        data: The rows are published inside the result, so they must not be private.
        fit_start: Start a network from a fit to the rows that have a target.

    >>> import pandas as pd
    >>> unit = {"range": [-3, 3]}
    >>> terms = {"name": "s", "target": {"column": "y", **unit}, "features": {"x": unit}}
    >>> study, network = prepare(Study.from_dict(terms), pd.DataFrame({"x": np.linspace(-2, 2)}))
    >>> study.model.public == network.fingerprint
    True
    """
    encoding = Encoding.of(checked_study(study))
    check_trainable(study)
    if study.model.module:
        raise InputError("The study is for a module of your own. Use eranos.Network for that.")
    if fit_start and not encoding.kind.has_weights:
        raise InputError("A regression starts from zero, its prior's mean. Leave --fit-start out.")
    reader, layers = RowReader(encoding, data, target=fit_start), Layers.of(encoding)
    read, start = gathered(reader, encoding.size), layers.start()
    warn(cell_warnings(reader))
    if fit_start:
        labeled = read.labeled()
        start = layers.fitted(labeled.x, labeled.y, encoding, start, study.model.training.prior_sd)
    kept = np.random.RandomState(0).permutation(len(read))[: study.model.training.probes]
    network = Network(layered(layers.widths, start), read.x.T[kept])
    terms = study.to_dict()
    terms["model"] = terms.get("model", {}) | {"public": network.fingerprint}
    return Study.from_dict(terms), network


def network_for(encoding: Encoding, given: object) -> Network:
    """`given` is a Network, the path of one that `prepare` made, or None."""
    study = encoding.study
    check_trainable(study)
    if not study.model.public:
        if given is not None:
            raise InputError(
                "A network was given, and the study names none. Use the study that `eranos "
                "prepare` wrote, or set public under [model] to the network's fingerprint."
            )
        layers = Layers.of(encoding)
        return Network(
            layered(layers.widths, layers.start()), made_up(encoding, study.model.training.probes).T
        )
    if isinstance(given, str | os.PathLike) and not study.model.module:
        layers = Layers.of(encoding)
        given = Network.load(given, layered(layers.widths, layers.start()))
    if not isinstance(given, Network):
        raise InputError(
            "The study names a public network. "
            + ("Give model=eranos.Network(...) in Python." if study.model.module else _FILE)
        )
    if given.fingerprint != study.model.public:
        raise InputError(
            "The network is not the one that the study names: its weights or probes differ. Ask "
            "for the saved file, and load that."
        )
    _check_outputs(given, study)
    weights = sum(one.numel() for one in trainable(given._module))
    if problem := drawn_problem(study.rewards.draws, weights):
        raise InputError(f"The study {problem}.")
    return given


def layered(widths: tuple[int, ...], weights: Floats) -> Any:
    """The torch form of `study.mlp.Layers`."""
    layers: list[Any] = []
    for before, after in pairwise(widths):
        # Uninitialized, which leaves torch's global generator alone.
        linear = torch.nn.utils.skip_init(torch.nn.Linear, before, after, bias=bool(layers))
        layers += [linear, torch.nn.Tanh()]
    module = torch.nn.Sequential(*layers[:-1])
    load_weights(module, weights)
    return module


def check_trainable(study: Study) -> None:
    if obstacle := training_obstacle(study):
        raise InputError(f"DP-SGD {obstacle}. Use the method 'statistics', or change the study.")


def _check_outputs(network: Network, study: Study) -> None:
    with torch.no_grad():
        width = outputs_of(network._module, network._probes[:2]).shape[1]
    needed = widths(study)[-1]
    # A yes or no may have one logit, or one for each outcome.
    if width != needed and not (width == 2 and study.target.positive):
        raise InputError(
            f"The module has {width} outputs, and the study's target needs {needed}. "
            "Change its last layer, or the target."
        )
