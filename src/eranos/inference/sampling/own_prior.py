"""A user's Pyro model as a prior."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyro
import torch
from pyro.distributions import LogNormal
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_factor, site_is_subsample
from torch.distributions import biject_to

from eranos.arrays import Floats
from eranos.bayes.gaussian import Gaussian
from eranos.errors import InputError
from eranos.inference.sampling.nuts import isolated
from eranos.inference.sampling.priors import Points, Prior
from eranos.records import digest
from eranos.study.encoding import Encoding

_SURVEY_DRAWS = 200
_NORMAL_QUARTILES = 1.349


class _Sites(Messenger):  # type: ignore[misc]
    """Runs a model at the given coordinates, or with none draws from it and finds them."""

    def __init__(self, coordinates: Any = None) -> None:
        super().__init__()
        self.given, self.found = coordinates, []  # type: Any, list[Any]
        self.values: dict[str, Any] = {}
        self.log_density, self._used = torch.zeros(()), 0

    def _pyro_sample(self, site: Any) -> None:
        if site_is_subsample(site) or site["infer"].get("_deterministic"):
            return
        if site["is_observed"] or site_is_factor(site) or site["fn"].support.is_discrete:
            raise ValueError(f"the site {site['name']!r} is observed or discrete")
        # A plate further out would expand the distribution only after this handler had run.
        distribution, transform = site["fn"], biject_to(site["fn"].support)
        if self.given is None:
            site["value"] = distribution.sample()
            self.found.append(transform.inv(site["value"]).flatten())
            return
        shape = transform.inverse_shape(distribution.batch_shape + distribution.event_shape)
        free = self.given[self._used : self._used + math.prod(shape)].reshape(shape)
        self._used += math.prod(shape)
        site["value"] = value = transform(free)
        jacobian = transform.log_abs_det_jacobian(free, value)
        self.log_density = self.log_density + distribution.log_prob(value).sum() + jacobian.sum()

    def _pyro_post_sample(self, site: Any) -> None:
        self.values[site["name"]] = site["value"]


def own_prior(model: Callable[[], object], encoding: Encoding) -> Prior:
    """`model` has a site "coefficients", and may have "noise_variance" and any others."""

    def run(sites: _Sites) -> Any:
        with sites:
            model()
            return _parameters(sites.values, encoding)

    def on_tensor(coordinates: Any) -> tuple[Any, Any]:
        sites = _Sites(coordinates)
        return run(sites), sites.log_density

    def at(coordinates: Floats) -> Points:
        with isolated(), torch.no_grad():
            parameters, density = torch.vmap(on_tensor)(torch.tensor(coordinates.T))
        return Points(coordinates, parameters.numpy().T, density.numpy())

    try:
        with isolated():
            surveys = [_Sites() for _ in range(_SURVEY_DRAWS)]
            for sites in surveys:
                run(sites)
            draws = np.array([torch.cat(sites.found).detach().numpy() for sites in surveys])
        # Quartiles, since a prior with heavy tails may have no variance.
        low, middle, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
        rough = Gaussian(middle, np.diag(((high - low) / _NORMAL_QUARTILES) ** 2))
        probe = at(np.sin(np.outer(np.arange(1, len(middle) + 1), np.arange(1, 9))))
    except Exception as error:
        raise InputError(
            f"The model cannot be used as a prior: {' '.join(str(error).split())[:300]}. Give a "
            "function without arguments that calls pyro.sample on continuous distributions, "
            "observes nothing, and does not branch on the values that it draws."
        ) from error
    figures = [f"{figure:.6g}" for figure in (*probe.log_prior, *probe.parameters.ravel())]
    return Prior(rough, at, digest(figures), on_tensor)


def _parameters(values: Mapping[str, Any], encoding: Encoding) -> Any:
    study = encoding.study
    coefficients = values.get("coefficients")
    if coefficients is None or coefficients.shape != (study.size,):
        raise ValueError(
            f"it needs a site 'coefficients' of shape ({study.size},), intercept first"
        )
    if not encoding.kind.samples_variance:
        return coefficients
    if "noise_variance" not in values:
        center = math.log(study.model.noise_variance)
        pyro.sample("noise_variance", LogNormal(center, study.model.noise_spread))
    return torch.cat([coefficients, values["noise_variance"].log().reshape(1)])
