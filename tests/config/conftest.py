import pytest


@pytest.fixture(autouse=True)
def in_own_folder(own_folder):
    pass
