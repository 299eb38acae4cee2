"""Test a network of one's own: how far one more unit moves the clipped sum, on the probes."""

import numpy as np
import torch

from eranos.audit.findings import Finding
from eranos.inference.gradients import load_weights, per_row
from eranos.inference.inputs import joined
from eranos.inference.learning_rate import automatic_rates
from eranos.inference.network import Network
from eranos.party.dp_sgd import Examples, clipper_for
from eranos.study.terms import Study

_OTHERS, _ADDED = 24, 8


def sensitivity(study: Study, network: Network, rng: np.random.Generator) -> Finding:
    """The weights are moved off their start, where an adapter has half its gradient at 0."""
    probes, start, repeats = network._probes, network._start, min(study.privacy.max_rows, 3)
    others = probes[rng.permutation(len(probes))[:_OTHERS]]
    y = torch.tensor(rng.integers(len(study.target.levels or "01"), size=len(others) + 1)).float()
    with per_row(network._module) as module:
        noise = automatic_rates(network, 1, number=study.target.continuous).body
        load_weights(module, start + rng.normal(0, noise, len(start)))

        def summed(x: object, units: np.ndarray) -> torch.Tensor:
            clipper = clipper_for(study, network, module, Examples(x, y[units], units))
            return torch.as_tensor(clipper.summed(np.arange(len(units))))

        units = np.append(np.zeros(repeats, int), 1 + np.arange(len(others)))
        without = summed(others, units[repeats:])
        moves = [
            float((summed(joined([probes[[at] * repeats], others]), units) - without).norm())
            for at in rng.permutation(len(probes))[:_ADDED].tolist()
        ]
    most = float(np.max(moves)) / study.model.training.clip
    detail = (
        f"Each of {len(moves)} probes was added to a batch of {len(others)}. The clipped sum moved "
        f"by up to {most:.4g} times the clip, and the claim needs at most 1."
    )
    return Finding("one unit in your network", "held" if most <= 1 else "failed", detail, 1 - most)
