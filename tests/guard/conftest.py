"""Runs real processes under a real guard, and serves them from local HTTP servers."""

import pytest
from guard.harness import Rehearsals
from guard.servers import Server


@pytest.fixture
def guarded(tmp_path):
    return Rehearsals(tmp_path)


@pytest.fixture
def server():
    with Server() as running:
        yield running
