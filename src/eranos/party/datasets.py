"""The data for a module of one's own: arrays, a dict, a Dataset or a DataLoader, read row by row.

A loader gives only its rows. Its order and its batches are no Poisson sample, and its collator sees
one row at a time, since one that saw a batch could let a row change the others.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.utils.data import (
    DataLoader,
    Dataset,
    SubsetRandomSampler,
    TensorDataset,
    default_collate,
)

from eranos.errors import InputError
from eranos.inference.gradients import outputs_of, working_copy
from eranos.inference.inputs import LABELS, Named, tensors_of
from eranos.inference.network import Network
from eranos.models import FAILURES
from eranos.privacy.isolation import generators_of, reseeded
from eranos.study.terms import Study

_REREAD = 64
# The rows that are tried before training: so many, or as many as take so many bytes in a pass.
_TRIED, _TRIED_BYTES = 16, 2**26


def inputs_and_table(study: Study, data: Any, network: Network) -> tuple[Any, pd.DataFrame, Any]:
    """The inputs, the targets with any people, and an array that stands for the inputs.

    There is no such array if they differ at each reading, and so cannot be in a fingerprint.
    """
    names = [study.target.column, *filter(None, [study.privacy.unit])]
    try:
        given, *parts = _columns(data, names, network)
        x = network._like_probes(given)
        cells = [np.array(_listed(part), dtype=object).reshape(len(x)) for part in parts]
        table = pd.DataFrame(dict(zip(names, cells, strict=True)))
    except InputError:
        raise
    except FAILURES as error:
        wanted = "(inputs, targets, people)" if study.privacy.unit else "(inputs, targets)"
        raise InputError(
            f"A module of your own trains on {wanted}, all of one length, with inputs of one "
            "shape. Give those, or a Dataset or a DataLoader of them. In a dict, the keys are the "
            f"inputs' and {' and '.join(map(repr, names))}. The target's may be 'labels'."
        ) from error
    _try_some(x, network)
    return x, table, None if _augmented(data, names, x, network) else _flat(x)


def _columns(data: Any, names: list[str], network: Network, most: int | None = None) -> list[Any]:
    if type(data) is TensorDataset:
        return list(data.tensors)
    if not _has_items(data):
        return _parts(data, names, network)
    rows = list(islice(_rows(data, names, network), most))
    if not rows:
        return [network._probes[:0], *[[] for _ in names]]
    given, *parts = map(list, zip(*rows, strict=True))
    if isinstance(network._probes, Named) and isinstance(given[0], Mapping):
        return [{key: [row[key] for row in given] for key in given[0]}, *parts]
    return [given[0] if isinstance(given[0], Mapping) else given, *parts]


def _has_items(data: Any) -> bool:
    """Hugging Face's datasets are no Dataset of torch's, and are known by their methods."""
    if isinstance(data, list):
        return bool(data) and all(isinstance(item, Mapping) for item in data)
    return isinstance(data, Dataset | DataLoader) or hasattr(data, "with_format")


def _parts(given: Any, names: list[str], network: Network) -> list[Any]:
    """The inputs, the target and any person, of one row or of many."""
    if not isinstance(given, Mapping):
        if not isinstance(given, tuple | list) or len(given) != 1 + len(names):
            raise ValueError("It has other parts.")
        return list(given)
    target = next((key for key in (names[0], *LABELS) if key in given), names[0])
    inputs = {key: one for key, one in given.items() if key not in (target, *names[1:])}
    if len(inputs) == 1 and not isinstance(network._probes, Named):
        (inputs,) = inputs.values()
    return [inputs, *(given[key] for key in (target, *names[1:]))]


def _rows(data: Any, names: list[str], network: Network) -> Iterator[list[Any]]:
    dataset, collate, places = data, None, None
    if isinstance(data, DataLoader):
        if data.batch_sampler is None:
            raise InputError(
                "The DataLoader has batch_size=None, so its items may be batches whose rows were "
                "prepared together. Give a Dataset of single rows."
            )
        dataset, places = data.dataset, _chosen(getattr(data.batch_sampler, "sampler", None))
        collate = None if data.collate_fn is default_collate else data.collate_fn
    if _indexed(dataset):
        unread = (dataset[at] for at in (range(len(dataset)) if places is None else places))
    else:
        unread = (item for item in dataset)
    generators = generators_of([None if isinstance(dataset, list) else dataset, collate])
    while True:
        # Draws of its own for each item, or one more row would change every later augmentation.
        with reseeded(generators):
            if (item := next(unread, unread)) is unread:
                return
            parts = _parts(collate([item]) if collate else item, names, network)
        yield list(map(_only_row, parts)) if collate else parts


def _indexed(dataset: Any) -> bool:
    return hasattr(dataset, "__len__") and not isinstance(dataset, torch.utils.data.IterableDataset)


def _chosen(sampler: Any) -> list[int] | None:
    """The rows of a sampler that names a part of the dataset, such as a training split."""
    places = sampler.indices if isinstance(sampler, SubsetRandomSampler) else sampler
    if isinstance(places, list | tuple | range | np.ndarray | torch.Tensor):
        return sorted({int(at) for at in places})
    return None


def _only_row(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: next(iter(one)) for key, one in batch.items() if np.iterable(one)}
    (row,) = batch
    return row


def _listed(part: Any) -> list[Any]:
    if hasattr(part, "tolist"):
        return list(part.tolist())
    return [cell.tolist() if hasattr(cell, "tolist") else cell for cell in part]


def _try_some(x: Any, network: Network) -> None:
    """Name a mistake now: in training, a row that fails counts for nothing, and in silence.

    The extremes are among those tried, since a token past the vocabulary would stop a GPU.
    """
    if not len(x):
        return
    count = min(len(x), max(_TRIED, _TRIED_BYTES // network._footprint.forward))
    rows = set(np.linspace(0, len(x) - 1, count).astype(int).tolist())
    for tensor in tensors_of(x):
        if not tensor.is_floating_point() and tensor.dtype != torch.bool:
            flat = tensor.reshape(len(x), -1)
            rows |= {int(flat.amin(dim=1).argmin()), int(flat.amax(dim=1).argmax())}
    # On a copy, so that nothing of the rows can stay in the public module.
    module, most = working_copy(network._module), network._footprint.rows_at_once(training=False)
    try:
        with torch.no_grad(), reseeded([]):
            for some in x[sorted(rows)].split(most):
                outputs_of(module, some)
    except (*FAILURES, AssertionError) as error:
        raise InputError(
            f"The module fails on some of the inputs: {error!s:.200}. Mend or remove them."
        ) from error


def _augmented(data: Any, names: list[str], x: Any, network: Network) -> bool:
    dataset = data.dataset if isinstance(data, DataLoader) else data
    if not (_has_items(data) and _indexed(dataset) and len(x)):
        return False
    again = network._like_probes(_columns(data, names, network, _REREAD)[0])[:_REREAD]
    return not torch.allclose(_flat(again), _flat(x[:_REREAD]), rtol=0, atol=0, equal_nan=True)


def _flat(x: Any) -> Any:
    first, *others = tensors_of(x)
    if not others:
        return first
    return torch.cat([one.double()[..., None].flatten(1) for one in (first, *others)], dim=1)
