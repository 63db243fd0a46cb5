import pytest

from tests.pretrained.seeded import write_photos


@pytest.fixture(scope="session")
def seeded_photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("seeded"))
