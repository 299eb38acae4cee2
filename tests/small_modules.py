"""Small torch modules, their studies and scikit-learn's digits, for tests of fitting them."""

from functools import cache
from itertools import pairwise

import numpy as np
import torch
from scipy.special import softmax
from sklearn.datasets import load_digits

import eranos
from eranos.inference.gradients import load_weights

DIGIT = {"type": "class", "levels": list(range(10))}
BINARY = {"type": "binary", "positive": [1], "negative": [0]}
NUMBER = {"range": [-9, 9], "center": 0, "scale": 1}


@cache
def digits():
    x, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return torch.tensor(x[order], dtype=torch.float32) / 16, torch.tensor(y[order])


def layers(*widths):
    torch.manual_seed(0)
    parts = []
    for before, after in pairwise(widths):
        parts += [torch.nn.Linear(before, after), torch.nn.Tanh()]
    return torch.nn.Sequential(*parts[:-1])


def named(module, probes, target=DIGIT, training=None, **sections):
    """The study and the network."""
    network = eranos.Network(module, probes)
    model = {"module": True, "public": network.fingerprint, "training": training or {}}
    terms = {"name": "own", "target": {"column": "y", **target}, "model": model}
    return eranos.Study.from_dict(terms | sections), network


def with_weights(module, weights):
    load_weights(module, weights)
    return module


def judged(module, x, y):
    """The accuracy, and how far the mean confidence is above it."""
    with torch.no_grad():
        probabilities = softmax(module(x).numpy(), axis=1)
    accuracy = (probabilities.argmax(axis=1) == y.numpy()).mean()
    return accuracy, probabilities.max(axis=1).mean() - accuracy
