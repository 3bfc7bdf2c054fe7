"""Two stand-ins for paid APIs, on loopback. They know nothing of django_leases, and keep their own count."""

import json
import random
import re
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

TOKENS, WINDOW = 100_000, 5.0
RETRY_AFTER = 1
MAX_BODY = 100_000


class Refused(Exception):
    """Its arguments are the headers of the 429, as pairs."""


@dataclass
class Provider:
    concurrency: int
    latency: float  # seconds, on average
    rests_every: int = 0  # it answers one request in this many with Retry-After, however light the load

    requests: int = 0
    active: int = 0
    peak: int = 0
    peak_tokens: int = 0
    refusals: int = 0  # requests that were over a limit
    rests: int = 0

    _spent: deque[tuple[float, int]] = field(default_factory=deque)
    _busy: float = 0
    _open: float = 0
    _counted_to: float | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def utilization(self) -> float:
        """The share of its slots in use, from the first request to the last reply, its own rests aside."""
        return self._busy / (self._open * self.concurrency) if self._open else 0

    def summarize(self, text: str) -> dict[str, Any]:
        words = Counter(re.findall(r"[^\W\d_]{5,20}", text.lower()))
        summary = ", ".join(word for word, _ in words.most_common(5))
        tokens = len(text) // 4 + len(summary) // 4 + 1
        self.begin(tokens)
        time.sleep(self.latency * random.uniform(0.5, 1.5))
        self.end()
        return {"summary": summary, "tokens": tokens}

    def begin(self, tokens: int) -> None:
        with self._lock:
            now = self._count_time()
            while self._spent and self._spent[0][0] <= now - WINDOW:
                self._spent.popleft()
            in_window = tokens + sum(spent for _, spent in self._spent)
            self.requests += 1
            self.peak, self.peak_tokens = max(self.peak, self.active + 1), max(self.peak_tokens, in_window)
            if self.active >= self.concurrency or in_window > TOKENS:
                self.refusals += 1
                raise Refused
            if self.rests_every and self.requests % self.rests_every == 0:
                self.rests += 1
                self._counted_to = now + RETRY_AFTER
                raise Refused(("Retry-After", str(RETRY_AFTER)))
            self.active += 1
            self._spent.append((now, tokens))

    def end(self) -> None:
        with self._lock:
            self._count_time()
            self.active -= 1

    def _count_time(self) -> float:
        now = time.monotonic()
        start = self._counted_to or now
        self._counted_to = max(start, now)
        self._open += self._counted_to - start
        self._busy += (self._counted_to - start) * self.active
        return now


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.providers = {
            "alpha": Provider(concurrency=4, latency=0.3),
            "beta": Provider(concurrency=3, latency=0.2, rests_every=120),
        }


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        provider, size = self.server.providers.get(self.path[1:]), self.headers.get("Content-Length", "")
        if not provider:
            return self.send_error(HTTPStatus.NOT_FOUND)
        if not size.isdecimal() or int(size) > MAX_BODY:
            return self.send_error(HTTPStatus.BAD_REQUEST, f"Content-Length must be from 0 to {MAX_BODY}")
        try:
            reply = provider.summarize(self.rfile.read(int(size)).decode(errors="replace"))
        except Refused as refusal:
            return self._send(HTTPStatus.TOO_MANY_REQUESTS, {}, *refusal.args)
        return self._send(HTTPStatus.OK, reply)

    def _send(self, status: HTTPStatus, reply: dict[str, Any], *headers: tuple[str, str]) -> None:
        with suppress(ConnectionError):  # the caller was cancelled
            self.send_response(status)
            for header in ("Content-Type", "application/json"), *headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps the terminal for the demo."""


if __name__ == "__main__":
    with Server(8765) as server, suppress(KeyboardInterrupt):
        print(f"The providers are at {server.url}. Ctrl-C stops them.")
        server.serve_forever()
