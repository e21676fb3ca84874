"""A shop's webhook endpoint on loopback, which records what it is sent."""

import base64
import json
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from seckill_cli.stack.folder import LOOPBACK, free_port


def webhook_key(letter):
    return "whsec_" + base64.b64encode(letter.encode() * 32).decode()


SECRET = webhook_key("a")


@dataclass
class Webhook:
    path: str
    headers: dict
    body: bytes
    at: float
    status: int = 0

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def order(self):
        return self.json["data"]["order"]


class LoopbackServer:
    """Has its port before it is started."""

    def __init__(self, handler, port=None):
        self._handler, self._server, self.port = handler, None, port or free_port()
        self.closed = False
        self.origin = f"http://{LOOPBACK}:{self.port}"

    def start(self):
        server_type = type("Server", (ThreadingHTTPServer,), {"request_queue_size": 128, "handle_error": lambda *_: 0})
        self._server = server_type((LOOPBACK, self.port), self._handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def close(self):
        self.closed = True
        if self._server:
            self._server.shutdown()
            self._server.server_close()


class QuietHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "X-Trace-ID": "1" * 32, **dict(headers)}.items():
            if value is not None:
                self.send_header(name, value)
        with suppress(OSError):
            self.end_headers()
            self.wfile.write(body)


class Receiver(LoopbackServer):
    def __init__(self, port=None):
        receiver = self

        class Handler(QuietHandler):
            def do_POST(self):
                if receiver.closed:  # a connection that was kept alive
                    raise ConnectionAbortedError
                body = self.rfile.read(int(self.headers["Content-Length"]))
                webhook = Webhook(self.path, {k.lower(): v for k, v in self.headers.items()}, body, time.monotonic())
                receiver.attempts.append(webhook)
                webhook.status = receiver.answer(webhook)
                self.reply(webhook.status, headers=receiver.headers)

        super().__init__(Handler, port)
        self.url = f"{self.origin}/hook"
        self.attempts, self.headers = [], {}
        self.answer = lambda webhook: 200

    @property
    def taken(self):
        return [webhook for webhook in self.attempts if 200 <= webhook.status < 300]

    def histories(self):
        """By order, the kinds of change that were taken, as they came."""
        kinds = defaultdict(list)
        for webhook in self.taken:
            kinds[webhook.order["id"]].append(webhook.json["data"]["kind"])
        return kinds
