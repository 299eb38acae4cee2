from . import (
    fusion as fusion,
    games as games,
    horizontal as horizontal,
    network as network,
    utilities as utilities,
    vertical as vertical,
)
from .app.serving import run_app as run_app
from .audit.audit import audit_settlement as audit_settlement
from .audit.axioms import audit_allocation as audit_allocation
from .audit.verify import verify as verify
from .bayes.gaussian import Evidence as Evidence, Gaussian as Gaussian
from .errors import (
    BudgetError as BudgetError,
    EranosWarning as EranosWarning,
    InputError as InputError,
)
from .games import Values as Values
from .inference.network import Network as Network, prepare as prepare
from .mediator.analyze import analyze as analyze
from .mediator.averaging import average as average
from .mediator.published import (
    estimates as estimates,
    survival_curves as survival_curves,
    table1 as table1,
)
from .mediator.settle import settle as settle
from .mediator.settlement import Settlement as Settlement
from .messages.addition import Addition as Addition
from .messages.release import Release as Release
from .messages.reward import Reward as Reward
from .messages.shared import SharedWeights as SharedWeights
from .party.adding import add_columns as add_columns
from .party.check import check as check
from .party.fine_tune import fine_tune as fine_tune
from .party.predictor import Predictor as Predictor
from .party.preview import preview_release as preview_release
from .party.release import release as release
from .privacy.accounting import Renyi as Renyi
from .privacy.ledger import Ledger as Ledger
from .report.paper import write_paper as write_paper
from .report.record import write_record as write_record
from .report.writing import write_report as write_report
from .simulation.attack.membership import audit_privacy as audit_privacy
from .simulation.demo import demo as demo
from .simulation.forecast.plan import plan as plan
from .simulation.simulate import simulate as simulate
from .study.drafting.draft import draft_study as draft_study
from .study.terms import Study as Study
from .tables.source import TableFile as TableFile

__version__: str
