"""Calling a server that a test has started on loopback."""

import http.client
import json
import time
from contextlib import closing

import numpy as np

from vocable.speaking.backend import Take


def send(client, path, body=None, **headers):
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)
    connection.request("GET" if body is None else "POST", path, body, headers)
    return closing(connection)


def call(client, path, body=None, **headers):
    with send(client, path, body, **headers) as connection:
        response = connection.getresponse()
        return response.status, response.read()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_requests(client, count):
    wait_until(lambda: json.loads(call(client, "/health")[1]) == {"status": "ok", "requests": count})


class Talker:
    """Stands in for a model's decoding, and speaks until it is told to end."""

    def __init__(self, model, monkeypatch, pause=0.005):
        self.begun, self.closed, self.end, self.error, self.pause = [], [], False, None, pause
        monkeypatch.setattr(model.backend, "stream", self.stream)

    def stream(self, prompt, config):
        self.begun.append(prompt.text)
        try:
            while not self.end:
                time.sleep(self.pause)
                yield np.zeros(20000, np.float32)
            if self.error:
                raise self.error
            return Take(np.zeros(0, np.float32), "end")
        finally:
            self.closed.append(prompt.text)
