"""What a node's routes refuse, and what its page shows."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from fastapi.testclient import TestClient

from consortium import Consortium
from eranos.network import Key, wire
from eranos.network.app import application
from eranos.network.wire import Health, authorization, wrapped
from helpers import flats, plain_study, plain_table, seeded_release
from network.entries import rounds_of


@pytest.fixture
def http(served):
    group = Consortium(("north", "<b>south</b>"))
    node, _ = served(group)
    client = TestClient(application(node))

    def signed(key, method, target, body=b""):
        header = authorization(key, Health(**client.get("/health").json()), method, target, body)
        return {"Authorization": header, "Content-Type": "application/json"}

    def post(key, body):
        return client.post("/entries", content=body, headers=signed(key, "POST", "/entries", body))

    return SimpleNamespace(group=group, node=node, client=client, signed=signed, post=post)


def test_bad_requests_are_refused_before_any_entry_is_read(http, monkeypatch):
    monkeypatch.setattr(http.node, "accept", None)
    key, body = http.group.keys["north"], http.group.entry(http.group.release("north")).to_bytes()

    def code(headers, content=body):
        return http.client.post("/entries", content=content, headers=headers).status_code

    good = http.signed(key, "POST", "/entries", body)
    forged = good["Authorization"].replace(key.public, http.group.keys["<b>south</b>"].public)
    assert code({}) == code({"Authorization": forged}) == 401
    assert code(http.signed(key, "POST", "/close", body)) == 401
    assert http.post(Key.generate(), body).status_code == 403
    assert http.post(key, b" " * 2**23).status_code == 413
    assert code(http.signed(key, "POST", "/entries"), iter([b" " * 2**22] * 2)) == 413
    assert code(good, body + b" ") == 400
    assert code(good) == 409
    assert {http.post(key, junk).status_code for junk in (b"NaN", b'{"\\ud800": 1}', b"")} == {422}


def test_a_request_dies_with_its_challenge_and_its_server(http, monkeypatch):
    headers = http.signed(http.group.keys["north"], "GET", "/status")
    assert TestClient(application(http.node)).get("/status", headers=headers).status_code == 401
    later = wire.time.monotonic() + 600
    monkeypatch.setattr(wire, "time", SimpleNamespace(monotonic=lambda: later))
    assert http.client.get("/status", headers=headers).status_code == 401


def test_only_a_members_own_valid_release_is_stored_and_only_once(http):
    group, key = http.group, http.group.keys["north"]
    release, other = group.release("north"), group.keys["<b>south</b>"]
    foreign = seeded_release(plain_study(1), plain_table(np.ones((9, 1)), np.ones(9)), "north")
    entry = group.entry(release)
    for sender, sent, due in [
        (key, wrapped(foreign, key, None), 409),
        (other, wrapped(release, other, None), 422),
        (other, entry, 403),
        (key, entry.model_copy(update={"slot": "2"}), 403),
        (key, group.entry(release.model_copy(update={"epsilon": 0.5})), 422),
        (
            key,
            group.entry(seeded_release(group.study, flats(99), "north", privacy="simulated")),
            422,
        ),
    ]:
        assert http.post(sender, sent.to_bytes()).status_code == due
    assert rounds_of(http.node) == []
    assert [http.post(key, entry.to_bytes()).json()["new"] for _ in range(2)] == [True, False]
    assert http.post(key, group.entry(group.release("north", seed=5)).to_bytes()).status_code == 409
    assert http.client.post("/close", headers=http.signed(key, "POST", "/close")).status_code == 403
    assert rounds_of(http.node) == [("north", 1)]


def test_the_page_shows_names_as_text_and_the_routes_are_described(http):
    http.node.accept(http.group.entry(http.group.release("north")))
    page = http.client.get("/").text
    assert "<td>north</td><td>yes</td>" in page
    assert "<td>&lt;b&gt;south&lt;/b&gt;</td><td>not yet</td>" in page
    described = json.loads(http.client.get("/openapi.json").text)
    routes = {"/", "/health", "/entries", "/status", "/reward", "/weights", "/close"}
    assert set(described["paths"]) == routes
    assert TestClient(application(http.node, page=False)).get("/").status_code == 404
