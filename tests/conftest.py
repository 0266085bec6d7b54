import signal

LONGEST = (
    "tests/job/virtual_gpu/test_values.py",
    "tests/job/watch/",
    "tests/collect/watch/",
    "tests/job/integrations/",
    "tests/search/fix/",
    "tests/project/test_examples_in_docs.py",
)


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))


def pytest_configure():
    """A shell's background job ignores these, and so would every job that a test means to interrupt."""
    for number, handler in ((signal.SIGINT, signal.default_int_handler), (signal.SIGQUIT, signal.SIG_DFL)):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, handler)
