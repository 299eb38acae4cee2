"""1,000 parties send to a real mediator on loopback, over 50 connections. Memory needs Linux."""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import eranos
from eranos import network
from eranos.network.client import Connection
from eranos.network.wire import wrapped
from eranos.party.intake import Reading
from eranos.party.statistics import noised_release, summed
from eranos.privacy.gaussian_mechanism import seeded_sampler
from eranos.study.encoding import Encoding

PARTIES, CONNECTIONS, FEATURES = 1000, 50, 10
NUMBER = {"range": [-5, 5], "center": 0, "scale": 1}


def consortium(parties: int):
    keys = {f"party {at}": network.Key.generate() for at in range(parties)}
    features = {f"x{at}": NUMBER for at in range(FEATURES)}
    terms = {"name": "service", "target": {"column": "y"} | NUMBER, "features": features}
    study = eranos.Study.from_dict(terms | {"members": {n: k.public for n, k in keys.items()}})
    encoding, rng, entries = Encoding.of(study), np.random.default_rng(0), []
    for name, key in keys.items():
        table = pd.DataFrame(rng.normal(size=(300, FEATURES)), columns=list(features))
        table["y"] = 0.5 * table.x0 + 0.8 * rng.normal(size=300)
        total = summed(Reading(encoding, table), encoding, None, 1.0)
        labels = {"privacy": "dp", "party": name, "epsilon": 2.0}
        release = noised_release(total, encoding, seeded_sampler(rng), **labels)
        entries.append((key, wrapped(release, key, study)))
    return study, entries


def megabytes(process) -> float:
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1e3
    )


def send(url: str, entries) -> list[float]:
    """One connection carries several parties' requests, each under its own key."""
    seconds = []
    with Connection(url, entries[0][0], retry=False) as node:
        assert node.health
        for node._key, entry in entries:
            start = time.perf_counter()
            assert node.accept(entry).new
            seconds.append(time.perf_counter() - start)
    return seconds


def plain(folder: Path, entries) -> float:
    """The seconds to append the same bytes to a file, with a sync after each."""
    contents, start = [entry.to_bytes() for _, entry in entries], time.perf_counter()
    with (folder / "plain").open("wb", buffering=0) as stream:
        for content in contents:
            stream.write(content)
            os.fsync(stream.fileno())
    return time.perf_counter() - start


def main(folder: Path) -> None:
    (study, entries), key = consortium(PARTIES), network.Key.generate()
    study.save(folder / "study.toml")
    key.save(folder / "key")
    words = ["serve", "study.toml", "--store", "store", "--key", "key", "--port", "0"]
    command = [sys.executable, "-m", "eranos", *words]
    server = subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True)
    try:
        url, idle = server.stderr.readline().split()[-1], megabytes(server)
        start = time.perf_counter()
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            parts = [entries[at::CONNECTIONS] for at in range(CONNECTIONS)]
            seconds = np.concatenate(list(pool.map(send, [url] * CONNECTIONS, parts)))
        sent, receiving = time.perf_counter(), megabytes(server)
        network.fetch(url, entries[0][0], folder / "first")
        settled, held = time.perf_counter(), network.status(url, key).releases
        lost = {entry.subject for _, entry in entries} - {one["id"] for one in held}
        print(f"{len(held)} releases held, {len(lost)} lost")
        print(f"{CONNECTIONS} connections: {len(entries) / (sent - start):.0f} a second")
        print(f"that is {(sent - start) / plain(folder, entries):.0f} times a bare synced write")
        print("latency, median and 99th percentile, s:", np.quantile(seconds, [0.5, 0.99]).round(3))
        print(f"settling, to the first reward: {settled - sent:.1f} s")
        print(
            f"peak MB: {idle:.0f} idle, {receiving:.0f} receiving, {megabytes(server):.0f} settling"
        )
    finally:
        server.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
