"""Other libraries' Shapley values. `valuation.py` runs this in each library's own environment.

    python peers.py LIBRARY PLAYERS                   exact values of the information game
    python peers.py ESTIMATOR GAME INSTANCE SEEDS     shapiq's estimates from 5,000 evaluations

It prints JSON: the seconds for one run, and each run's values.
"""

import json
import sys
import time
import warnings
from importlib.metadata import version

import numpy as np

from contests import EVALUATIONS, GAMES, PLAYERS, information


def shapiq_exact(value, players):
    from shapiq import ExactComputer

    found = ExactComputer(game=value, n_players=players)("SV")
    return [found[(player,)] for player in range(players)]


def shap_exact(value, players):
    from shap.explainers import Exact

    explainer = Exact(lambda rows: value(rows > 0), np.zeros((1, players)))
    return explainer(np.ones((1, players)), max_evals=2**players, silent=True).values[0]


def pydvl_exact(value, players):
    from pydvl.valuation import Dataset, DeterministicUniformSampler, NoStopping, ShapleyValuation
    from pydvl.valuation.utility.base import UtilityBase

    known = {}

    class Utility(UtilityBase):
        def __call__(self, sample):
            # It asks for each coalition once for every player, so the answers are remembered.
            key = frozenset(() if sample is None else sample.subset.tolist())
            if key not in known:
                members = np.zeros((1, players), dtype=bool)
                members[0, list(key)] = True
                known[key] = float(value(members)[0])
            return known[key]

    sampler = DeterministicUniformSampler(batch_size=1024)
    valuation = ShapleyValuation(Utility(), sampler, NoStopping(sampler))
    valuation.fit(Dataset(np.zeros((players, 1)), np.zeros(players)))
    return valuation.result.values[np.argsort(valuation.result.indices)]


def estimated(estimator, value, seed):
    from shapiq import approximator

    options = {"RegressionMSR": {"index": "SV"}, "PolySHAP": {"max_order": 3}}.get(estimator, {})
    method = getattr(approximator, estimator)(PLAYERS, random_state=seed, **options)
    found = method.approximate(EVALUATIONS, lambda members: value(np.atleast_2d(members)))
    return [found[(player,)] for player in range(PLAYERS)]


EXACT = {"shapiq": shapiq_exact, "shap": shap_exact, "pydvl": pydvl_exact}


def main(name, *rest):
    if name in EXACT:
        # A small game first, so that importing and compiling are not counted.
        EXACT[name](information(4), 4)
        value, start = information(int(rest[0])), time.perf_counter()
        runs = [EXACT[name](value, int(rest[0]))]
    else:
        value = GAMES[rest[0]](PLAYERS, int(rest[1]))
        estimated(name, value, 0)
        start = time.perf_counter()
        runs = [estimated(name, value, seed) for seed in range(int(rest[2]))]
    seconds = (time.perf_counter() - start) / len(runs)
    library = version(name if name in EXACT else "shapiq")
    print(json.dumps({"version": library, "seconds": seconds, "values": np.array(runs).tolist()}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
