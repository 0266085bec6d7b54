"""Runs real processes under a real guard, and serves them from local HTTP servers."""

import shutil
import subprocess

import pytest
from guard.harness import Rehearsals
from guard.servers import Server

# It sends a word to a port of this machine, and saves a file if it is given a name.
STATIC_CLIENT = """
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sockaddr_in address = {AF_INET, htons(atoi(words[1])), {htonl(INADDR_LOOPBACK)}};
    int line = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(line, (void *)&address, sizeof address) != 0 || write(line, "junk", 4) != 4)
        return 1;
    return count > 2 && creat(words[2], 0644) < 0;
}
"""


@pytest.fixture
def guarded(tmp_path):
    return Rehearsals(tmp_path)


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def static_client(tmp_path):
    """Like a Go program, it calls the kernel with no library in between."""
    line = ["cc", "-static", "-x", "c", "-", "-o", tmp_path / "client"]
    if not shutil.which("cc") or subprocess.run(line, input=STATIC_CLIENT, text=True).returncode:
        pytest.skip("needs a C compiler and a static libc")
    return tmp_path / "client"
