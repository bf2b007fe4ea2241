"""Addresses, credentials, TLS and the layout of a cluster, on real servers."""

import pytest
from clickhouse_server import CLUSTER, PASSWORD
from fleet_support import ask, closed_port, event, relay, serving, ship, upload

EVENTS = [event(n) for n in range(1, 41)]


def test_either_order_of_servers_and_a_table_over_all_shards(box, shards, cluster, database):
    ship(box, "--to", f"{cluster}?cluster={CLUSTER}", upload(box, EVENTS))
    backwards = f"clickhouse://{shards[1].address},{shards[0].address}/{database}"
    ship(box, "--to", backwards, upload(box, EVENTS, "again.jsonl"))
    assert ask(box, "--from", backwards)["events"] == 40
    assert shards[0].query(f"SELECT count() FROM {database}.all_events FINAL") == "40"


def test_a_copy_that_arrives_in_another_month_counts_once(box, shards, database):
    address = f"clickhouse://{shards[0].address}/{database}"
    ship(box, "--to", address, upload(box, EVENTS))
    table = f"{database}.events"
    names = [row.split("\t")[0] for row in shards[0].query(f"DESC {table}").splitlines()]
    shards[0].query(
        f"INSERT INTO {table} SELECT {', '.join(names[:-1])}, received - 99 FROM {table}"
    )
    assert shards[0].query(f"SELECT count() FROM {table}") == "80"
    assert ask(box, "--from", address)["events"] == 40


def test_half_a_cluster_gives_no_answer(box, shards, cluster, database):
    ship(box, "--to", cluster, upload(box, EVENTS))
    with closed_port() as down:
        for servers, cause in [
            (shards[0].address, "has 2 shards, but the address lists 1"),
            (f"{shards[0].address},{down}", f"{down}: Connection refused"),
        ]:
            result = box.memtally("fleet", "--from", f"clickhouse://{servers}/{database}")
            assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr


def test_credentials(box, cluster):
    path = upload(box, EVENTS)
    for wrong in {"PASSWORD": "SECRET"}, {"PASSWORD": ""}, {"USER": "nobody"}:
        settings = {f"MEMTALLY_CLICKHOUSE_{name}": value for name, value in wrong.items()}
        message = ship(box, "--to", cluster, path, env=settings, status=1).stderr
        assert "refused the user name or password" in message and "trying again" not in message
        assert "SECRET" not in message and PASSWORD not in message

    (box.folder / "password").write_text(PASSWORD + "\r\n")
    del box.environment["MEMTALLY_CLICKHOUSE_PASSWORD"]
    box.environment["MEMTALLY_CLICKHOUSE_PASSWORD_FILE"] = "password"
    ship(box, "--to", cluster, path)
    assert PASSWORD.encode() not in (box.runs / "ship.db").read_bytes()

    box.environment["MEMTALLY_CLICKHOUSE_USER"] = "reader"
    assert ask(box, "--from", cluster)["events"] == 40
    message = ship(box, "--to", cluster, upload(box, [event(99)]), status=1).stderr
    assert "readonly" in message and "trying again" not in message


@pytest.mark.parametrize(
    "form, status, cause",
    [
        ("clickhouse://{}", 1, "Connection refused"),
        ("clickhouse://me:SECRET@{}", 2, "must not hold credentials"),
        ("clickhouse://{}/?password=SECRET", 2, "credentials go in"),
        ("clickhouse://{}/a`;b", 2, "only letters, digits"),
        ("clickhouse://{}000", 2, "valid host and port"),
        ("clickhouse://", 2, "lacks a server's name"),
        ("{}", 2, "starts with sqlite:, clickhouse://"),
        ("me:SECRET@{}", 2, "must not hold credentials"),
        ("missing/fleet.db", 1, "No such file or directory"),
    ],
)
def test_a_wrong_address_names_the_cause(box, form, status, cause):
    with closed_port() as address:
        message = ship(box, "--to", form.format(address), "--retry-for", "0", status=status).stderr
    assert cause in message and "SECRET" not in message


def test_the_native_port_is_told_from_the_http_one(box, shards):
    address = f"clickhouse://127.0.0.1:{shards[0].tcp_port}"
    assert "HTTP" in ship(box, "--to", address, "--retry-for", "0", status=1).stderr


@pytest.mark.parametrize(
    "reply, cause",
    [
        ((200, b""), "does not answer as ClickHouse does"),
        ((200, b"<html>Welcome</html>"), "does not answer as ClickHouse does"),
        ((404, f"no {PASSWORD} here".encode()), "may not be ClickHouse's HTTP port"),
        ((307, b"", ("Location", "/elsewhere")), "answered 307"),
    ],
)
def test_another_web_server_is_not_taken_for_clickhouse(box, reply, cause):
    with serving(lambda request: reply) as server:
        message = ship(box, "--to", f"clickhouse://{server.address}", status=1).stderr
    assert cause in message and PASSWORD not in message
    assert all("elsewhere" not in request.path for request in server.requests)


def test_tls_is_verified_and_batches_are_compressed(box, shards, database, certify):
    certificate, _, tls = certify("server")
    with serving(lambda request: relay(request, shards[0].address), tls) as front:
        arguments = "--to", f"clickhouse+https://{front.address}/{database}", upload(box, EVENTS)
        assert "self-signed certificate" in ship(box, *arguments, status=1).stderr
        assert not front.requests
        ship(box, *arguments, env={"MEMTALLY_CLICKHOUSE_CA_FILE": certificate})
    assert shards[0].query(f"SELECT count() FROM {database}.events") == "40"
    assert len(front.requests[-1].raw) < len(front.requests[-1].body) / 4
