"""One repeat of a simulation: split, release, settle and predict, under each setting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from eranos.arrays import Floats
from eranos.inference.families.table import family_of
from eranos.inference.personalization import Model
from eranos.inference.readers.reader import Decoder
from eranos.inference.readers.update import decoder_of
from eranos.inference.sampling.diagnostics import troubles
from eranos.mediator.averaging import updates_of
from eranos.mediator.settlement import paid_out
from eranos.mediator.tabling import appraised_table
from eranos.mediator.valuation import Appraisal, appraise, validation_of
from eranos.messages.release import Release
from eranos.messages.reward import Reward
from eranos.messages.statement import Validation
from eranos.simulation.behaviors import HONEST, Behavior
from eranos.simulation.learners import Learner, ModuleLearner, places
from eranos.simulation.parties import split
from eranos.simulation.performance import Comparison
from eranos.simulation.references import RawFit, raw_fit
from eranos.simulation.releases import Mechanism, Sender, simulated_releases, simulated_updates
from eranos.simulation.scores import calibration, score
from eranos.simulation.settings import Setting
from eranos.study.encoding import Encoding
from eranos.study.model import Training
from eranos.study.rows import Rows, gathered
from eranos.study.terms import Study

if TYPE_CHECKING:
    from eranos.inference.network import Network

# The streams of one repeat. Each party's noise follows, then its misbehavior, and then validation.
_SPLITTING, _DRAWING, _PARTIES = range(3)


@dataclass(frozen=True)
class Repeat:
    """One split and one draw of the noise. NaN stands where there were too few rows to test on."""

    total: float
    shared: Mapping[str, float]
    pooled: Mapping[str, float]
    parties: Sequence[Mapping[str, Any]]
    checks: Mapping[str, str]
    unconverged: bool
    comparison: Comparison | None


@dataclass(frozen=True, eq=False)
class Experiment:
    """All that the settings share. It holds raw rows, and can be sent to another process.

    `absent` has the optional columns that each party lacks. With no `level`, no table is made.
    There is a `network` if the parties train. `inputs` are those of a module of one's own, for the
    parties' rows and any validation rows.
    """

    study: Study
    parties: Mapping[str, Rows]
    method: str
    model: object
    mechanism: Mechanism | None
    validation: Rows | int | None
    entropy: Sequence[int]
    absent: Mapping[str, tuple[str, ...]]
    level: float | None
    network: "Network | None" = None
    inputs: Any = None
    device: str | None = None

    def run(
        self,
        numbers: Sequence[int],
        settings: Sequence[Setting],
        tick: Callable[[], None] = lambda: None,
    ) -> list[list[Repeat]]:
        """Each of these repeats, under each setting. `tick` is called after each of those."""
        encoding, found = Encoding.of(self.study), list[list[Repeat]]()
        encodings = [
            encoding if one.study is self.study else Encoding.of(one.study) for one in settings
        ]
        for number in numbers:
            trial = Trial(self, number, encoding)
            found.append([])
            for setting, own in zip(settings, encodings, strict=True):
                found[-1].append(trial.under(setting, own))
                tick()
        return found

    def appraisals(self, numbers: Sequence[int], setting: Setting) -> list[Appraisal]:
        encoding = Encoding.of(setting.study)
        return [Trial(self, n, encoding).appraised(setting, encoding)[0] for n in numbers]

    def reader(self, encoding: Encoding) -> Decoder | None:
        """One that has read no update. It depends on how the study trains."""
        return None if self.network is None else decoder_of(encoding, self.network)


@dataclass(frozen=True, eq=False)
class Released:
    """The releases of one repeat under some settings, and what the mediator reads them with."""

    releases: list[Release]
    reader: Decoder | None
    validation: Validation | None


@dataclass(frozen=True, eq=False)
class Trial:
    """Every setting gets the same splits and the same standard noise, so that they are paired."""

    experiment: Experiment
    number: int
    encoding: Encoding
    _senders: dict[tuple[str, Behavior], Sender] = field(default_factory=dict)
    _released: dict[object, Released] = field(default_factory=dict)
    _validations: dict[Training, Validation | None] = field(default_factory=dict)
    _own_updates: dict[object, float] = field(default_factory=dict)
    _compared: dict[object, Comparison] = field(default_factory=dict)
    _fits: dict[tuple[str, ...], RawFit] = field(default_factory=dict)

    def under(self, setting: Setting, encoding: Encoding) -> Repeat:
        appraisal, releases = self.appraised(setting, encoding)
        settlement = paid_out(
            appraisal, releases, None, self._stream(_DRAWING).bytes(32).hex(), level=None
        )
        accounts, family = [], family_of(encoding)
        for name, (training, test) in self._splits.items():
            alone, reward = self._alone[name], settlement.rewards[name]
            rewarded = self._learner.tuned(name, reward)
            statement = settlement._statements[name]
            accounts.append(
                {
                    "name": name,
                    "epsilon": setting.epsilons[name],
                    "behavior": str(setting.behaviors[name]),
                    "rows": len(self.experiment.parties[name]),
                    "train_rows": len(training),
                    **statement.model_dump(include={"alone", "value", "share", "reward_value"}),
                    "flagged": any(flag.party == name for flag in appraisal.flags),
                    "set_aside": bool(statement.set_aside),
                    "error_alone": alone["error_alone"],
                    "error_with_reward": family.held_out_loss(rewarded, test),
                }
            )
            if encoding.kind.has_weights:
                accounts[-1] |= self._scores(name, setting, encoding, reward, rewarded)
        shared = family.scores(self._learner.at(appraisal.estimate), self._test)
        checks = {check.name: check.status for check in settlement._summary.checks}
        unconverged = bool(appraisal.fits and troubles(appraisal.fits.diagnostics()))
        level, key = self.experiment.level, setting.tabling
        if level and key not in self._compared:
            self._compared[key] = self._comparison(appraisal, releases, level)
        return Repeat(
            appraisal.total, shared, self._pooled, tuple(accounts), checks, unconverged,
            self._compared.get(key),
        )  # fmt: skip

    def appraised(self, setting: Setting, encoding: Encoding) -> tuple[Appraisal, list[Release]]:
        key = setting.releasing
        if key not in self._released:
            self._released.clear()  # settings with the same releases follow one another
            reader = self.experiment.reader(encoding)
            if setting.training not in self._validations:
                self._validations[setting.training] = self._validation(encoding, reader)
            validation = self._validations[setting.training]
            self._released[key] = Released(self._releases(setting, encoding), reader, validation)
        made = self._released[key]
        return appraise(
            encoding,
            made.releases,
            self.experiment.model,
            rules=setting.rules,
            decoder=made.reader,
            validation=made.validation,
        ), made.releases

    def _scores(
        self, name: str, setting: Setting, encoding: Encoding, reward: Reward, tuned: Model
    ) -> dict[str, float]:
        family, test, given = self._learner.family, self._test, self._learner.given(reward)
        if (key := (name, setting.epsilons[name], setting.training)) not in self._own_updates:
            own = self._learner.at(self._own_update(name, setting, encoding))
            self._own_updates[key] = score(family, own, test)
        return {
            "score_reward": score(family, given, test),
            "score_fine_tuned": score(family, tuned, test),
            "score_own_update": self._own_updates[key],
            "score_alone": self._alone[name]["score_alone"],
            "calibration_reward": calibration(family, given, test),
            "calibration_fine_tuned": calibration(family, tuned, test),
        }

    def _own_update(self, name: str, setting: Setting, encoding: Encoding) -> Floats:
        """The weights that the party would train in private from its true rows, with no others."""
        releases = self._released[setting.releasing].releases
        if setting.behaviors[name] != HONEST or setting.training.rounds > 1:
            releases = self._releases(replace(setting, behaviors={name: HONEST}), encoding)
        changes = [one.change for one in updates_of(one for one in releases if one.party == name)]
        return np.asarray(self._learner.start + np.sum(changes, axis=0))

    def _comparison(
        self, appraisal: Appraisal, releases: Sequence[Release], level: float
    ) -> Comparison:
        """A liar's table is judged against its true rows, as far as they count in a release."""
        table, family = appraised_table(appraisal, releases, level), family_of(self.encoding)
        names = list(self._splits)
        rows = {name: self._sender(place, name, HONEST).rows for place, name in enumerate(names)}

        def fit(*sites: str) -> RawFit:
            if sites not in self._fits:
                self._fits[sites] = raw_fit(family, [rows[name] for name in sites], level)
            return self._fits[sites]

        # A party that lacks a column could fit only another model.
        complete = [name for name in names if not self.experiment.absent[name]]
        left_out = {one.party for one in table.heading.left_out}
        used = [name for name in names if name not in left_out] or complete
        by_size = sorted(names, key=lambda name: (name not in complete, -len(rows[name])))
        alone = {name: fit(name) if name in complete else fit() for name in by_size}
        return Comparison.of(family, table, sum(len(rows[n]) for n in used), fit(*used), alone)

    def _releases(self, setting: Setting, encoding: Encoding) -> list[Release]:
        """Of the parties that have a behavior."""
        experiment, order = self.experiment, {name: at for at, name in enumerate(self._splits)}
        senders = [self._sender(order[name], name, how) for name, how in setting.behaviors.items()]
        streams = [self._stream(_PARTIES + order[one.name]) for one in senders]
        if experiment.network is None:
            return simulated_releases(senders, setting.epsilons, streams)
        made = simulated_updates(
            [replace(one, encoding=encoding) for one in senders], setting.epsilons, streams,
            experiment.network, experiment.inputs, experiment.device,
        )  # fmt: skip
        return list(made.releases)

    def _validation(self, encoding: Encoding, reader: Decoder | None) -> Validation | None:
        if isinstance(rows := self.experiment.validation, int):
            rng = self._stream(_PARTIES + 2 * len(self._splits))
            rows = self._test.where(rng.permutation(len(self._test)) < rows)
        if not rows:
            return None
        inputs = self.experiment.inputs
        return validation_of(
            rows, encoding, reader, None if inputs is None else inputs[places(rows)]
        )

    def _sender(self, place: int, name: str, behavior: Behavior) -> Sender:
        if (name, behavior) not in self._senders:
            honest = Sender.of(name, self._splits[name][0], self.encoding)
            rng = self._stream(_PARTIES + len(self._splits) + place)
            self._senders[name, behavior] = replace(
                honest,
                rows=behavior.rows(honest.rows, self.encoding, rng),
                behavior=behavior,
                mechanism=self.experiment.mechanism,
                absent=self.experiment.absent[name],
            )
        return self._senders[name, behavior]

    def _stream(self, purpose: int) -> np.random.Generator:
        key = (self.number, purpose)
        return np.random.default_rng(np.random.SeedSequence(self.experiment.entropy, spawn_key=key))

    @cached_property
    def _splits(self) -> dict[str, tuple[Rows, Rows]]:
        rng, by_person = self._stream(_SPLITTING), bool(self.encoding.study.privacy.unit)
        return {name: split(rows, by_person, rng) for name, rows in self.experiment.parties.items()}

    @cached_property
    def _test(self) -> Rows:
        return gathered((test for _, test in self._splits.values()), self.encoding.size)

    @cached_property
    def _learner(self) -> Learner:
        network, inputs = self.experiment.network, self.experiment.inputs
        family, training = family_of(self.encoding), {n: s[0] for n, s in self._splits.items()}
        if network is None or inputs is None:
            return Learner(family, training, None if network is None else network._start)
        return ModuleLearner(
            family, training, network._start, network, inputs, self._test, self.experiment.device
        )

    @cached_property
    def _alone(self) -> dict[str, dict[str, float]]:
        found, family = {}, self._learner.family
        for name, (_, test) in self._splits.items():
            model = self._learner.alone(name)
            found[name] = {"error_alone": family.held_out_loss(model, test)}
            if self.encoding.kind.has_weights:
                found[name]["score_alone"] = score(family, model, self._test)
        return found

    @cached_property
    def _pooled(self) -> dict[str, float]:
        return self._learner.family.scores(self._learner.pooled(), self._test)
