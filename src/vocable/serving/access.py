"""Where the server listens, and who may call: whoever has its key or, without one, all but another site's page."""

import ipaddress
import os
import re
import secrets
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from vocable.errors import UserError
from vocable.serving.config import KEY_VARIABLE


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listen(host: str, port: int, options: str) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise UserError(f"Cannot listen on {host}:{port}: {error}. Choose another {options}.") from None


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


_DEFAULT_PORTS = {"http": 80, "https": 443}
_PRIVATE_DOMAINS = (".internal", ".local", ".home.arpa")
"""No site can register a name in these. Containers know their host as host.docker.internal."""


def api_key(option: str | None) -> str | None:
    key = os.environ.get(KEY_VARIABLE) if option is None else option
    if key is None:
        return None
    if not (key.strip() and key.isascii() and key.strip().isprintable()):
        raise UserError(f"The API key (--api-key or {KEY_VARIABLE}) is empty, or is not plain ASCII.")
    return key.strip()


def origin_of(url: str) -> str:
    """What a browser sends as the `Origin` of the page at `url`."""
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        host = (parts.hostname or "").encode("idna").decode()
        if parts.scheme and re.fullmatch(r"[\w.:-]+", host):
            port = "" if parts.port in (None, _DEFAULT_PORTS.get(parts.scheme)) else f":{parts.port}"
            return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"
    raise UserError(
        f"--allow-origin takes the address of one site, such as https://example.com or http://localhost:3000, and not "
        f"{url!r}. Repeat the option for several."
    )


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_private(name: str) -> bool:
    """Whether no public site can have this name, and so point it at this server."""
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return bool(name) and ("." not in name or name.endswith(_PRIVATE_DOMAINS))


@dataclass(frozen=True)
class Access:
    key: str | None
    origins: tuple[str, ...]
    """The origins of the other sites whose pages may call."""
    local: bool
    """The server listens on loopback alone."""

    def has_key(self, headers: Mapping[str, str]) -> bool:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        return self.key is None or (
            scheme.lower() == "bearer" and secrets.compare_digest(token.strip().encode(), self.key.encode())
        )

    def objection(self, headers: Mapping[str, str]) -> str | None:
        """Any web page can make a browser post to the server, directly or under a name that it points there.

        A page cannot add the key without the server's consent (CORS), so a server with a key needs no more than that.
        """
        if self.key is not None:
            return None
        host, origin = headers.get("host", "localhost"), headers.get("origin")
        name = _hostname(f"//{host}")
        if self.local and not (is_loopback(name) or name.endswith(".internal")):
            return "With no API key, this server answers only at localhost. Start it with --api-key."
        if origin is None or origin in self.origins or is_loopback(_hostname(origin)):
            return None
        if origin.partition("://")[2] == host and _is_private(name):
            return None
        return f"Pages of {origin} may not call this server. Start it with --allow-origin and the page's address."
