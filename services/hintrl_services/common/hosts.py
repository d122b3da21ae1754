"""The names under which a service without a key may be called.

A web page can point its own name at 127.0.0.1 (DNS rebinding), and so reach a service that listens only on loopback.
The browser then still sends that name, as Host and Origin.
"""

import ipaddress
import re
from fnmatch import fnmatchcase

from starlette.datastructures import Headers

ANY_HOST = "*"

_ADDRESS = re.compile(r"(?:https?://)?(?:\[(?P<ip>[\da-f:.]+)\]|(?P<name>[\w*.-]+?)\.?)(?::\d*)?/?", re.ASCII)


def _host_of(address: str) -> str | None:
    """Returns the host of `HOST`, `HOST:PORT` or an origin, or None for any other text."""
    parts = _ADDRESS.fullmatch(address.lower())
    return parts and (parts["ip"] or parts["name"])


def _as_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class AllowedHosts:
    def __init__(self, listed: str) -> None:
        """`listed` has hosts or patterns such as `*.example.org`, between commas. Loopback is always allowed."""
        hosts = [entry if _as_ip(entry) else _host_of(entry) for entry in listed.replace(",", " ").split()]
        if None in hosts:
            raise ValueError(f"entry {hosts.index(None) + 1} is not a host's name or address")
        self._patterns = ["localhost", *filter(None, hosts)]

    def foreign_header(self, headers: Headers, *, any_address: bool = False) -> str | None:
        """Returns `Host` or `Origin` if that header names a host that is not allowed.

        With `any_address`, Host may be any IP address, as it is in a cluster's health checks.
        """
        if ANY_HOST in self._patterns:
            return None
        if not all(self._allows(value, any_address) for value in headers.getlist("host")):
            return "Host"
        if not all("://" in value and self._allows(value, False) for value in headers.getlist("origin")):
            return "Origin"
        return None

    def _allows(self, address: str, any_address: bool) -> bool:
        if (host := _host_of(address)) is None:
            return False
        if (ip := _as_ip(host)) and (ip.is_loopback or any_address):
            return True
        return any(fnmatchcase(host, pattern) for pattern in self._patterns)
