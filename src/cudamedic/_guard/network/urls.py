"""Names a host or a URL in a report, which may be shared, and so holds no password or token."""

import re
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21}
# A webhook's token is a part of its path: a long run of letters and digits, a bot's `number:key`, or a UUID.
_SECRET = re.compile(r"(?=[a-z]*[A-Z0-9])[A-Za-z0-9]{16,}|\d+(:|%3A)[\w-]{20,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-")


def authority(host: str, port: int) -> str:
    """As `--allow-host` takes it."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def host_and_port(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or _DEFAULT_PORTS.get(parts.scheme, 0)


def shown(url: str) -> str:
    parts = urlsplit(url)
    place = parts.netloc.rpartition("@")[2].removesuffix(f":{_DEFAULT_PORTS.get(parts.scheme)}")
    path = "/".join("***" if _SECRET.search(name) else name for name in parts.path.split("/"))
    return f"{parts.scheme}://{place}{path}"
