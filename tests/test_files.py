from pathlib import Path

import pytest

from rbmlab.files import replacing, write_bytes


def test_overlapping_writers_each_leave_a_whole_file(tmp_path):
    path = tmp_path / "tables.md"
    with replacing(path) as slow:
        slow.write(b"the slow writer's")
        write_bytes(path, b"quick")
        assert path.read_bytes() == b"quick"
    assert path.read_bytes() == b"the slow writer's"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("refusals", [3, 1000])
def test_a_checkpoint_that_another_program_has_open_ends_no_training(refusals, monkeypatch, cli):
    replace, asked = Path.replace, []

    def as_on_windows(new, path):
        if path.name == "last.ckpt" and path.exists():
            asked.append(path)
            if len(asked) <= refusals:
                raise PermissionError(13, "Access is denied")
        return replace(new, path)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr("rbmlab.files.PAUSE", 0)
    said = cli("fit --config digits/ls_dbn --trainer.max_steps 2 --trainer.default_root_dir run")
    assert ("may have open. It is intact. Training goes on" in said) == (refusals > 3)
    assert Path("run/model.ckpt").is_file() and len(asked) > 3
