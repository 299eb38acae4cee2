"""A page that tells an ethics board what an epsilon allows."""

import math
from typing import Any

from eranos.display.result import View
from eranos.display.text import counted, listed
from eranos.privacy.attacks import best_accuracy, best_power, separation
from eranos.report.common import figure
from eranos.report.pages import Page, Section
from eranos.simulation.forecast.outcome import Plan
from eranos.study.terms import Study

_LIMITS = (
    "What holds for a population can still be learned, and is the purpose. If the model shows that "
    "smokers fall ill, that says something of every smoker, whether in the data or not.",
    "The figures are for this study's releases. A further release about the same people adds to "
    "them, and so does a person's presence at several organizations. Each organization's ledger "
    "enforces its own total.",
    "The ranges and categories in the study, and the row counts in this plan, are not protected. "
    "They must come from public knowledge.",
    "Nothing here protects an organization's own computers, or files that it sends in other ways.",
)


def ethics_page(plan: Plan) -> Page:
    study, rows = plan.study, [_attack(party, plan.study) for party in plan.parties]
    who = "person" if study.privacy.unit else "record"
    weakest = max(rows, key=lambda row: row["right_guesses"])
    exposed = [row["name"] for row in rows if row["epsilon"] is None]
    decision = (
        f"Starting from even odds, an attacker who guesses whether one {who} is in the data is "
        f"right at most {_percent(weakest['right_guesses'])} of the time. A coin gets 50%."
    )
    if exposed:
        decision = f"There is no protection at {listed(exposed)}, where no noise would be added."
    percents = ("right_guesses", "found_at_1%", "found_at_5%")
    shown = [row | {key: _percent(row[key]) for key in percents} for row in rows]
    notes = [
        "Right guesses are about someone who is in the data half the time. The last two columns "
        "are the members found by an attacker who wrongly names 1% or 5% of outsiders. Guessing "
        "would find 1% or 5%."
    ]
    caption = "The nearer a line is to guessing, the less any attacker can learn."
    sections = [
        Section("What leaves an organization", _sent(study)),
        Section(
            "What the best attacker can do",
            _attacker(study, who, weakest),
            [figure(plan, "privacy", caption)],
            [View("", ("name", "epsilon", *percents), shown, notes)],
        ),
        Section("What this does not cover", points=[_unit(study), *_LIMITS]),
    ]
    notice = (
        "These are mathematical limits, which hold for any data and any method of attack. The "
        "figure above is for the organization with the least noise."
    )
    return Page(f"Privacy in {study.name}", decision, notice, sections, alarm=bool(exposed))


def _attack(party: Any, study: Study) -> dict[str, Any]:
    mu = separation(party["epsilon"], study.privacy.delta)
    found = dict(zip(("found_at_1%", "found_at_5%"), best_power(mu, [0.01, 0.05]), strict=True))
    row = {"name": party["name"], "epsilon": party["epsilon"], "right_guesses": best_accuracy(mu)}
    return row | found


def _percent(fraction: float) -> str:
    """Rounded up, since it is a limit."""
    return f"{math.ceil(1000 * fraction) / 10:.1f}%"


def _sent(study: Study) -> list[str]:
    columns = listed([study.target.column, *study.features], limit=30)
    files = "one file" if study.model.rounds == 1 else "one file in each of two rounds"
    return [
        f"No record leaves. Each organization sends {files}, with totals over all its records of "
        f"{columns}. Random noise is added to every total, and to the count of records, before "
        "the file is written.",
        "The noise hides what one record adds. Epsilon says how well: the smaller the epsilon, "
        "the more noise. Everything that follows, from the shared model to each "
        "reward, is computed from those files alone.",
    ]


def _attacker(study: Study, who: str, weakest: dict[str, Any]) -> list[str]:
    found = math.ceil(1000 * weakest["found_at_1%"])
    return [
        f"Suppose that an attacker reads the files, knows everything about one {who}, and also "
        f"knows all the others. The only question left is whether that {who} was included. A real "
        "attacker knows less, and can do no better.",
        f"Let it examine 1,000 who were included and 1,000 who were not. If it wrongly names 10 of "
        f"the outsiders, it can expect to find at most {found:,} of the members. Guessing would "
        "find 10.",
        f"Formally, this is differential privacy with the epsilons below and a delta of "
        f"{study.privacy.delta:g}, for adding or removing one {who}.",
    ]


def _unit(study: Study) -> str:
    if not study.privacy.unit:
        return (
            "The protection is for one record. A person with several records has less, unless the "
            "study is changed to name the column that identifies a person."
        )
    kept = counted(study.privacy.max_rows, "record")
    return (
        f"People are told apart by {study.privacy.unit}, and at most {kept} of each is used. A "
        "person filed under two identifiers has less protection."
    )
