import threading
from contextlib import ExitStack

import openai
import pytest

from vocable.serving import server as server_module
from vocable.serving.address import url_of
from vocable.serving.config import KEY_VARIABLE, ServeConfig


@pytest.fixture
def serve(monkeypatch):
    """Starts a server of a loaded model on a free loopback port, and gives OpenAI's client for it."""
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ExitStack() as stack:

        def start(model, api_key=None, max_queue=64, **settings):
            monkeypatch.setattr(server_module, "load_model", lambda *_: model)
            config = ServeConfig(host="127.0.0.1", port=0, max_chars=100, max_queue=max_queue)
            server, listener = stack.enter_context(
                server_module.prepared_server("runs/mine", "cpu", config, api_key, settings)
            )
            url = url_of(listener)
            (thread := threading.Thread(target=server.run, args=([listener],))).start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            return stack.enter_context(openai.OpenAI(base_url=f"{url}/v1", api_key=api_key or "unused", max_retries=0))

        yield start
