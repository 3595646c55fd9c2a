import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import jaxpl
from jaxpl.io.output import STAGING_PREFIX, list_replaceable_files, write_output_directory

VERSION_1 = Path(__file__).parents[1] / "results/saved/1"
RUN = {"kind": "network", "versions": {"jaxpl": "0"}, "notes": ["β"]}


def write_result(directory, run=RUN, **texts):
    write_output_directory(
        directory, run, {name: lambda path, text=text: path.write_text(text) for name, text in texts.items()}
    )


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_unchanged_result_is_replaced(tmp_path):
    write_result(tmp_path, a="1", b="2")
    write_result(tmp_path, b="3", c="4")
    assert read_files(tmp_path) | {"run.json": None} == {"b": b"3", "c": b"4", "run.json": None}


@pytest.mark.parametrize(("name", "old", "new"), [("a", "1", "9"), ("b", "2", "2,note"), ("run.json", "notes", "mine")])
def test_edited_file_is_kept(tmp_path, name, old, new):
    write_result(tmp_path, a="1", b="2")
    (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    before = read_files(tmp_path)
    with pytest.raises(jaxpl.InputError, match=f"changed after jaxpl wrote it \\('{name}'\\)"):
        write_result(tmp_path, a="3")
    assert read_files(tmp_path) == before


def test_directory_is_replaceable_after_edited_file_is_moved(tmp_path):
    write_result(out := tmp_path / "out", a="1")
    (out / "a").write_text("mine")
    (out / "a").rename(tmp_path / "a")
    write_result(out, a="2")
    assert (out / "a").read_text() == "2"


def test_another_kind_of_result_is_kept(tmp_path):
    jaxpl.simulate(20, 4).save(tmp_path)
    before = read_files(tmp_path)
    with pytest.raises(jaxpl.InputError, match="holds a simulation result"):
        write_result(tmp_path, a="1")
    assert read_files(tmp_path) == before


def test_input_is_detected_through_symlink(tmp_path):
    write_result(tmp_path / "out", a="1")
    (tmp_path / "link").symlink_to(tmp_path / "out/a")
    with pytest.raises(jaxpl.InputError, match="holds the input"):
        list_replaceable_files(tmp_path / "out", "network", ["0.3", "x" * 5000, str(tmp_path / "link")])


def test_result_without_checksums_is_not_replaced(tmp_path):
    directory = shutil.copytree(VERSION_1 / "network", tmp_path / "out")
    before = read_files(directory)
    with pytest.raises(jaxpl.InputError, match="without checksums.*delete it"):
        write_result(directory, a="1")
    assert read_files(directory) == before


def test_write_error_names_its_file_and_keeps_result(tmp_path):
    def raise_disk_full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_result(tmp_path, a="1")
    before = read_files(tmp_path)
    with pytest.raises(OSError, match="No space") as error:
        write_output_directory(tmp_path, RUN, {"a": Path.touch, "b": raise_disk_full})
    assert error.value.filename == str(tmp_path / "b")
    assert read_files(tmp_path) == before


KILLED_SCRIPT = """
import json, os, sys
from pathlib import Path
from jaxpl.io.output import write_output_directory
replace = os.replace
os.replace = lambda old, new: os._exit(9) if new.name == sys.argv[2] else replace(old, new)
writers = dict.fromkeys("ab", lambda path: path.write_text("new"))
write_output_directory(Path(sys.argv[1]), json.loads(sys.argv[3]), writers)
"""


def test_staging_directory_of_killed_save_is_deleted(tmp_path):
    write_result(tmp_path, b="old", c="old")
    assert subprocess.run([sys.executable, "-c", KILLED_SCRIPT, tmp_path, "b", json.dumps(RUN)]).returncode == 9
    assert list(tmp_path.glob(f"{STAGING_PREFIX}*"))
    write_result(tmp_path, b="1")
    assert set(read_files(tmp_path)) == {"b", "run.json"}


def test_concurrent_save_is_rejected(tmp_path):
    def write_during_second_save(path):
        path.write_text("first")
        with pytest.raises(jaxpl.InputError, match="another run is saving"):
            write_result(tmp_path, a="second")

    write_output_directory(tmp_path, RUN, {"a": write_during_second_save})
    assert (tmp_path / "a").read_text() == "first"
