"""The files of a run, without a graph. test_confinement.py reaches them through ops."""

import os

import numpy as np
import pytest

from fl_client import CheckpointError, Limits, checkpoints
from fl_client.common.errors import KernelError
from fl_client.plan.workspace import INPUT_CHECKPOINT, ROOT, Workspace

ENTRY = 256
"""What each file, folder and slice counts for, beside its content."""
CHANGES = {
    "write": lambda workspace, path: workspace.write(path, b"new"),
    "append": lambda workspace, path: workspace.append(path, lambda offset: b"new"),
    "delete a file": lambda workspace, path: workspace.delete_file(path),
    "delete a folder": lambda workspace, path: workspace.delete_directory(path, recursively=True),
}


def own(name):
    return os.fsencode(f"{ROOT}/{name}")


def holding(*names, **limits):
    workspace = Workspace(Limits(**limits))
    for name in names:
        workspace.write(own(name), b"")
    return workspace


def files_in(workspace):
    return {str(path.relative_to(ROOT)): bytes(content) for path, content in workspace.written()}


@pytest.mark.parametrize("change", ["write", "append"])
@pytest.mark.parametrize(
    ("first", "second"), [("a", "a/b"), ("a", "a/b/c"), ("a/b", "a"), ("a/b/c", "a"), ("a", "output")]
)
def test_a_file_and_a_folder_cannot_share_a_name(first, second, change):
    workspace = holding(first)
    with pytest.raises(KernelError, match="same name"):
        CHANGES[change](workspace, own(second))
    assert files_in(workspace) == {first: b""}


def test_a_deleted_files_name_is_free_for_a_folder():
    workspace = holding("a")
    workspace.delete_file(own("a"))
    workspace.write(own("a/b"), b"x")
    assert files_in(workspace) == {"a/b": b"x"}


@pytest.mark.parametrize("name", ["a", "a/b"])
def test_a_deleted_folders_name_is_free_for_a_file(name):
    workspace = holding("a/b/c")
    workspace.delete_directory(own("a"), recursively=True)
    workspace.write(own(name), b"x")
    assert files_in(workspace) == {name: b"x"}


def test_a_folder_outlasts_its_files_until_it_is_deleted():
    workspace = holding("a/b")
    workspace.delete_file(own("a/b"))
    with pytest.raises(KernelError, match="same name"):
        workspace.write(own("a"), b"x")
    workspace.delete_directory(own("a"), recursively=False)
    workspace.write(own("a"), b"x")
    assert files_in(workspace) == {"a": b"x"}


def test_deleting_a_folder_spares_names_that_only_start_alike():
    workspace = holding("a/b", "a/c/d", "ab", "a-b/c")
    workspace.delete_directory(own("a"), recursively=True)
    assert set(files_in(workspace)) == {"ab", "a-b/c"}


@pytest.mark.parametrize(
    "delete",
    [
        lambda workspace: workspace.delete_directory(own("a"), recursively=False),
        lambda workspace: workspace.delete_directory(own("a/b"), recursively=True),
        lambda workspace: workspace.delete_directory(own("absent"), recursively=True),
        lambda workspace: workspace.delete_file(own("a")),
        lambda workspace: workspace.delete_file(own("absent")),
    ],
    ids=["a full folder", "a file as a folder", "an absent folder", "a folder as a file", "an absent file"],
)
def test_a_deletion_that_does_not_apply_changes_nothing(delete):
    delete(workspace := holding("a/b"))
    assert files_in(workspace) == {"a/b": b""}


def test_a_checkpoint_is_read_afresh_after_a_change():
    workspace = holding()
    for value in (1, 2):
        workspace.write(own("c"), checkpoints.encode({"n": np.int64(value)}))
        assert workspace.read_checkpoint(own("c")) == {"n": value}
    workspace.delete_file(own("c"))
    with pytest.raises(KernelError, match="no such file"):
        workspace.read_checkpoint(own("c"))


def test_the_hosts_tensors_are_bytes_to_a_graph_that_asks():
    workspace, tensors = holding(), {"n": np.array(1)}
    workspace.put(INPUT_CHECKPOINT, tensors)
    assert workspace.read(bytes(INPUT_CHECKPOINT)) == checkpoints.encode(tensors)
    assert files_in(workspace) == {}


def test_an_append_is_told_its_offset():
    workspace = holding()
    for _ in range(3):
        workspace.append(own("a"), lambda offset: b"%d;" % offset)
    assert files_in(workspace) == {"a": b"0;2;4;"}


def test_writing_up_to_the_limit_and_no_further():
    workspace = holding(output_bytes=ENTRY + 10)
    workspace.write(own("a"), bytes(10))
    with pytest.raises(KernelError, match="output_bytes"):
        workspace.append(own("a"), lambda offset: b"x")
    with pytest.raises(KernelError, match="output_bytes"):
        workspace.write(own("a"), bytes(11))
    assert files_in(workspace) == {"a": bytes(10)}


@pytest.mark.parametrize("names", [["a", "b", "c", "d"], ["a/b/c/d"], ["a/b", "c/d"]])
def test_empty_files_and_folders_count_too(names):
    holding(*names, output_bytes=4 * ENTRY)
    with pytest.raises(KernelError, match="output_bytes"):
        holding(*names, output_bytes=4 * ENTRY - 1)


def test_a_deleted_file_gives_its_room_back():
    workspace = holding(output_bytes=ENTRY + 10)
    workspace.write(own("a"), bytes(10))
    workspace.delete_file(own("a"))
    workspace.write(own("b"), bytes(10))
    assert files_in(workspace) == {"b": bytes(10)}


def test_a_deleted_folder_gives_its_room_back():
    workspace = holding("a/b", output_bytes=2 * ENTRY)
    workspace.delete_directory(own("a"), recursively=True)
    workspace.write(own("c/d"), b"")
    assert files_in(workspace) == {"c/d": b""}


def test_each_slice_has_its_own_file_and_is_no_output():
    workspace = holding(output_bytes=1)
    paths = [workspace.put_slice(content) for content in (b"a", b"b", b"a")]
    workspace.delete_file(bytes(paths[0]))
    assert [workspace.read(bytes(path)) for path in paths[1:]] == [b"b", b"a"]
    assert files_in(workspace) == {}


@pytest.mark.parametrize("size", [0, 1000])
def test_slices_count_together_even_once_deleted(size):
    workspace = holding(checkpoint_bytes=3 * (ENTRY + size))
    for _ in range(3):
        workspace.delete_file(bytes(workspace.put_slice(bytes(size))))
    with pytest.raises(CheckpointError, match="checkpoint_bytes"):
        workspace.put_slice(b"")


def test_reading_has_a_limit():
    workspace = holding(tensor_bytes=3)
    workspace.write(own("a"), b"four")
    with pytest.raises(KernelError, match="tensor_bytes"):
        workspace.read(own("a"))


@pytest.mark.parametrize("spelling", ["b/../a", "./a", "/a", "a/", f"../{ROOT.name}/a"])
def test_every_spelling_of_a_path_names_one_file(spelling):
    workspace = holding("a")
    workspace.write(own(spelling), b"x")
    assert files_in(workspace) == {"a": b"x"}
    assert workspace.read(own(spelling)) == b"x"


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    "path", ["{root}", "{root}/a/..", "{root}/..{host}/file", "{root}-too/a", "{host}/file", "file"]
)
def test_nothing_outside_can_be_changed(path, change, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text("mine")
    workspace = holding("a")
    workspace.allow_reading(tmp_path)
    with pytest.raises(KernelError, match="outside those of its run"):
        CHANGES[change](workspace, os.fsencode(path.format(root=ROOT, host=tmp_path)))
    assert (tmp_path / "file").read_text() == "mine"
    assert files_in(workspace) == {"a": b""}


def test_dots_may_move_within_an_input_but_not_out_of_it(tmp_path):
    (tmp_path / "input/deep").mkdir(parents=True)
    (tmp_path / "input/file").write_text("given")
    (tmp_path / "file").write_text("private")
    workspace = holding()
    folder = workspace.allow_reading(tmp_path / "input")
    assert workspace.read(bytes(folder / "deep/../file")) == b"given"
    for path in (bytes(folder / "../file"), own(f"..{tmp_path}/file")):
        with pytest.raises(KernelError, match="outside those of its run"):
            workspace.read(path)


@pytest.mark.parametrize("use", [Workspace.read, *CHANGES.values()], ids=["read", *CHANGES])
@pytest.mark.parametrize("name", ["a\0", "a/" * 3000], ids=["NUL", "too long"])
def test_an_impossible_path_is_refused(name, use):
    with pytest.raises(KernelError, match="not one that a file can have"):
        use(holding(), own(name))
