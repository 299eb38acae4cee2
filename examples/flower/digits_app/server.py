"""An ordinary Flower server, with its strategy wrapped."""

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from digits_app.task import model
from eranos.horizontal import Run
from eranos.horizontal.flower import Recording

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    strategy = Recording(FedAvg(fraction_evaluate=0), Run(str(context.run_config["folder"])))
    strategy.start(grid, ArrayRecord(model().state_dict()), int(context.run_config["rounds"]))
