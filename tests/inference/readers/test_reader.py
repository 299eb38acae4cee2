"""What every row of `READERS` must do."""

from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import pytest

from eranos import Release, Settlement
from eranos.inference.cohorts import READERS, Cohort, cohorts_of, non_empty, read_party
from eranos.inference.readers.reader import FLAG_LEVEL
from eranos.inference.readers.update import decoder_for
from eranos.mediator.copies import copies
from eranos.privacy.accounting import composed_epsilon
from eranos.study.encoding import Encoding

STORED = Path(__file__).parents[2] / "messages/format-1/settlements"
# For each method, a settlement that holds an honest release with noise.
EXAMPLES = {"statistics": "corrected", "dp-sgd": "linear-dp-sgd", "probes": "linear-probes"}


class Case(NamedTuple):
    kind: type
    release: Release
    encoding: Encoding
    network: object

    @property
    def reader(self):
        return self.kind.of([self.release], self.encoding)

    def evidence(self, reader, weight=1.0):
        return read_party([Cohort((reader,), weight)], self.encoding, self.network).own


@pytest.fixture(params=READERS, scope="module")
def case(request):
    stored = Settlement.load(STORED / EXAMPLES[request.param])
    release = next(r for r in stored.releases if r.method == request.param and r.epsilon)
    encoding = Encoding.of(stored.study)
    network = decoder_for(encoding, [release], None)
    return Case(READERS[request.param], release, encoding, network)


def test_every_method_of_a_release_has_a_reader_in_order_of_precedence():
    assert tuple(READERS) == get_args(Release.model_fields["method"].annotation)


def test_an_honest_release_has_no_fault_and_one_that_overstates_its_privacy_has(case):
    assert case.kind.fault(case.release, case.encoding) is None
    altered = case.release.model_copy(update={"epsilon": case.release.epsilon / 2})
    assert "epsilon needs" in case.kind.fault(altered, case.encoding)


def test_its_event_costs_the_stated_epsilon(case):
    event = case.kind.event(case.release, case.encoding.study)
    spent = composed_epsilon([event], case.release.delta)
    assert spent == pytest.approx(case.release.epsilon, rel=0.02)


def test_its_evidence_is_a_likelihood_that_a_discount_weakens(case):
    assert case.kind.trained == bool(case.network)
    (cohort,) = non_empty(cohorts_of([case.release], case.encoding).values(), case.encoding)
    whole, half = (case.evidence(*cohort.readers, weight).precision for weight in (1, 0.5))
    assert whole.shape == (case.encoding.study.size,) * 2
    assert np.linalg.eigvalsh(whole)[0] > -1e-9
    assert 0 < half.trace() < whole.trace()


def test_new_noise_follows_its_seed_and_leaves_the_reader_as_it_was(case):
    reader = case.reader
    before = case.evidence(reader).shift
    first, again, other = (
        case.evidence(reader.renoised(case.encoding, np.random.default_rng(seed), None)).shift
        for seed in (0, 0, 1)
    )
    assert reader.noised
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert np.array_equal(case.evidence(reader).shift, before)


def test_an_honest_release_is_possible_and_its_copy_is_within_reach(case):
    (p_values,) = case.kind.p_values([case.reader], case.encoding)
    assert all(FLAG_LEVEL < one <= 1 for one in p_values)
    own, copy = case.kind.sketches([("a", case.reader), ("b", case.reader)], case.encoding)
    assert (own.party, copy.party) == ("a", "b")
    assert np.sum((own.vector - copy.vector) ** 2) < own.reach + copy.reach


def test_a_renamed_release_is_a_copy_and_another_partys_is_not(case):
    def cohorts(*releases):
        return {str(at): cohorts_of([one], case.encoding) for at, one in enumerate(releases)}

    assert copies(case.encoding, cohorts(case.release, case.release))
    stored = Settlement.load(STORED / EXAMPLES[case.release.method]).releases
    others = {one.party: one for one in stored if one.party != case.release.party}
    assert not copies(case.encoding, cohorts(case.release, *others.values()))


def test_a_statement_says_when_an_earlier_kind_outranks_it(case):
    remarks = list(case.reader.remarks("adults", outranked=True))
    assert all(sentence.known for sentence in remarks)
    assert bool(remarks) == (case.release.method != next(iter(READERS)))
    assert bool(case.reader.sums) == case.kind.summed
