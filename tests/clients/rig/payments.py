"""The other end of a handler's work, on loopback. It records each order that it is asked to charge."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import PATIENCE


class Payments(ThreadingHTTPServer):
    """It declines the first call for each id in `declines`, and answers for the id `stalls` only after `resume`."""

    def __init__(self, declines: set[str], stalls: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.asked: list[str] = []
        self._declines, self._stalls, self._resumed = set(declines), stalls, threading.Event()
        self.resume = self._resumed.set
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.resume()
        self.shutdown()
        self.server_close()

    def charge(self, order_id: str) -> bool:
        self.asked.append(order_id)
        if order_id == self._stalls:
            self._resumed.wait(PATIENCE)
        is_declined = order_id in self._declines
        self._declines.discard(order_id)
        return not is_declined


class _Handler(BaseHTTPRequestHandler):
    server: Payments

    def do_POST(self) -> None:
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response_only(204 if self.server.charge(order["id"]) else 503)
        self.end_headers()
