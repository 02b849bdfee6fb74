"""Starting and stopping the studio."""

import threading
import webbrowser
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from socket import socket
from typing import TYPE_CHECKING, Any

from vocable.console import note
from vocable.errors import UserError, require
from vocable.files import check_folder, locked
from vocable.serving.access import listen, url_of
from vocable.text import espeak

if TYPE_CHECKING:
    from vocable.serving.listening import Server


@contextmanager
def prepared_studio(folder: Path, port: int, settings: Mapping[str, Any]) -> Iterator[tuple["Server", socket]]:
    """A server that is ready to run, and its socket. Leaving the block saves and stops the work in hand."""
    for module in ("uvicorn", "fastapi"):
        require(module, "serve", "The studio")
    if not espeak.is_available():
        raise UserError(f"The studio needs espeak-ng, to know how words are said. {espeak.INSTALL_HINT}")
    folder = folder.expanduser().resolve()
    check_folder(folder)

    from vocable.serving.listening import Server
    from vocable.studio.app import make_app
    from vocable.studio.session import Session
    from vocable.studio.voices import MAX_QUEUE

    session = Session(folder, settings)
    with ExitStack() as stack:
        stack.enter_context(locked(folder, f"A studio is open on {folder} already. Use its page, or stop it first."))
        listener = stack.enter_context(listen("127.0.0.1", port, "--port"))
        stack.enter_context(closing(session)).open()
        yield Server(make_app(session), MAX_QUEUE), listener


def run_studio(folder: Path, port: int, opens_browser: bool, settings: Mapping[str, Any]) -> None:
    with suppress(KeyboardInterrupt), prepared_studio(folder, port, settings) as (server, listener):
        note(f"The studio is at {url_of(listener)}\nLeave this window open while you use it. Ctrl+C stops it.")
        if opens_browser:  # Some browsers' commands do not return.
            threading.Thread(target=webbrowser.open, args=(url_of(listener),), daemon=True).start()
        server.run([listener])
