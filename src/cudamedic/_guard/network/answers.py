"""Makes up the answer to a request that was held back: a success, in the words that the service's client expects."""

import json
import re
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

_ETAG = '"' + "0" * 32 + '"'
_DATE = "Thu, 01 Jan 1970 00:00:00 GMT"
_HUB_JOB = {"id": "0", "owner": {"id": "0", "name": "user", "type": "user"}, "status": {"stage": "COMPLETED"}}
# What the Hub's client reads of the answers under these paths.
_HUB = {"/api/spaces/": {"stage": "PAUSED"}, "/api/jobs/": _HUB_JOB}


class Answer(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes

    def on_the_wire(self) -> bytes:
        lines = [f"HTTP/1.1 {self.status} {self.reason}", *map(": ".join, self.headers.items()), "Connection: close"]
        return "\r\n".join([*lines, "", ""]).encode("latin-1", "replace") + self.body

    @property
    def reason(self) -> str:
        return HTTPStatus(self.status).phrase


def make_up(method: str, url: str, headers: dict[str, str]) -> Answer:
    """The names of the request's headers are in lower case."""
    parts = urlsplit(url)
    query = parse_qs(parts.query, keep_blank_values=True)
    if "x-ms-version" in headers:
        return _azure(method, query, headers)
    if "x-amz-content-sha256" in headers or {"X-Amz-Signature", "uploads", "uploadId"} & set(query):
        return _s3(method, query, headers)
    if re.match(r"(/upload)?/storage/v1/", parts.path):
        return _gcs(url, query, headers)
    return _json(next((body for start, body in _HUB.items() if parts.path.startswith(start)), {"ok": True}))


def _answer(status: int, body: str = "", headers: dict[str, str] | None = None) -> Answer:
    return Answer(status, {"Content-Length": str(len(body.encode())), **(headers or {})}, body.encode())


def _json(value: Any, headers: dict[str, str] | None = None) -> Answer:
    return _answer(200, json.dumps(value), {"Content-Type": "application/json", **(headers or {})})


def _s3(method: str, query: dict[str, list[str]], headers: dict[str, str]) -> Answer:
    if method == "DELETE":
        return _answer(204)
    fields = f"<UploadId>rehearsal</UploadId><ETag>{_ETAG}</ETag>"
    has_body = method == "POST" or "x-amz-copy-source" in headers
    return _answer(200, f"<Result>{fields}</Result>" if has_body else "", {"ETag": _ETAG})


def _azure(method: str, query: dict[str, list[str]], headers: dict[str, str]) -> Answer:
    operation = query.get("comp", [""])[0]
    is_copy = "x-ms-copy-source" in headers and "x-ms-blob-type" not in headers
    if method == "DELETE" or operation == "batch" or is_copy:
        status = 202
    else:
        status = 200 if operation in ("metadata", "properties", "tier") else 201
    return _answer(status, "", {"ETag": _ETAG, "Last-Modified": _DATE, "x-ms-copy-status": "success"})


def _gcs(url: str, query: dict[str, list[str]], headers: dict[str, str]) -> Answer:
    """A resumable upload is told where to go on, and after each piece but the last how much has come."""
    piece = re.fullmatch(r"bytes \d+-(\d+)/(\*|\d+)", headers.get("content-range", ""))
    if piece and (piece[2] == "*" or int(piece[1]) + 1 < int(piece[2])):
        return _answer(308, "", {"Range": f"bytes=0-{piece[1]}"})
    hashes = dict(re.findall(r"(crc32c|md5)=([^,]+)", headers.get("x-goog-hash", "")))
    stored = {"kind": "storage#object", "size": "0", "crc32c": hashes.get("crc32c"), "md5Hash": hashes.get("md5")}
    copied = {"done": True, "totalBytesRewritten": "0", "objectSize": "0", "resource": stored}
    is_opening = query.get("uploadType") == ["resumable"] and "upload_id" not in query
    return _json({**stored, **copied}, {"Location": f"{url}&upload_id=rehearsal"} if is_opening else {})
