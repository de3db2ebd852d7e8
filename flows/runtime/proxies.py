"""Keeping traffic between this machine's own processes away from a proxy."""

import ipaddress
import os
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def bypass_proxy(*urls: str) -> None:
    """Add loopback to NO_PROXY, for this process and those that it starts.

    Of `urls`, each host that is another name for loopback is added too.
    """
    proxies = getproxies_environment()
    listed = [host.strip() for host in proxies.pop("no", "").split(",") if host.strip()]
    if proxies and listed != ["*"]:
        own = [host for url in urls if _is_loopback(host := urlsplit(url).hostname or "")]
        hosts = ",".join(dict.fromkeys([*listed, *_LOOPBACK, *own]))
        os.environ.update(NO_PROXY=hosts, no_proxy=hosts)


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified
