"""Servers on this machine that stand for the world outside a job, and note what reaches them."""

import hashlib
import http.server
import select
import socket
import threading
from urllib.parse import urlsplit

COMMIT = "c" * 40


class Daemon:
    """Speaks no HTTP. What was sent to it waits in the kernel until `received` is called."""

    def __init__(self, kind, path=""):
        self._is_stream = kind != "udp"
        self._socket = socket.socket(
            socket.AF_UNIX if kind == "unix" else socket.AF_INET,
            socket.SOCK_STREAM if self._is_stream else socket.SOCK_DGRAM,
        )
        self._socket.bind(path or ("127.0.0.1", 0))
        if self._is_stream:
            self._socket.listen()
        self.address = self._socket.getsockname()
        self.name = path.replace("\0", "@") or f"127.0.0.1:{self.address[1]}"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._socket.close()

    def received(self):
        found = []
        while select.select([self._socket], [], [], 0)[0]:
            if self._is_stream:
                with self._socket.accept()[0] as line:
                    found.append(line.recv(100))
            else:
                found.append(self._socket.recv(100))
        return found


class Server(http.server.ThreadingHTTPServer):
    """Serves `files` by path, with the headers that the Hugging Face client needs, and notes every other request.

    It is also a proxy that has every host's files at hand.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.files = {}
        self.fetched = []
        self.changes = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    @property
    def variables(self):
        return {
            "URL": self.url,
            "HF_ENDPOINT": self.url,
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = self.server.files.get(urlsplit(self.path).path)
        self.send_response(404 if content is None else 200)
        if content is None:
            self.send_header("X-Error-Code", "RepoNotFound")
        content = content or b""
        self.send_header("Content-Length", str(len(content) + (1000 if "cut-short" in self.path else 0)))
        self.send_header("ETag", f'"{hashlib.sha1(content).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return content

    def do_GET(self):
        self.server.fetched.append(self.path)
        self.wfile.write(self.do_HEAD())

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/api/validate-yaml":  # checks a model card, and stores nothing
            self.server.changes.append((self.command, self.path))
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    do_PUT = do_DELETE = do_PATCH = do_POST

    def log_message(self, *args):
        pass
