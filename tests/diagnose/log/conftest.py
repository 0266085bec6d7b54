import textwrap

import pytest
from diagnose.log.reading import explain


@pytest.fixture
def report():
    return lambda text: explain(text=textwrap.dedent(text).lstrip("\n"))


@pytest.fixture
def causes(report):
    return lambda text: [finding.cause for finding in report(text).findings]
