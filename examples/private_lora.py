"""Three parties fine-tune a Hugging Face text model in private, and each is paid in an adapter.

    pip install ".[torch]" peft transformers
    python examples/private_lora.py [DEVICE]

The task is to say which library a docstring's first line is from, so only the model is downloaded.
It takes several minutes on one core.
"""

import ast
import importlib.util
import random
import sys
import tempfile
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import eranos

MODEL = "sentence-transformers/paraphrase-MiniLM-L3-v2"
LIBRARIES = ["matplotlib", "pandas", "scipy", "torch"]
DEVICE = sys.argv[1] if len(sys.argv) > 1 else None
random.seed(0)
torch.manual_seed(0)


def docstrings(library):
    files = Path(importlib.util.find_spec(library).origin).parent.rglob("*.py")
    untested = (file for file in files if not {"tests", "testing"} & {*file.parts})
    trees = (ast.parse(file.read_bytes()) for file in untested)
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    lines = {(ast.get_docstring(node) or "").split("\n")[0] for node in nodes}
    return random.sample(sorted(line for line in lines if len(line.split()) > 3), 1100)


def base():
    return AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(LIBRARIES))


def encoded(rows):
    texts, labels = zip(*rows, strict=True)
    options = {"padding": "max_length", "truncation": True, "max_length": 14}
    return tokenizer(list(texts), return_tensors="pt", **options), torch.tensor(labels)


def accuracy(module):
    with torch.no_grad():
        return (module.eval()(**test_inputs).logits.argmax(dim=1) == test_labels).float().mean()


tokenizer = AutoTokenizer.from_pretrained(MODEL)
rows = [(text, label) for label, library in enumerate(LIBRARIES) for text in docstrings(library)]
random.shuffle(rows)
public, (test_inputs, test_labels) = rows[:300], encoded(rows[300:1100])
parties = {"large": rows[1100:2900], "middling": rows[2900:4000], "small": rows[4000:]}

# Everyone agrees on the model, with public texts as its probes. Those need no labels.
adapter = LoraConfig(task_type="SEQ_CLS", r=24, lora_alpha=24, target_modules="all-linear")
network = eranos.Network(get_peft_model(base(), adapter), probes=encoded(public)[0])
study = eranos.Study.from_dict(
    {
        "name": "docstrings",
        "target": {"column": "library", "type": "class", "levels": list(range(len(LIBRARIES)))},
        "model": {"module": True, "public": network.fingerprint},
    }
)

with tempfile.TemporaryDirectory() as folder:
    # Each party trains on its own machine, and sends one release.
    releases = [
        eranos.release(
            study, encoded(own), party=name, epsilon=8, method="dp-sgd", model=network,
            ledger=eranos.Ledger(Path(folder, f"{name}.ledger"), budget=8), device=DEVICE,
            progress=True,
        )
        for name, own in parties.items()
    ]  # fmt: skip
    settlement = eranos.settle(study, releases, model=network).save(Path(folder, "settlement"))

    # Each party makes an adapter of its reward, which then loads without eranos.
    for name in parties:
        reward = eranos.Reward.load(Path(folder, "settlement", "parties", name))
        network.module(reward).save_pretrained(Path(folder, name))
        loaded = PeftModel.from_pretrained(base(), Path(folder, name))
        share = settlement.statements[name].share
        print(f"{name}: share {share:.0%}, accuracy {accuracy(loaded):.3f}")

    tuned = eranos.fine_tune(reward, encoded(parties["small"]), model=network, device=DEVICE)
    print(f"small, fine-tuned on its own rows and so not private: accuracy {accuracy(tuned):.3f}")
