"""Hooks the HTTP clients of Python, on which the others are built: http.client, urllib3, httpx and aiohttp.

Each request is judged by itself, so a connection that was opened for a read never carries a write.
"""

import functools
import io
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ..._core.import_hooks import when_imported
from ..._core.patching import Function, assign, wrap, wrap_on_import
from . import gate

if TYPE_CHECKING:
    from .answers import Answer

Judge = Callable[[str, str, Iterable[tuple[Any, Any]]], "Answer | None"]


def install(state: str) -> None:
    def judge(method: str, url: str, headers: Iterable[tuple[Any, Any]]) -> "Answer | None":
        from . import requests  # most processes make none

        return requests.judge(state, method, url, headers)

    when_imported("http.client", functools.partial(_guard_http_client, judge))
    wrap_on_import("urllib.request", "FTPHandler.ftp_open", gate.admitting)
    wrap_on_import("urllib3.connectionpool", "HTTPConnectionPool.urlopen", functools.partial(_urllib3, judge))
    wrap_on_import("aiohttp.connector", "BaseConnector.connect", functools.partial(_aiohttp, judge))
    for name in ("httpx", "httpx2"):
        when_imported(name, functools.partial(_guard_httpx, judge))


def _origin(scheme: str, host: str, port: int | None) -> str:
    return f"{scheme}://{f'[{host}]' if ':' in host else host}{f':{port}' if port else ''}"


class _AnsweringSocket:
    def __init__(self, answer: "Answer") -> None:
        self._answer = answer

    def makefile(self, *args: Any, **kwargs: Any) -> io.BytesIO:
        return io.BytesIO(self._answer.on_the_wire())

    def _ignore(self, *args: Any) -> None:
        pass

    sendall = settimeout = shutdown = close = _ignore


def _guard_http_client(judge: Judge, module: Any) -> None:
    def guard_endheaders(original: Function) -> Function:
        def endheaders(self: Any, *args: Any, **kwargs: Any) -> Any:
            if self._buffer and not gate.is_admitted():  # if it is, urllib3's hook has judged the request
                method, url, _ = self._buffer[0].decode("latin-1").split(" ")
                if "://" not in url.partition("?")[0]:
                    host, port = (self._tunnel_host, self._tunnel_port) if self._tunnel_host else (self.host, self.port)
                    url = _origin("https" if self.default_port == module.HTTPS_PORT else "http", host, port) + url
                if answer := judge(method, url, (line.partition(b": ")[::2] for line in self._buffer[1:])):
                    if self.sock:
                        self.sock.close()
                    self.sock = _AnsweringSocket(answer)
            return original(self, *args, **kwargs)

        return endheaders

    def admit_connect(kind: type, /, **_: Any) -> None:
        """Some clients connect before they name a request, and in a way of their own."""
        if "connect" in vars(kind):
            wrap(kind, "connect", gate.admitting)

    wrap(module.HTTPConnection, "endheaders", guard_endheaders)
    admit_connect(module.HTTPConnection)
    assign(module.HTTPConnection, "__init_subclass__", classmethod(admit_connect))


def _urllib3(judge: Judge, original: Function) -> Function:
    def urlopen(
        pool: Any, method: str, url: str, body: Any = None, headers: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        whole = url if "://" in url.partition("?")[0] else _origin(pool.scheme, pool.host, pool.port) + url
        if answer := judge(method, whole, (pool.headers if headers is None else headers).items()):
            options = {name: kwargs[name] for name in ("preload_content", "decode_content") if name in kwargs}
            response = __import__("urllib3").HTTPResponse
            return response(io.BytesIO(answer.body), answer.headers, answer.status, reason=answer.reason, **options)
        with gate.admitted():
            return original(pool, method, url, body, headers, *args, **kwargs)

    return urlopen


def _guard_httpx(judge: Judge, module: Any) -> None:
    def made_up(request: Any) -> Any:
        answer = judge(request.method, str(request.url), request.headers.items())
        return answer and module.Response(answer.status, headers=answer.headers, stream=module.ByteStream(answer.body))

    def guard(original: Function) -> Function:
        def handle_request(self: Any, request: Any) -> Any:
            with gate.admitted():
                return made_up(request) or original(self, request)

        return handle_request

    def guard_async(original: Function) -> Function:
        async def handle_async_request(self: Any, request: Any) -> Any:
            with gate.admitted():
                return made_up(request) or await original(self, request)

        return handle_async_request

    wrap(module, "HTTPTransport.handle_request", guard)
    wrap(module, "AsyncHTTPTransport.handle_async_request", guard_async)


def _aiohttp(judge: Judge, original: Function) -> Function:
    import asyncio

    class Sink(asyncio.Transport):
        def _ignore(self, *args: Any, **kwargs: Any) -> Any:
            return False

        write = close = abort = is_closing = pause_reading = resume_reading = get_write_buffer_size = _ignore

    async def connect(self: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
        if answer := judge(req.method, str(req.url), req.headers.items()):
            protocol = self._factory()
            protocol.connection_made(Sink())
            protocol.data_received(answer.on_the_wire())  # it is kept until the request has been written
            return __import__("aiohttp").connector.Connection(self, req.connection_key, protocol, self._loop)
        with gate.admitted():
            return await original(self, req, *args, **kwargs)

    return connect
