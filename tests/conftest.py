LONGEST = (
    "tests/job/virtual_gpu/test_values.py",
    "tests/job/watch/",
    "tests/job/integrations/",
    "tests/search/fix/",
    "tests/project/test_examples_in_docs.py",
)


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))
