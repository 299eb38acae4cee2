"""Make a DP-SGD release, and pay for it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from eranos.arrays import Floats
from eranos.display.progress import meter
from eranos.inference.networks.network import Network
from eranos.messages.release import Release, Update
from eranos.party.charging import charged
from eranos.party.examples import Examples
from eranos.party.statistics import labeled
from eranos.party.training import trained
from eranos.privacy.accounting import DP_SGD, Event, composed_epsilon
from eranos.privacy.book import Cost, Request
from eranos.privacy.ledger import Ledger, preflight
from eranos.privacy.training import training_events
from eranos.study.terms import Study


def events_for(study: Study, epsilon: float | None, rounds: int = 1) -> Sequence[Event]:
    """None is for a simulation without noise."""
    training = study.model.training
    if epsilon is None:
        return [Event(0.0, DP_SGD, rate=training.rate, steps=training.steps // rounds)] * rounds
    return training_events(epsilon, study.privacy.delta, training.rate, training.steps, rounds)


def round_epsilon(study: Study, events: Sequence[Event], index: int, total: float) -> float:
    """What one round would cost by itself."""
    return total if len(events) == 1 else composed_epsilon([events[index]], study.privacy.delta)


@dataclass(frozen=True, eq=False)
class Run:
    """One request to train. `ledger` pays for it."""

    study: Study
    network: Network
    ledger: Ledger
    request: Request
    event: Event

    @property
    def cost(self) -> Cost:
        return Cost(self.event, self.study.privacy.unit, self.study.privacy.delta)

    def released(
        self,
        examples: Examples,
        start: Floats | None = None,
        earlier: Update | None = None,
        *,
        device: str | None,
        progress: bool,
    ) -> Release:
        """Nothing of the run is kept or shown until its charge is committed with it."""
        request = self.request
        if stored := preflight(self.ledger, request, self.cost):
            return Release.from_bytes(stored.release)
        with meter(f"Training at epsilon {request.epsilon:.3g}", progress=progress) as show:
            update = trained(
                self.study, self.network, examples, self.event, os.urandom,
                start=start, earlier=earlier, device=device, show=show,
            )  # fmt: skip
        draft = labeled(
            self.study, update, privacy="dp", party=request.party, epsilon=request.epsilon,
            cohort=request.cohort, round=request.round,
        )  # fmt: skip
        return charged(draft, self.ledger, request, self.cost, self.study.name)
