"""An OpenLineage receiver on loopback, in a thread of this process, that can be told to misbehave.

with Receiver(latency=0.02) as receiver:
    ...                                   # send to receiver.url
    receiver.fault = failing(503, rate=0.3)
    receiver.go_down(); receiver.come_back()
    receiver.events                       # what it accepted, in order
"""

import contextlib
import gzip
import json
import random
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG = "hang"
RESET = "reset"
LOGIN = "login"  # Redirects to a page that answers 200.


def failing(answer, rate=1.0, seed=0):
    """A fault that gives `answer` to a share of the requests."""
    dice = random.Random(seed)
    return lambda event: answer if dice.random() < rate else None


class Receiver:
    """`fault` maps an event to None (accept it), a status, a (status, headers) pair, HANG, RESET or LOGIN."""

    def __init__(self, latency=0.0, fault=None):
        self.latency = latency
        self.fault = fault
        self.bodies = []
        self.requests = []  # The path and headers of each POST, accepted or not.
        self.connections = 0
        self.port = 0
        self._server = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def transport(self):
        """The OpenLineage transport configuration that sends here."""
        return {"type": "http", "url": self.url}

    @property
    def events(self):
        return [json.loads(body) for body in list(self.bodies)]

    def come_back(self):
        self._server = _Server(self)
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def go_down(self):
        """Refuse new connections and cut the open ones."""
        if self._server:
            server, self._server = self._server, None
            server.stop()

    def __enter__(self):
        self.come_back()
        return self

    def __exit__(self, *exception):
        self.go_down()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, receiver):
        super().__init__(("127.0.0.1", receiver.port), _Handler)
        self.receiver = receiver
        self.stopping = threading.Event()
        self.open_sockets = set()

    def process_request(self, request, client_address):
        self.receiver.connections += 1
        self.open_sockets.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self.open_sockets.discard(request)
        super().close_request(request)

    def stop(self):
        self.shutdown()
        self.server_close()
        self.stopping.set()
        for connection in list(self.open_sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.reply(200, {"Content-Type": "text/html"})

    def do_POST(self):
        receiver = self.server.receiver
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if not body or len(body) < length:  # The sender died halfway.
            self.close_connection = True
            return
        if self.path == "/login":
            self.do_GET()
            return
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        receiver.requests.append((self.path, dict(self.headers)))
        self.server.stopping.wait(receiver.latency)
        fault = receiver.fault
        self.answer(fault(json.loads(body)) if fault else None, body)

    def answer(self, answer, body):
        if answer is None:
            self.server.receiver.bodies.append(body)
            self.reply(201)
        elif answer == HANG:
            self.server.stopping.wait()
            self.close_connection = True
        elif answer == RESET:
            # A linger time of zero closes with RST.
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.connection.close()
            self.close_connection = True
        elif answer == LOGIN:
            self.reply(302, {"Location": "/login"})
        elif isinstance(answer, tuple):
            self.reply(*answer)
        else:
            self.reply(answer)

    def reply(self, status, headers=None):
        self.send_response_only(status)
        for name, value in {"Date": self.date_time_string(), **(headers or {}), "Content-Length": "0"}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format, *args):
        pass
