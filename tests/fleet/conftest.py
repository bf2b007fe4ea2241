import os
import ssl
import subprocess
import uuid

import fleet_support  # noqa: F401  It puts the benchmark's modules on the path.
import pytest
from harness import Sandbox

# isort: split
import clickhouse_server


def sandbox(folder):
    box = Sandbox(folder)
    for name in os.environ:
        if name.startswith("OTEL_"):
            del box.environment[name]
    box.environment["no_proxy"] = "*"
    box.environment["MEMTALLY_CLICKHOUSE_PASSWORD"] = clickhouse_server.PASSWORD
    return box


@pytest.fixture
def box(tmp_path):
    return sandbox(tmp_path)


@pytest.fixture(scope="module")
def module_box(tmp_path_factory):
    return sandbox(tmp_path_factory.mktemp("fleet"))


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    with clickhouse_server.cluster(tmp_path_factory.mktemp("clickhouse")) as servers:
        yield servers


@pytest.fixture
def database():
    return f"fleet_{uuid.uuid4().hex}"


@pytest.fixture
def cluster(shards, database):
    """The address of a new database on both shards."""
    return f"clickhouse://{shards[0].address},{shards[1].address}/{database}"


@pytest.fixture(params=["sqlite", "clickhouse"])
def store(request):
    return "store.db" if request.param == "sqlite" else request.getfixturevalue("cluster")


@pytest.fixture
def certify(tmp_path):
    """Makes a self-signed certificate, and gives its file, its key's and a server's context."""

    def make(name, address="127.0.0.1"):
        certificate, key = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split()
        command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{address}"]
        subprocess.run([*command, "-out", certificate, "-keyout", key], check=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        return str(certificate), str(key), context

    return make
