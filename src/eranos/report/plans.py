"""A plan's page."""

from dataclasses import replace

from eranos.report.common import VALUE, VERDICTS, advice, complements, figure, table
from eranos.report.pages import Page, Section
from eranos.simulation.forecast.outcome import Plan

_GUARANTEES = (
    "A release with a finite epsilon is differentially private, whatever the others do. The "
    "page for an ethics board, ethics.html, says what that means.",
    "The party with the largest value receives the full model, and no reward is worth less than "
    "the party's own release, unless that alone is worth more than all of them together.",
    "More rows and a larger epsilon earn more on average, and not in every draw of the noise.",
    "A gain is not guaranteed. Parties that differ more than the study expects gain less, and may "
    "lose a little.",
)


def plan_page(plan: Plan) -> Page:
    rows, own = plan.parties, "One party changes its epsilon while the others keep theirs."
    noise = "Forecast share. Nine draws of the privacy noise in ten fall on the line."
    sections = [
        Section(
            "Shares",
            [VALUE],
            [figure(plan, "shares", noise)],
            [table(rows, "name", "share", "share_p05", "share_p95", "value", "rows", "epsilon")],
        ),
        Section(
            "Value against epsilon",
            [f"{own} Its value levels off once the noise is small beside its rows."],
            [figure(plan, "epsilon", "Rings mark the stated epsilons.")],
        ),
        Section(
            "Gain against going alone",
            [
                f"Gain is how much less {plan.error} a party has with its reward than from its own "
                f"raw rows alone. {own}",
                plan._enough,
            ],
            [figure(plan, "gain", "Forecast gain. Rings mark the stated epsilons.")],
            [
                table(
                    rows,
                    "name",
                    "verdict",
                    "gain",
                    "gain_low",
                    "gain_high",
                    "attainable_gain",
                    "enough_epsilon",
                )
            ],
        ),
        *_prices(plan),
        *_model(plan),
        *complements(plan, len(rows)),
        Section("What is guaranteed", points=_GUARANTEES),
    ]
    return Page(
        "plan",
        f"Plan for {plan.study.name}",
        _decision(plan),
        " ".join([plan._basis, *plan._rounds()]),
        sections,
    )


def _decision(plan: Plan) -> str:
    if plan._priced:
        phrases = {"join": ("should join",) * 2, "do not join": ("should stay out",) * 2}
        answers = advice(plan.parties, phrases)
        return f"At its price, and if the others take part, {answers} {plan._equilibrium()}"
    idle = (
        "has little to gain, and should not join unless paid",
        "have little to gain, and should not join unless paid",
    )
    return f"If all take part, {advice(plan.parties, VERDICTS | {'do not join': idle})}"


def _prices(plan: Plan) -> list[Section]:
    if not plan._priced:
        return []
    found = plan.equilibrium or [{"epsilon": None, "payoff": None}] * len(plan.parties)
    unit = "+z.2%" if plan.pot is None else ",.2f"
    rows = [
        {**party, "in_equilibrium": end["epsilon"], "payoff": end["payoff"]}
        for party, end in zip(plan.parties, found, strict=True)
    ]
    view = table(rows, "name", "price", "best_response", "in_equilibrium", "payoff")
    benefit = "gain" if plan.pot is None else f"part of the pot of {plan.pot:,.2f}"
    text = [
        f"A party's payoff is its {benefit}, less its price for each unit of epsilon. A best "
        "response is to the others' stated epsilons. In an equilibrium no one wants to change. An "
        "epsilon of 0 is staying out.",
        plan._equilibrium(),
    ]
    formats = {"price": unit.lstrip("+"), "payoff": unit}
    return [Section("At each party's price", text, tables=[replace(view, formats=formats)])]


def _model(plan: Plan) -> list[Section]:
    sections = []
    if plan.columns:
        text = (
            "Every column adds noise to all the others. This sets the shared model beside one "
            "from a study without that column."
        )
        caption = "With a 95% interval. Left of zero, a column costs more than it earns."
        view = table(plan.columns, "name", "verdict", "gain", "gain_low", "gain_high")
        figures = [figure(plan, "columns", caption)]
        sections.append(Section("What each column earns", [text, plan._costly], figures, [view]))
    if plan.widths:
        sections.append(Section("How narrow the intervals get", points=list(plan._intervals())))
    return sections
