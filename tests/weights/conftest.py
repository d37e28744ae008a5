import pytest

from tests.support import embedding


@pytest.fixture
def folder(tmp_path):
    return embedding.write_files(tmp_path)
