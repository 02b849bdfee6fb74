"""Starting and stopping the server."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from socket import socket
from typing import TYPE_CHECKING, Any

from vocable.console import note, warn
from vocable.errors import require
from vocable.serving.access import Access, api_key, is_loopback, listen, origin_of, url_of
from vocable.serving.config import KEY_VARIABLE, ServeConfig

if TYPE_CHECKING:
    from asyncio import Protocol

    from vocable.serving.connections import Connection
    from vocable.serving.listening import Server
    from vocable.speaking.voice import Voice


Opening = AbstractContextManager["Voice"]
"""It loads the model when it is entered."""


@contextmanager
def prepared_server(
    name: str, config: ServeConfig, given_key: str | None, settings: Mapping[str, Any], voice: Opening
) -> Iterator[tuple["Server", list[socket]]]:
    """A server that is ready to run, and its sockets. What can be refused is, before the model is loaded."""
    key = api_key(given_key)
    origins = tuple(map(origin_of, config.allow_origin))
    for module in ("uvicorn", "fastapi"):
        require(module, "serve", "Serving")
    with ExitStack() as stack:
        listeners = [stack.enter_context(listen(config.host, config.port, "--port or --host"))]
        if config.wyoming is not None:
            require("wyoming", "serve", "--wyoming")
            listeners.append(stack.enter_context(listen(config.host, config.wyoming, "--wyoming or --host")))
        model = stack.enter_context(voice)

        from vocable.serving.app import make_app
        from vocable.serving.listening import Server
        from vocable.serving.served import ServedModel
        from vocable.serving.worker import Worker

        access = Access(key, origins, local=is_loopback(listeners[0].getsockname()[0]))
        if config.wyoming is not None and not access.local:
            warn(f"Wyoming has no key, so anyone who can reach {config.host} can use this model.")
        elif key is None and not access.local:
            warn(f"Anyone who can reach {config.host} can use this model. Set --api-key or {KEY_VARIABLE}.")
        served = ServedModel(model, name, config.speaker, config.aliases, settings)
        worker = stack.enter_context(closing(Worker(served, config.max_queue, config.max_batch)))
        worker.start()
        if len(served.voices) > 1 and config.speaker is None:
            note(f"The default voice is {served.default_voice}. --speaker chooses another.")

        def wyoming(connection: "Connection") -> "Protocol":
            from vocable.serving.wyoming import WyomingSession

            return WyomingSession(worker, config.max_chars, connection).protocol()

        yield Server(make_app(worker, config, access), config.max_queue, wyoming), listeners


def run_server(
    name: str, config: ServeConfig, given_key: str | None, settings: Mapping[str, Any], voice: Opening
) -> None:
    with prepared_server(name, config, given_key, settings, voice) as (server, listeners):
        note(f"Serving {name} at {url_of(listeners[0])} (for OpenAI clients, add /v1). Ctrl+C stops it.")
        if config.wyoming is not None:
            note(f"Wyoming, for Home Assistant, is at {url_of(listeners[1], 'tcp')}")
        with suppress(KeyboardInterrupt):
            server.run(listeners)
