import pytest

from servers import new_name


@pytest.fixture
def p():
    """A prefix that keeps this test's IDs apart from the others'."""
    return new_name()
