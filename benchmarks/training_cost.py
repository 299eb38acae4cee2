"""The time and peak memory of a whole DP-SGD release, over plain Opacus' for the same steps.

    python benchmarks/training_cost.py [--steps 100] [--device cuda] [CASE ...]

Each side runs in a process of its own, from a built module to its result: calibrating the noise,
and Adam on Poisson batches of a tenth of the rows. Ours also builds and checks the `Network`, finds
its learning rate, and charges a new ledger. Dropout is off on both sides. Batches are random, so a
step's time is scaled to the expected batch. Time is the processor's where there is one thread, and
the clock's otherwise. The text models come from Hugging Face, and BERT-base needs a GPU.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from unittest.mock import patch

import torch
from opacus import PrivacyEngine
from opacus.accountants.utils import get_noise_multiplier

ROWS, PROBES, RATE, EPSILON, TOKENS, CLASSES, USUAL_STEPS = 1000, 300, 0.1, 3, 16, 4, 100
TEXT = {"minilm": "sentence-transformers/all-MiniLM-L6-v2", "bert": "google-bert/bert-base-uncased"}


def built(case):
    """A module, and made-up rows for it, since the cost does not depend on what they say."""
    torch.manual_seed(0)
    count, nn = ROWS + PROBES, torch.nn
    y = torch.randint(CLASSES, (count,))
    if case == "conv":
        layers = []
        for before, after in ((3, 16), (16, 32), (32, 64)):
            layers += [nn.Conv2d(before, after, 3, padding=1), nn.GroupNorm(4, after), nn.ReLU()]
            layers += [nn.AvgPool2d(2)]
        module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, CLASSES))
        return module, {"input": torch.randn(count, 3, 32, 32)}, y
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForSequenceClassification

    base = AutoModelForSequenceClassification.from_pretrained(
        TEXT[case], num_labels=CLASSES, hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )
    module = get_peft_model(
        base, LoraConfig(task_type="SEQ_CLS", r=16, target_modules="all-linear")
    )
    mask = (torch.arange(TOKENS) < torch.randint(6, TOKENS + 1, (count, 1))).long()
    ids = torch.randint(1000, 20_000, (count, TOKENS)) * mask
    return module, {"input_ids": ids, "attention_mask": mask}, y


def plain(module, x, y, steps, device, mark):
    rows = torch.utils.data.TensorDataset(y[:ROWS], *(one[:ROWS] for one in x.values()))
    multiplier = get_noise_multiplier(
        target_epsilon=EPSILON, target_delta=1e-5, sample_rate=RATE, steps=steps, accountant="prv"
    )
    module = module.to(device).train()
    module, optimizer, loader = PrivacyEngine().make_private(
        module=module,
        optimizer=torch.optim.Adam([p for p in module.parameters() if p.requires_grad]),
        data_loader=torch.utils.data.DataLoader(rows, batch_size=round(RATE * ROWS)),
        noise_multiplier=multiplier,
        max_grad_norm=1,
    )
    batches = (batch for _ in range(steps) for batch in loader)
    for _, (targets, *inputs) in zip(range(steps), batches, strict=False):
        mark(len(targets))
        optimizer.zero_grad()
        outputs = module(**{key: one.to(device) for key, one in zip(x, inputs, strict=True)})
        logits = getattr(outputs, "logits", outputs)
        torch.nn.functional.cross_entropy(logits, targets.to(device)).backward()
        optimizer.step()


def ours(module, x, y, steps, device, mark):
    import eranos
    from eranos.party import dp_sgd

    network = eranos.Network(module, {key: one[ROWS:] for key, one in x.items()})
    training = {"steps": steps, "rate": RATE, "optimizer": "adam"}
    study = eranos.Study.from_dict(
        {
            "name": "cost",
            "target": {"column": "y", "type": "class", "levels": list(range(CLASSES))},
            "model": {"module": True, "public": network.fingerprint, "training": training},
            "rewards": {"draws": 2},
        }
    )

    def poisson(*terms, real=dp_sgd.poisson):
        mark(int((batch := real(*terms)).sum()))
        return batch

    with tempfile.TemporaryDirectory() as folder, patch.object(dp_sgd, "poisson", poisson):
        eranos.release(
            study, ({key: one[:ROWS] for key, one in x.items()}, y[:ROWS]), party="a",
            epsilon=EPSILON, method="dp-sgd", model=network, device=device,
            ledger=eranos.Ledger(f"{folder}/ledger", budget=EPSILON),
        )  # fmt: skip


def measured(side, case, steps, device):
    on_gpu, marks = device.startswith("cuda"), []
    clock = time.perf_counter if on_gpu or torch.get_num_threads() > 1 else time.process_time
    module, x, y = built(case)
    if on_gpu:
        torch.zeros(1, device=device)

    def now():
        if on_gpu:
            torch.cuda.synchronize(device)
        return clock()

    start = now()
    {"plain": plain, "ours": ours}[side](
        module, x, y, steps, device, lambda rows: marks.append((now(), rows))
    )
    whole, (times, rows) = now() - start, zip(*marks, strict=True)
    # The first step warms up, and the last has no mark at its end.
    per_row = (times[-1] - times[1]) / sum(rows[1:-1])
    fixed, step = whole - per_row * sum(rows), per_row * RATE * ROWS
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "fixed seconds": fixed,
        "seconds a step": step,
        f"seconds for {USUAL_STEPS} steps": fixed + USUAL_STEPS * step,
        "peak MB": peak / (2**20 if sys.platform == "darwin" else 2**10),
    } | ({"peak GPU MB": torch.cuda.max_memory_allocated(device) / 2**20} if on_gpu else {})


def in_a_process(side, case, options):
    command = [sys.executable, __file__, case, "--side", side, "--device", options.device]
    done = subprocess.run([*command, f"--steps={options.steps}"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="conv, minilm or bert")
    parser.add_argument("--steps", type=int, default=USUAL_STEPS, help="3 or more")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--side", choices=["plain", "ours"], help="Measure it alone, in this process."
    )
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for case in options.cases or ["conv", "minilm", *["bert"] * (options.device != "cpu")]:
        if options.side:
            print(json.dumps(measured(options.side, case, options.steps, options.device)))
            continue
        theirs, own = (in_a_process(side, case, options) for side in ("plain", "ours"))
        for what, figure in theirs.items():
            print(f"{case}, {what}: {own[what]:.4g} against {figure:.4g}, {own[what] / figure:.2f}")
