"""The shares of several classes, and so the proportion of a yes or no, from noised counts."""

import numpy as np

from eranos.bayes.gaussian import Evidence, Gaussian
from eranos.inference.counts import evidence_from_counts
from eranos.messages.release import Statistics
from eranos.study.encoding import Encoding

# The total says nothing of the shares, so its logarithm is left all but free.
_FREE = 100.0


def evidence(statistics: Statistics, encoding: Encoding) -> Evidence:
    counts = statistics.gram.diagonal()
    level = Gaussian([np.log(statistics.noisy_count / len(counts))], [[_FREE]])
    return evidence_from_counts(
        counts, statistics.noise_scale**2, encoding.logits, level, encoding.own_precision
    )
