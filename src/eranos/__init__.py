"""Private Bayesian collaboration: one noised release from each party, a fair reward for each."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from eranos.version import __version__ as __version__

if TYPE_CHECKING:
    from eranos import games, horizontal, utilities
    from eranos.audit.allocation import audit_allocation
    from eranos.audit.auditing import audit_settlement
    from eranos.audit.verifying import verify
    from eranos.bayes.gaussian import Evidence, Gaussian
    from eranos.errors import BudgetError, EranosWarning, InputError
    from eranos.games import Values
    from eranos.inference.networks.network import Network
    from eranos.inference.networks.public import prepare
    from eranos.mediator.settlement import Settlement
    from eranos.mediator.settling import settle
    from eranos.messages.release import Release
    from eranos.messages.reward import Reward
    from eranos.party.checking import check
    from eranos.party.predictor import Predictor
    from eranos.party.releasing import release
    from eranos.privacy.ledger import Ledger
    from eranos.privacy.renyi import Renyi
    from eranos.report.writing import write_report
    from eranos.simulation.attack.auditing import audit_privacy
    from eranos.simulation.demonstration import demo
    from eranos.simulation.forecast.planning import plan
    from eranos.simulation.simulating import simulate
    from eranos.study.draft import draft_study
    from eranos.study.terms import Study
    from eranos.tables.source import TableFile

__all__ = [
    "BudgetError",
    "EranosWarning",
    "Evidence",
    "Gaussian",
    "InputError",
    "Ledger",
    "Network",
    "Predictor",
    "Release",
    "Renyi",
    "Reward",
    "Settlement",
    "Study",
    "TableFile",
    "Values",
    "audit_allocation",
    "audit_privacy",
    "audit_settlement",
    "check",
    "demo",
    "draft_study",
    "games",
    "horizontal",
    "plan",
    "prepare",
    "release",
    "settle",
    "simulate",
    "utilities",
    "verify",
    "write_report",
]

# Each name is imported when it is first used, so that the command line starts at once.
_HOMES = {
    "BudgetError": "errors",
    "EranosWarning": "errors",
    "Evidence": "bayes.gaussian",
    "Gaussian": "bayes.gaussian",
    "InputError": "errors",
    "Ledger": "privacy.ledger",
    "Network": "inference.networks.network",
    "prepare": "inference.networks.public",
    "Predictor": "party.predictor",
    "Release": "messages.release",
    "Renyi": "privacy.renyi",
    "Reward": "messages.reward",
    "Settlement": "mediator.settlement",
    "Study": "study.terms",
    "TableFile": "tables.source",
    "Values": "games",
    "audit_allocation": "audit.allocation",
    "audit_privacy": "simulation.attack.auditing",
    "audit_settlement": "audit.auditing",
    "verify": "audit.verifying",
    "check": "party.checking",
    "demo": "simulation.demonstration",
    "draft_study": "study.draft",
    "plan": "simulation.forecast.planning",
    "write_report": "report.writing",
    "release": "party.releasing",
    "settle": "mediator.settling",
    "simulate": "simulation.simulating",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"eranos.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"eranos.{name}")
    raise AttributeError(f"module 'eranos' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
