"""Three parties train a head on a frozen DINOv2 from Hugging Face, and are paid for it.

    pip install ".[torch]" transformers
    python examples/pretrained.py

A frozen backbone gives the same features at every step, so they are computed once.
"""

import tempfile
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from transformers import AutoModel

import eranos

torch.manual_seed(0)
backbone = AutoModel.from_pretrained("facebook/dinov2-small").eval()
pixels, labels = load_digits(return_X_y=True)
order = torch.randperm(len(labels))
images, y = (
    torch.tensor(pixels).float().view(-1, 1, 8, 8)[order] / 8 - 1,
    torch.tensor(labels)[order],
)
images = torch.nn.functional.interpolate(images, size=56, mode="bilinear").expand(-1, 3, -1, -1)
with torch.no_grad():
    x = torch.cat([backbone(some).pooler_output for some in images.split(128)])

# The first 250 images are public. They give the probes, and the features' center and scale.
x = (x - x[:250].mean(dim=0)) / (4 * x[:250].std(dim=0))
head = torch.nn.Linear(x.shape[1], 10, bias=False)
torch.nn.init.zeros_(head.weight)
network = eranos.Network(head, x[:250])
study = eranos.Study.from_dict(
    {
        "name": "digits",
        "target": {"column": "digit", "type": "class", "levels": list(range(10))},
        "model": {"module": True, "public": network.fingerprint},
    }
)

parties = {"small": slice(250, 400), "middling": slice(400, 750), "large": slice(750, 1500)}
with tempfile.TemporaryDirectory() as folder:
    releases = [
        eranos.release(
            study, (x[rows], y[rows]), party=name, epsilon=3, method="dp-sgd", model=network,
            ledger=eranos.Ledger(Path(folder, name), budget=3), progress=True,
        )
        for name, rows in parties.items()
    ]  # fmt: skip

settlement = eranos.settle(study, releases, model=network, progress=True)
print(settlement)
for name, reward in settlement.rewards.items():
    right = network.predict(reward, x[1500:]).argmax(axis=1) == y[1500:].numpy()
    print(f"{name}: accuracy {right.mean():.3f} on held-out images")
