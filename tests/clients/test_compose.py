"""The services of compose.yaml as plain processes, with only their addresses and mounts moved."""

import json
import os
import re
import signal
import socket
import ssl
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import pymongo
import pytest
import yaml

from rig import PATIENCE, ROOT
from rig.manual import Shell, blocks

# What the official MongoDB image sets, unless compose.yaml does.
MONGODB_IMAGE_VARIABLES = {"GLIBC_TUNABLES": "glibc.pthread.rseq=0"}


def read_services(*overlays):
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    for overlay in overlays:
        for name, added in yaml.safe_load((ROOT / overlay).read_text())["services"].items():
            services[name]["environment"] |= added.pop("environment")
            services[name]["volumes"] += added.pop("volumes")
            assert not added, "these settings are not merged"
    return services


class Stack:
    def __init__(self, shell, services):
        self.shell, self.services = shell, services
        self.ports = {name: self._reserve_port() for name in services}

    def _reserve_port(self):
        """A bound socket that never listens keeps the port from other tests, and lets a server have it."""
        holder = self.shell.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def _inner_port(self, name):
        return re.search(r"(?:--port=|0\.0\.0\.0:)(\d+)", str(self.services[name]))[1]

    def moved(self, name, text):
        """What a service's address or path is on this machine. One that compose.yaml does not serve stays wrong."""
        for other, port in self.ports.items():
            text = text.replace(f"{other}:{self._inner_port(other)}", f"127.0.0.1:{port}")
        text = re.sub(rf"(--port=|0\.0\.0\.0:){self._inner_port(name)}$", rf"\g<1>{self.ports[name]}", text)
        text = text.replace("0.0.0.0", "127.0.0.1")
        for mount in self.services[name].get("volumes", []):
            source, target = mount.split(":") if isinstance(mount, str) else (mount["source"], mount["target"])
            (self.shell.directory / source).mkdir(exist_ok=True)
            text = text.replace(target, str(self.shell.directory / source))
        return text

    def start(self, name):
        service = self.services[name]
        command = [self.moved(name, word) for word in service["command"]]
        variables = {key: self.moved(name, value) for key, value in service.get("environment", {}).items()}
        for word in [*command, *variables.values()]:
            path = word.rpartition("=")[2]
            assert not path.startswith("/") or Path(path).is_relative_to(self.shell.directory), "it is in no volume"
        if "build" in service:
            return self.shell.start("keylane", *command, **variables)
        assert command[0] == "mongod"
        return self.shell.start(os.environ["KEYLANE_TEST_MONGOD"], *command[1:], **MONGODB_IMAGE_VARIABLES | variables)

    def start_mongodb(self):
        """Does with a driver what the health check does with mongosh."""
        mongod, check = self.start("mongodb"), self.services["mongodb"]["healthcheck"]["test"][-1]
        replica_set = json.loads(self.moved("mongodb", re.search(r"rs\.initiate\((.*)\)", check)[1]))
        options = {"directConnection": True, "serverSelectionTimeoutMS": PATIENCE * 1000}
        mongod.prints("Waiting for connections")
        with pymongo.MongoClient("127.0.0.1", self.ports["mongodb"], **options) as client:
            client.admin.command("replSetInitiate", replica_set)
            mongod.until("it is the primary", lambda: client.admin.command("hello")["isWritablePrimary"])


def request(url, trust=None, body=None, **headers):
    """The status, the first cookie and the body. Redirects are not followed."""
    parts = urlsplit(url)
    if parts.scheme == "https":
        connection = HTTPSConnection(parts.netloc, timeout=PATIENCE, context=ssl.create_default_context(cafile=trust))
    else:
        connection = HTTPConnection(parts.netloc, timeout=PATIENCE)
    try:
        connection.request("POST" if body else "GET", url.partition(parts.netloc)[2], body, headers)
        response = connection.getresponse()
        return response.status, response.getheader("Set-Cookie", "").partition(";")[0], response.read().decode()
    finally:
        connection.close()


def is_ready(port):
    try:
        return request(f"http://127.0.0.1:{port}/readyz")[0] == 200
    except ConnectionRefusedError:
        return False


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell


def test_only_the_api_is_published_and_only_on_loopback():
    services = read_services()
    published = {name: service["ports"] for name, service in services.items() if "ports" in service}

    assert published == {"broker": ["127.0.0.1:7700:7700"]}
    assert services["broker"]["environment"]["KEYLANE_LISTEN"] == "0.0.0.0:7700"


def test_no_log_is_hidden():
    assert [name for name, service in read_services().items() if not service.get("attach", True)] == []


def test_mongodb_runs_without_the_caches_that_stop_it_on_newer_kernels(shell):
    stack = Stack(shell, read_services())
    stack.start_mongodb()

    with pymongo.MongoClient("127.0.0.1", stack.ports["mongodb"], directConnection=True) as client:
        assert client.admin.command("serverStatus")["tcmalloc"]["usingPerCPUCaches"] is False


@pytest.mark.parametrize(("scheme", "overlays"), [("http", []), ("https", ["config/compose/tls.yaml"])])
def test_the_first_start_prints_a_link_and_a_restart_keeps_secrets_and_messages(shell, scheme, overlays):
    stack, trust = Stack(shell, read_services(*overlays)), None
    url = f"{scheme}://127.0.0.1:{stack.ports['broker']}"
    if overlays:
        trust = shell.run(blocks("compose.md", "TLS")[0] + 'printf %s "$KEYLANE_CA_FILE"')
        shell.variables["KEYLANE_CA_FILE"] = trust
    stack.start_mongodb()
    broker, worker = stack.start("broker"), stack.start("worker")

    link = broker.prints(rf"({re.escape(url)}/\S+)\n")[1]
    status, cookie, _ = request(link, trust)
    assert status == 303
    assert "New project" in request(f"{url}/projects", trust, Cookie=cookie)[2]
    _, cookie, page = request(link, trust)
    assert not cookie
    assert "This link has been used" in page

    token_file = Path(stack.moved("broker", stack.services["broker"]["environment"]["KEYLANE_ADMIN_TOKEN_FILE"]))
    admin = {"Authorization": f"Bearer {token_file.read_text().strip()}"}
    project = json.loads(request(f"{url}/v1/projects", trust, '{"name": "shop"}', **admin)[2])
    shell.variables |= {"KEYLANE_URL": url, "KEYLANE_API_KEY": project["api_key"]}
    (shell.directory / "config").symlink_to(ROOT / "config")
    shell.run(blocks("guide.md", "With Compose")[0] + blocks("guide.md", "Publish")[0])
    key = '{"name": "legacy", "consume": ["*"], "sqs": true}'
    aws = json.loads(request(f"{url}/v1/api-keys", trust, key, Authorization=f"Bearer {project['api_key']}")[2])
    worker.until("the worker is ready", lambda: is_ready(stack.ports["worker"]))

    assert broker.end(signal.SIGTERM) == 0
    broker = stack.start("broker")
    broker.until("the broker is ready again", lambda: is_ready(stack.ports["broker"]))
    consumed = shell.run("keylane consume billing --count 4").splitlines()
    assert sorted(json.loads(line)["payload"]["order"] for line in consumed) == [1, 2, 3, 4]
    assert request(f"{url}/v1/projects", trust, **admin)[0] == 200
    sqs = boto3.client(
        "sqs",
        endpoint_url=url,
        region_name="us-east-1",
        verify=trust,
        aws_access_key_id=aws["aws_access_key_id"],
        aws_secret_access_key=aws["aws_secret_access_key"],
    )
    with closing(sqs):
        assert sqs.get_queue_url(QueueName="billing.fifo")["QueueUrl"] == f"{url}/000000000000/billing.fifo"
    assert broker.output() == ""
