"""A job reaches its own processes and what the user allows, and nothing else."""

import os
import uuid

import pytest
from guard.servers import Daemon

from cudamedic._core.errors import MisuseError
from cudamedic._guard.network.hosts import AllowedHost, parse_allowed_host

SEND = """
    import ast, socket
    address = ast.literal_eval(os.environ["ADDRESS"])
    def send():
        with socket.socket(socket.AF_UNIX if isinstance(address, str | bytes) else socket.AF_INET) as line:
            line.connect(address)
            line.sendall(b"junk")
    """


@pytest.fixture(params=["tcp", "path", "abstract"])
def daemon(request, tmp_path_factory):
    paths = {"path": str(tmp_path_factory.mktemp("d") / "socket"), "abstract": f"\0test-{uuid.uuid4()}"}
    with Daemon("tcp") if request.param == "tcp" else Daemon("unix", paths[request.param]) as running:
        yield running


@pytest.mark.parametrize("has_library", [True, False])
def test_a_daemon_is_reached_only_if_allowed(guarded, daemon, has_library):
    options = {"variables": {"ADDRESS": repr(daemon.address)}, "files": has_library}
    outcome = guarded.python(SEND + "assert isinstance(error_of(send), ConnectionRefusedError)", **options)
    assert (daemon.received(), outcome.withheld("connection")) == ([], [daemon.name])

    outcome = guarded.python(SEND + "send()", allow=[daemon.name], **options)
    assert (daemon.received(), outcome.summary.withheld) == ([b"junk"], ())


def test_one_port_can_be_allowed_or_a_whole_host(guarded):
    with Daemon("tcp") as first, Daemon("tcp") as second:
        script = "; ".join(f"echo -n junk > /dev/tcp/127.0.0.1/{each.address[1]} || true" for each in (first, second))
        outcome = guarded.shell(script, allow=[f"localhost:{first.address[1]}"])
        assert (first.received(), second.received(), outcome.withheld("connection")) == ([b"junk"], [], [second.name])
        guarded.shell(script, allow=["localhost"])
        assert (first.received(), second.received()) == ([b"junk"], [b"junk"])


def test_a_host_is_reported_by_the_name_that_the_job_gave(guarded):
    with Daemon("tcp") as daemon:
        port = daemon.address[1]
        outcome = guarded.python(f"import socket; error_of(socket.create_connection, ('localhost', {port}))")
    assert outcome.withheld("connection") == [f"localhost:{port}"]


def test_datagrams_are_dropped(guarded):
    with Daemon("udp") as daemon:
        job = f"""
            import socket
            line = socket.socket(type=socket.SOCK_DGRAM)
            assert line.sendto(b"one", {daemon.address}) == line.sendmsg([b"t", b"wo"], [], 0, {daemon.address}) == 3
            line.connect({daemon.address})
            assert line.getsockname()[0] == "127.0.0.1" and line.send(b"three") == 5
            """
        assert (guarded.python(job).withheld("datagram"), daemon.received()) == ([daemon.name], [])
        guarded.python(job, allow=[daemon.name])
        assert daemon.received() == [b"one", b"two", b"three"]


def test_a_program_that_bypasses_libc_is_refused_too(guarded, static_client):
    with Daemon("tcp") as daemon:
        command = [static_client, str(daemon.address[1])]
        outcome = guarded.run(command, exit_code=1)
        assert (daemon.received(), outcome.withheld("connection")) == ([], [daemon.name])
        guarded.run(command, allow=[daemon.name])
        assert daemon.received() == [b"junk"]


@pytest.mark.parametrize("has_library", [True, False])
def test_the_job_reaches_its_own_processes(guarded, has_library):
    guarded.make(
        {
            "serve.py": "import http.server as h\n"
            "class Handler(h.BaseHTTPRequestHandler):\n"
            "    def do_POST(self): self.send_response(201); self.end_headers()\n"
            "server = h.HTTPServer(('127.0.0.1', 0), Handler)\n"
            "print(server.server_port, flush=True)\n"
            "server.handle_request()"
        }
    )
    outcome = guarded.python(
        """
        import multiprocessing, urllib.request
        with multiprocessing.Manager() as manager:
            assert manager.list([1])[0] == 1
        server = subprocess.Popen([sys.executable, "serve.py"], stdout=subprocess.PIPE)
        print(urllib.request.urlopen(f"http://localhost:{int(server.stdout.readline())}", b"").status)
        """,
        files=has_library,
    )
    assert (outcome.output, outcome.summary.withheld) == ("201\n", ())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" DB.example.org ", AllowedHost("db.example.org")),
        ("db.example.org:5432", AllowedHost("db.example.org", 5432)),
        ("postgres://user:secret@db.example.org:5432/runs", AllowedHost("db.example.org", 5432)),
        ("::1", AllowedHost("::1")),
        ("[::1]:6379", AllowedHost("::1", 6379)),
        ("/no/such/../daemon.sock", AllowedHost(os.path.normpath("/no/daemon.sock"))),
    ],
)
def test_hosts_as_users_type_them(text, expected):
    assert parse_allowed_host(text) == expected


@pytest.mark.parametrize("text", ["", "a,b", "a b", "*.example.org", "db:port", "db:70000", "db:0", "[::1"])
def test_what_is_no_host_is_misuse(text):
    with pytest.raises(MisuseError, match="--allow-host takes"):
        parse_allowed_host(text)
