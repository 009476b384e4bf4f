from rbmlab.files import replacing, write_bytes


def test_overlapping_writers_each_leave_a_whole_file(tmp_path):
    path = tmp_path / "tables.md"
    with replacing(path) as slow:
        slow.write(b"the slow writer's")
        write_bytes(path, b"quick")
        assert path.read_bytes() == b"quick"
    assert path.read_bytes() == b"the slow writer's"
    assert list(tmp_path.iterdir()) == [path]
