LONGEST = (
    "tests/virtual/test_values.py",
    "tests/watch/",
    "tests/frameworks/",
    "tests/fix/",
    "tests/unit/test_examples_in_docs.py",
)


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))
