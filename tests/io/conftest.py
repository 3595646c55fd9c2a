import pytest


@pytest.fixture
def write_file(tmp_path):
    def write_file(content, name="t.csv"):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return write_file
