"""Decides, in the job, what becomes of an HTTP request: a read is sent, and any other gets a made-up answer."""

import re
import sys
from collections.abc import Iterable
from typing import Any

from .. import journal
from . import answers, gate, urls

# Requests that change nothing, though they are no GET. Each pattern is matched with `METHOD host/path?query`.
_OTHER_READS = re.compile(
    r"POST [^/]+/api/(validate-yaml|\w+/.+/paths-info/.+)$"  # the Hugging Face Hub
    r"|POST [^/]*kaggle\.com/(api/)?v1/[\w.]+Service/(Get|List|Download)\w+$"
    r"|POST [^?]+\?(.*&)?select(=|&|$).*"  # S3 Select
    # Credentials for the object stores.
    r"|PUT [^/]+/latest/api/token$|POST (sts|oidc)[.-][^/]*amazonaws\.com(\.cn)?/.*"
    r"|POST (oauth2|sts|www|iamcredentials)\.googleapis\.com/.*(/?token|:generate(Access|Id)Token|:signBlob)$"
    r"|POST (accounts\.google\.com|login\.microsoftonline\.com)/.*/token(\?.*)?$"
)
_AWS_READ = re.compile(r"[\w.]+\.(BatchGet|Describe|Get|List|Query$|Scan$)")  # in the header X-Amz-Target
# Services that send a notification for a GET.
_NOTIFIERS = re.compile(r"GET ([^/]+/bot\d+(:|%3A)[\w-]+/send|maker\.ifttt\.com/|hc-ping\.com/|sc(tapi)?\.ftqq\.com/)")

_written: set[str] = set()  # what this process believes that it has changed
_noted: set[tuple[str, str, str, int]] = set()


def judge(state: str, method: str, url: str, headers: Iterable[tuple[Any, Any]]) -> answers.Answer | None:
    """None if the request is to be sent."""
    method, named = method.upper(), {_text(name).lower(): _text(value) for name, value in headers}
    host, port = urls.host_and_port(url)
    resource = url.partition("?")[0]
    if is_read(method, url, named):
        if resource in _written:
            note(state, journal.READ_BACK, f"{method} {urls.shown(url)}", urls.authority(host, port))
        return None
    if gate.admits("http", host, port):
        return None
    _written.add(resource)
    note(state, journal.REQUEST, f"{method} {urls.shown(url)}", urls.authority(host, port))
    return answers.make_up(method, url, named)


def is_read(method: str, url: str, headers: dict[str, str]) -> bool:
    request = f"{method.upper()} {urls.host_and_port(url)[0]}/{url.partition('://')[2].partition('/')[2]}"
    if method.upper() in ("GET", "HEAD", "OPTIONS", "PROPFIND"):
        return "upgrade" not in headers and not _NOTIFIERS.match(request)  # a WebSocket can carry writes
    return bool(_OTHER_READS.match(request) or _AWS_READ.match(headers.get("x-amz-target", "")))


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def note(state: str, kind: str, text: str, host: str = "") -> None:
    """With the user's line that is to get the answer, if this thread has one."""
    from ..._core.source import syntax  # which is slow to import, and of no use to a read

    frame: Any = sys._getframe()
    while frame and not syntax.is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    file, line = (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
    if (kind, text, file, line) not in _noted:
        _noted.add((kind, text, file, line))
        journal.append(state, kind, f"{host} {text}", (line or 0, 0), file)
