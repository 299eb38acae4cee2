"""What a forecast assumes about the parties' rows: the study's own model, tuned to any proxy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from eranos.arrays import Floats
from eranos.bayes.gaussian import Gaussian, sample
from eranos.display.text import counted
from eranos.errors import InputError
from eranos.party.personalize import LinearModel, going_alone, own_rows
from eranos.simulation.parties import table_of
from eranos.study.encoding import Encoding
from eranos.study.findings import cell_findings, scale_findings
from eranos.study.made_up import made_up
from eranos.study.rows import RowReader, Rows, gathered

_POOL = 5000
# With fewer rows than this for each coefficient, a proxy's correlations are mostly chance.
_ROWS_EACH = 5


@dataclass(frozen=True, eq=False)
class Population:
    """Parties draw their features from the columns of `pool`, and the truth comes from `belief`.

    The noise variance is log-normal. `proxy_rows` is None where there was no proxy.
    """

    pool: Floats
    belief: Gaussian
    noise_variance: float
    noise_spread: float
    proxy_rows: int | None = None

    @classmethod
    def of(cls, encoding: Encoding, proxy: Any) -> tuple["Population", list[str]]:
        """With what there is to say about the proxy."""
        model = encoding.study.model
        assumed = (encoding.prior, model.noise_variance, model.noise_spread)
        if proxy is None:
            return cls(made_up(encoding, _POOL), *assumed), []
        reader = RowReader(encoding, table_of(encoding, proxy), name="The proxy")
        rows = gathered(reader, encoding.size)
        rows = rows.where(rows.x[0] > 0)
        if not len(rows):
            raise InputError("The proxy has no usable row. Give some public rows, or no proxy.")
        findings = [*cell_findings(reader), *scale_findings(reader)]
        if len(rows) < (enough := _ROWS_EACH * encoding.study.size):
            findings.append(
                f"The proxy has {counted(len(rows), 'row')}, so the forecast will be rough. Give "
                f"at least {enough:,}."
            )
        pool = rows.x[:, np.random.default_rng(0).permutation(len(rows))[:_POOL]]
        if not (own := own_rows([rows], encoding)).count:
            return cls(pool, *assumed, len(rows)), findings
        fit = going_alone(own, encoding)
        assert isinstance(fit, LinearModel)
        belief, spread = Gaussian(fit.mean, fit.covariance), (2 / fit.freedom) ** 0.5
        return cls(pool, belief, fit.noise_variance, spread, len(rows)), findings

    def truth(self, rng: np.random.Generator) -> tuple[Floats, float]:
        """Shared coefficients, and a noise variance."""
        variance = self.noise_variance * np.exp(self.noise_spread * rng.normal())
        return sample(self.belief, 1, rng)[0], float(variance)

    def rows(
        self, encoding: Encoding, own: Floats, variance: float, count: int, rng: np.random.Generator
    ) -> Rows:
        x = self.pool[:, rng.integers(self.pool.shape[1], size=count)]
        nobody = np.zeros(count, dtype=np.int64)
        return Rows(x, drawn_targets(encoding, x, own, variance, rng), nobody, nobody)


def drawn_targets(
    encoding: Encoding, x: Floats, own: Floats, variance: float, rng: np.random.Generator
) -> Floats:
    """An encoded target for each column of `x`, under a party's `own` coefficients."""
    target, count = encoding.study.target, x.shape[1]
    if target.type == "binary":
        y = rng.random(count) < expit(own @ x)
    elif target.levels:
        y = (encoding.logits @ own + rng.gumbel(size=(count, len(target.levels)))).argmax(axis=1)
    else:
        code = encoding.number
        if target.rate:
            y = rng.poisson((target.rate * np.exp(own) * x[0]).clip(max=1e15))
        else:
            y = own @ x + rng.normal(0, np.sqrt(variance), count)
        y = y.clip(*code.standardized(np.array([code.low, code.high])))
    return np.asarray(y, dtype=np.float64)
