import pytest

from tests.memory.job import SimulatedJob


@pytest.fixture
def job(tmp_path, model, client):
    """A job on the store that `client` has open."""
    with SimulatedJob(tmp_path / "store", model) as job:
        yield job


@pytest.fixture
def stored(job):
    """Gives the body of every point in the store, as one text."""
    return job.stored_text
