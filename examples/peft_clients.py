"""Four clients fine-tune a Hugging Face model with LoRA, and are paid for what they added.

    pip install ".[torch]" peft transformers
    python examples/peft_clients.py

The task is to say which package of Python's standard library a docstring is from, so only the
model is downloaded. The run records the adapter and the classifier, and none of the base.
"""

import ast
import copy
import random
import sysconfig
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

from eranos import horizontal

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = ["asyncio", "email", "logging", "tkinter"]
random.seed(0)
torch.manual_seed(0)


def docstrings(package):
    files = (Path(sysconfig.get_path("stdlib")) / package).rglob("*.py")
    trees = (ast.parse(file.read_bytes()) for file in files if "test" not in file.parts)
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    lines = {(ast.get_docstring(node) or "").split("\n")[0] for node in nodes}
    return random.sample(sorted(line for line in lines if len(line.split()) > 3), 130)


tokenizer = AutoTokenizer.from_pretrained(MODEL)
rows = [
    {**tokenizer(text, truncation=True, max_length=20), "label": label}
    for label, package in enumerate(PACKAGES)
    for text in docstrings(package)
]
random.shuffle(rows)
held = rows[:136]
clients = {
    "large": rows[136:296],
    "middling": rows[296:392],
    "small": rows[392:424],
    "careless": [{**row, "label": random.randrange(len(PACKAGES))} for row in rows[424:]],
}
sizes = {name: len(own) for name, own in clients.items()}
padded = DataCollatorWithPadding(tokenizer)

base = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(PACKAGES))
model = get_peft_model(base, LoraConfig(task_type="SEQ_CLS", r=8, lora_alpha=16, lora_dropout=0.1))


def adapter():
    """A snapshot, since all the clients train this one model in turn."""
    return copy.deepcopy(get_peft_model_state_dict(model))


run = horizontal.Run(base=model)
for _ in range(5):
    start, states = adapter(), {}
    for name, own in clients.items():
        set_peft_model_state_dict(model.train(), dict(start))
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=3e-3)
        for batch in DataLoader(own, batch_size=16, shuffle=True, collate_fn=padded):
            optimizer.zero_grad()
            model(**batch).loss.backward()
            optimizer.step()
        states[name] = adapter()
    run.observe(start, states, weights=sizes)  # the one added line
    total = sum(sizes.values())
    mean = {key: sum(sizes[n] / total * states[n][key] for n in clients) for key in start}
    set_peft_model_state_dict(model, mean)

validation = horizontal.Validation(model, DataLoader(held, batch_size=32, collate_fn=padded))
print(horizontal.value_run(run, validation, pot=1000))
