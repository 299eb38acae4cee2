"""The games on which estimators are compared. Each is a function of a boolean array.

Other libraries' environments import this too, so eranos is imported only where it is used.
"""

from collections.abc import Callable

import numpy as np

Function = Callable[[np.ndarray], np.ndarray]
FEATURES, PLAYERS, EVALUATIONS = 10, 20, 5000


def grams(players: int, seed: int = 0) -> np.ndarray:
    """X'X for parties of 3 to 300 rows, whose features have unequal scales and means."""
    rng, matrices = np.random.default_rng(seed), []
    for rows in np.exp(rng.uniform(np.log(3), np.log(300), players)).astype(int):
        center, scale = rng.normal(0, 0.5, FEATURES), rng.lognormal(0, 0.5, FEATURES)
        x = rng.normal(center, scale, (rows, FEATURES))
        matrices.append(x.T @ x)
    return np.array(matrices)


def information(players: int, seed: int = 0) -> Function:
    flat = grams(players, seed).reshape(players, -1)

    def value(members: np.ndarray) -> np.ndarray:
        summed = (members @ flat).reshape(-1, FEATURES, FEATURES) + np.eye(FEATURES)
        return np.log(np.diagonal(np.linalg.cholesky(summed), axis1=1, axis2=2)).sum(axis=1)

    return value


def voting(players: int, seed: int = 0) -> Function:
    """A simple majority of unequal votes."""
    votes = np.random.default_rng(seed).lognormal(2, 0.8, players).round() + 1
    return lambda members: 1.0 * (members @ votes > votes.sum() / 2)


def unanimities(players: int, seed: int = 0) -> Function:
    """Fifty teams of any size up to half the players. Each adds its prize if it is complete."""
    rng = np.random.default_rng(seed)
    sizes, prizes = rng.integers(1, players // 2 + 1, 50), rng.uniform(-1, 1, 50)
    teams = 1.0 * np.array([rng.permutation(players) < size for size in sizes])
    return lambda members: (members @ teams.T == sizes) @ prizes


def accuracy(players: int, seed: int = 0) -> Function:
    """A ridge classifier's accuracy on 200 held-out rows of the Wisconsin breast cancer data.

    The parties share the other rows unequally, and have up to 40% of their labels flipped.
    """
    from sklearn.datasets import load_breast_cancer

    rng, (table, labels) = np.random.default_rng(seed), load_breast_cancer(return_X_y=True)
    order = rng.permutation(len(labels))
    x, y = table[order, :FEATURES], 2.0 * labels[order] - 1
    x = np.column_stack([np.ones(len(x)), (x - x.mean(axis=0)) / x.std(axis=0)])
    (test, x), (truth, y) = np.split(x, [200]), np.split(y, [200])
    owner = rng.choice(players, len(y), p=rng.dirichlet(np.full(players, 3.0)))
    y = np.where(rng.random(len(y)) < 0.4 * rng.random(players)[owner] ** 2, -y, y)
    owned, size = np.eye(players)[owner], x.shape[1]
    squares = np.einsum("rp,ri,rj->pij", owned, x, x).reshape(players, -1)
    moments = owned.T @ (x * y[:, None])

    def value(members: np.ndarray) -> np.ndarray:
        summed = (members @ squares).reshape(-1, size, size) + np.eye(size)
        fits = np.linalg.solve(summed, (members @ moments)[..., None])[..., 0]
        return ((fits @ test.T > 0) == (truth > 0)).mean(axis=1)

    return value


GAMES = {game.__name__: game for game in (information, voting, unanimities, accuracy)}


def plain(name: str, players: int, seed: int = 0):
    """One of the games as eranos takes it, with its structure hidden."""
    from eranos import games

    return games.Game(map(str, range(players)), GAMES[name](players, seed))


def summed(players: int, seed: int = 0):
    """The information game through the built-in utility, which knows that matrices add."""
    from eranos import Evidence, Gaussian, utilities

    zeros = np.zeros(FEATURES)
    evidence = {
        str(index): Evidence(gram, zeros) for index, gram in enumerate(grams(players, seed))
    }
    return utilities.information_gain(evidence, prior=Gaussian(zeros, np.eye(FEATURES)))
