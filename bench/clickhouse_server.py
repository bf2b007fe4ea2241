"""Starts ClickHouse servers on loopback, for the benchmark and the tests."""

import base64
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmark import CACHE

PASSWORD = "correct-horse-7"
CLUSTER = "pair"

CONFIG = """<yandex>
<logger><level>error</level><log>{folder}/log</log></logger>
<listen_host>127.0.0.1</listen_host>
<http_port>{http_port}</http_port><tcp_port>{tcp_port}</tcp_port>
<path>{folder}/data/</path><tmp_path>{folder}/tmp/</tmp_path>
<mark_cache_size>268435456</mark_cache_size><timezone>UTC</timezone>
<users_config>{folder}/users.xml</users_config>
<remote_servers><{cluster}>{shards}</{cluster}></remote_servers>
</yandex>"""
SHARD = """<shard><replica><host>127.0.0.1</host><port>{port}</port>
<user>default</user><password>{password}</password></replica></shard>"""
USERS = """<yandex>
<profiles><default/><reading><readonly>1</readonly></reading></profiles>
<quotas><default/></quotas>
<users>
<default><password>{password}</password><networks><ip>127.0.0.1</ip></networks>
<profile>default</profile><quota>default</quota></default>
<reader><password>{password}</password><networks><ip>127.0.0.1</ip></networks>
<profile>reading</profile><quota>default</quota></reader>
</users></yandex>"""


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


class Server:
    def __init__(self, folder: Path, http_port: int, tcp_port: int, shards: str) -> None:
        folder.mkdir()
        self.folder = folder
        self.address = f"127.0.0.1:{http_port}"
        self.tcp_port = tcp_port
        (folder / "users.xml").write_text(USERS.format(password=PASSWORD))
        (folder / "config.xml").write_text(
            CONFIG.format(
                folder=folder,
                http_port=http_port,
                tcp_port=tcp_port,
                cluster=CLUSTER,
                shards=shards,
            )
        )

    def start(self) -> None:
        self.process = subprocess.Popen(
            [CACHE / "clickhouse" / "server", f"--config-file={self.folder}/config.xml"],
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while self.process.poll() is None:
            try:
                self.query("SELECT 1")
                return
            except OSError:
                time.sleep(0.05)
        raise RuntimeError((self.folder / "log").read_text())

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def query(self, sql: str) -> str:
        login = base64.b64encode(f"default:{PASSWORD}".encode()).decode()
        request = urllib.request.Request(
            f"http://{self.address}/", sql.encode(), {"Authorization": f"Basic {login}"}
        )
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as reply:
                return str(reply.read().decode().strip())
        except urllib.error.HTTPError as error:
            raise RuntimeError(error.read().decode()) from None


@contextmanager
def cluster(folder: Path) -> Iterator[list[Server]]:
    """Two running servers, which know each other as the shards of CLUSTER."""
    ports = free_ports(4)
    shards = "".join(SHARD.format(port=port, password=PASSWORD) for port in ports[2:])
    servers = [Server(folder / f"shard{n}", ports[n], ports[2 + n], shards) for n in range(2)]
    with ExitStack() as stack:
        for server in servers:
            server.start()
            stack.callback(server.kill)
        yield servers
