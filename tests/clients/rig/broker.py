"""A `keylane dev` process, and its API without any client in between."""

import json
import os
import re
import subprocess
from http.client import HTTPConnection
from urllib.parse import urlsplit

from . import PATIENCE, eventually

ADMIN_TOKEN = "the-admin-token-of-the-client-scenarios"


def clean_environment():
    """Nothing that could lead a test to the developer's own broker or database."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("KEYLANE_", "MONGODB_"))}


class Broker:
    def __init__(self, directory, *flags, port=0):
        self._command = [os.environ["KEYLANE_TEST_BINARY"], "dev", f"--listen=127.0.0.1:{port}", f"--data={directory}"]
        self._command += [f"--admin-token={ADMIN_TOKEN}", "--log=error", *flags]
        self.start()

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True, env=clean_environment())
        for line in self._process.stdout:
            if found := re.search(r"KEYLANE_URL=(\S+) KEYLANE_API_KEY=(\S+)", line):
                self.url, self.api_key = found.groups()
                return
        raise AssertionError("the broker ended before it was ready")

    def kill(self):
        self._process.kill()
        self._process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def connect(self):
        return HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE)


class Api:
    def __init__(self, broker, key):
        self.broker, self.key = broker, key

    def call(self, method, path, body=None, *, may_be_missing=False):
        connection = self.broker.connect()
        try:
            text = None if body is None else json.dumps(body)
            connection.request(method, f"/v1/{path}", text, {"Authorization": f"Bearer {self.key}"})
            response = connection.getresponse()
            reply = response.read()
        finally:
            connection.close()
        if may_be_missing and response.status == 404:
            return None
        assert response.status < 300, reply
        return json.loads(reply or "null")

    def subscribe(self, name="billing", stream=None, **settings):
        """Declares the stream `orders`, and a subscription whose leases and backoffs outlast any test."""
        self.call("PUT", "streams/orders", stream or {})
        defaults = {"stream": "orders", "lease": "10m", "retry": {"initial_backoff": "10m"}}
        self.call("PUT", f"subscriptions/{name}", defaults | settings)

    def publish(self, *keys):
        """A message for each key, with its index as the payload. Returns their ids."""
        messages = [{"key": key, "payload": index} for index, key in enumerate(keys)]
        return [m["id"] for m in self.call("POST", "streams/orders/messages/batch", {"messages": messages})["messages"]]

    def log(self, stream="orders"):
        page = self.call("GET", f"streams/{stream}/messages?limit=1000")
        messages = page["items"]
        while page["next"]:
            page = self.call("GET", f"streams/{stream}/messages?limit=1000&cursor={page['next']}")
            messages += page["items"]
        return messages

    def payloads(self, stream="orders"):
        return [message["payload"] for message in self.log(stream)]

    def state(self, key, subscription="billing"):
        found = self.call("GET", f"subscriptions/{subscription}/state?key={key}", may_be_missing=True)
        return found and found["state"]

    def timers(self, stream="orders"):
        items = self.call("GET", f"streams/{stream}/scheduled")["items"]
        return sorted((item["key"], item["timer"], item["payload"]) for item in items)

    def stats(self):
        return self.call("GET", "subscriptions/billing/stats")

    def await_stats(self, **expected):
        eventually(f"the stats have {expected}", lambda: expected.items() <= self.stats().items())

    def attempts(self, message_id):
        return self.call("GET", f"messages/{message_id}")["deliveries"][0]["attempts"]

    def outcomes(self, message_id):
        return [attempt["outcome"] for attempt in self.attempts(message_id)]

    def endings(self):
        """By key: the state of its one message, and the first line of any error."""

        def ending(message):
            [delivery] = self.call("GET", f"messages/{message['id']}")["deliveries"]
            [attempt] = delivery["attempts"]
            return ": ".join([delivery["state"], *(attempt["error"] or "").splitlines()[:1]])

        return {message["key"]: ending(message) for message in self.log()}
