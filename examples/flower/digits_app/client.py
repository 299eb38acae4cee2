"""An ordinary Flower client, but that it sends its name."""

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from digits_app.task import model, rows

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    (x, y), module = rows(int(context.node_config["part"])), model()
    module.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(module.parameters(), lr=0.3)
    for _ in range(3):
        for some in torch.randperm(len(y)).split(32):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(x[some]), y[some]).backward()
            optimizer.step()
    reply = {
        "arrays": ArrayRecord(module.state_dict()),
        "metrics": MetricRecord({"num-examples": len(y)}),
        "client": ConfigRecord({"name": context.node_config["name"]}),
    }
    return Message(RecordDict(reply), reply_to=message)
