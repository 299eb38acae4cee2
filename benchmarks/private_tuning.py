"""Private fine-tuning under the default terms, against tuned DP-FedAvg and against going alone.

    python benchmarks/private_tuning.py [conv] [lora] [text] [bert] [--news test.csv]
        [--epsilon 3 8] [--seeds 10 11 12] [--rounds 1] [--skew 0.5] [--keep DIR] [--device cuda]

The text cases read AG News' test.csv, and take their models from Hugging Face. BERT-base needs a
GPU. Releases are real, so their noise takes no seed. `--keep` stores them and the baseline's runs,
so that a long measurement can be resumed. DP-FedAvg is tuned on the test rows, which favors it.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax

import eranos
import tuning_tasks as tasks
from eranos.inference.fine_tuning import fine_tuned
from eranos.inference.fitting import Fitter
from eranos.party.dp_sgd import Examples, events_for, trained
from eranos.simulation.scores import calibration_error


def task_of(case, seed, options):
    if case in ("text", "bert"):
        name = tasks.MINILM if case == "text" else tasks.BERT
        return tasks.text(seed, options.news, options.skew, name)
    return getattr(tasks, case)(seed, options.skew)


def terms_of(task, rounds=1):
    network = eranos.Network(task.module, task.probes)
    target = {"column": "y", "type": "class", "levels": list(range(task.classes))}
    model = {"module": True, "public": network.fingerprint, "training": {"rounds": rounds}}
    return eranos.Study.from_dict({"name": "tuning", "target": target, "model": model}), network


def kept(path, measure):
    if not path.exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def released(task, study, network, epsilon, folder, device):
    """Write every release into the folder, and return the processor's seconds."""
    started, common = time.process_time(), {"model": network, "device": device, "yes": True}
    ledgers = {n: eranos.Ledger(folder / f"{n}.ledger", budget=epsilon) for n in task.parties}
    made = eranos.horizontal.release_rounds(
        study, task.parties, epsilon=epsilon, ledgers=ledgers, **common
    ).releases
    seconds = time.process_time() - started
    for one in made:
        one.save(folder / f"{one.party}-{one.round:02}.release")
    return seconds


def settled(case, seed, folder, options):
    """Run in a process of its own, to show the mediator's time and memory."""
    study, network = terms_of(task_of(case, seed, options), options.rounds)
    started = time.process_time()
    with tempfile.TemporaryDirectory(dir=folder) as place:
        settlement = eranos.settle(study, releases_in(folder), model=network).save(f"{place}/out")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    cost = [time.process_time() - started, peak / (2**30 if sys.platform == "darwin" else 2**20)]
    for name, reward in settlement.rewards.items():
        reward.save(folder / f"{name}.reward")
    print(json.dumps([{n: one.share for n, one in settlement.statements.items()}, *cost]))


def releases_in(folder):
    return [eranos.Release.load(path) for path in sorted(folder.glob("*.release"))]


def noise_only(study, network, task, releases, name, epsilon):
    """That party's share for an update of pure noise, with its own count."""
    x, y = task.parties[name]
    nobody = Examples(network._like_probes(x)[:0], y[:0].float(), np.arange(0))
    events, faked = events_for(study, epsilon, study.model.training.rounds), []
    weights = network._start
    for number, event in enumerate(events, 1):
        sent = {one.party: one for one in releases if one.round == number}
        own = sent[name].update
        path = trained(study, network, nobody, event, os.urandom, start=weights, earlier=own).path
        fake = sent[name].model_copy(update={"update": own.model_copy(update={"path": path})})
        faked += (sent | {name: fake}).values()
        counts = [one.update.noisy_count for one in sent.values()]
        weights = weights + np.average([one.update.change for one in sent.values()], 0, counts)
    return eranos.settle(study, faked, model=network)._statements[name].share


def measured(case, seed, epsilon, folder, options):
    task = task_of(case, seed, options)
    study, network = terms_of(task, options.rounds)
    (folder := folder / f"{options.rounds}").mkdir(exist_ok=True)
    training = kept(
        folder / "seconds.json",
        lambda: released(task, study, network, epsilon, folder, options.device),
    )
    command = [sys.executable, *sys.argv, "--settle", case, str(seed), str(folder)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
    shares, settling, peak = json.loads(done.stdout.splitlines()[-1])
    releases, (x, y) = releases_in(folder), task.test
    inputs, start, found = network._like_probes(x), network._start, {}
    (largest, *_, smallest), device = task.parties, options.device

    def chances(weights):
        return softmax(network._outputs(weights, inputs, device=device), axis=1)

    def right(probabilities):
        return float(np.mean(probabilities.argmax(axis=1) == y.numpy()))

    for name, rows in task.parties.items():
        reward = eranos.Reward.load(folder / f"{name}.reward")
        predicted = chances(reward.draws.mean(axis=0))
        own = {"share": shares[name], "reward": right(predicted)}
        own |= {"calibration error": calibration_error(predicted, y.numpy())}
        if case in ("conv", "lora"):  # a pass for each draw
            own |= {"that of predict": calibration_error(network.predict(reward, x), y.numpy())}
        if options.rounds == 1:
            (update,) = (one.update for one in releases if one.party == name)
            ends = chances(start + update.change), chances(update.checkpoints[-1])
            own |= {"own update": max(map(right, ends))}
            own |= {"its calibration error": calibration_error(ends[0], y.numpy())}
        if not options.quick and (case in ("conv", "lora") or name in (largest, smallest)):
            labels = rows[1].double().numpy()
            fitter = Fitter(network, study, network._like_probes(rows[0]), labels, None, device)
            alone = fitter.attempt(start)
            # This is eranos.fine_tune, without repeating the run that going alone is.
            own["fine-tuned"] = right(chances(fine_tuned(fitter, reward.draws.mean(axis=0), alone)))
            own["alone"] = right(chances(fitter.finished(alone)))
        if name in (largest, smallest):
            own["noise over honest"] = noise_only(study, network, task, releases, name, epsilon)
            own["noise over honest"] /= max(shares[name], 1e-9)
        found[name] = own
    return found, settling / training, peak


def baseline(case, seed, epsilon, folder, options):
    task, found = task_of(case, seed, options), {}
    for setting in task.grid:
        found[setting] = kept(
            folder / f"fedavg-{'-'.join(map(str, setting))}.json",
            lambda one=setting: tasks.fedavg(task, epsilon, *one, options.device),
        )
    return found


def report(case, epsilon, root, options):
    folders = {
        seed: root / f"{case}-{options.skew}-{seed}" / f"{epsilon:g}" for seed in options.seeds
    }
    for folder in folders.values():
        folder.mkdir(parents=True, exist_ok=True)
    print(f"\n{case} at epsilon {epsilon:g}, over {len(folders)} seeds", flush=True)
    if options.only != "ours":
        grids = [baseline(case, seed, epsilon, one, options) for seed, one in folders.items()]
        means = {setting: np.mean([one[setting] for one in grids]) for setting in grids[0]}
        best = max(means, key=means.get)
        print(f"DP-FedAvg {means[best]:.3f}, with {best}, of {np.round([*means.values()], 3)}")
    if options.only == "baseline":
        return
    runs = [measured(case, seed, epsilon, one, options) for seed, one in folders.items()]
    tables, ratios, peaks = zip(*runs, strict=True)
    frames = [pd.DataFrame(table) for table in tables]
    print((sum(frames) / len(frames)).round(3).to_string())
    alike = [np.corrcoef(one.loc["share"], one.loc["reward"])[0, 1] for one in frames]
    fakes = max(one.loc["noise over honest"].max() for one in frames)
    print(f"Shares and accuracy correlate {np.round(alike, 2)}. Noise earns at most {fakes:.2f}.")
    print(f"Settling: {max(ratios):.2f} times the training, in {max(peaks):.1f} GB.", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=["conv", "lora"])
    parser.add_argument("--epsilon", nargs="+", type=float, default=[3, 8])
    parser.add_argument("--seeds", nargs="+", type=int, default=[10, 11, 12])
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--skew", type=float)
    parser.add_argument("--only", choices=["ours", "baseline"])
    parser.add_argument("--quick", action="store_true", help="Leave out the fine-tuning.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--news")
    parser.add_argument("--keep")
    parser.add_argument("--settle", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", eranos.EranosWarning)
    if options.settle:
        case, seed, folder = options.settle
        return settled(case, int(seed), Path(folder), options)
    with tempfile.TemporaryDirectory() as scratch:
        for case in options.cases:
            for epsilon in options.epsilon:
                report(case, epsilon, Path(options.keep or scratch), options)
    return None


if __name__ == "__main__":
    main()
