"""Nothing of the user's is overwritten, stranded, or trusted when it is damaged."""

import os
import shutil
import stat
import zipfile
from pathlib import Path

import pytest

import rbmlab
from rbmlab import RbmlabError
from rbmlab.model.folder import locked
from rbmlab.run import fit as running
from tests.helpers import CLASSIFIER, INTO, QUICK, SOUND, finish, output, run_cli, start, write

pytestmark = pytest.mark.slow

FIT = f"{CLASSIFIER} {SOUND} --data.path people.csv --data.label group --finetune.epochs 1"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "report run",
        "sample --ckpt_path run",
        "predict --ckpt_path run --input new.csv",
        "impute --ckpt_path run --input new.csv",
    ],
)
def test_no_output_replaces_data_or_a_file_of_any_run(command, cli, refused, people):
    cli(f"{FIT} {INTO} run")
    for name in ("new.csv", "tested.csv"):
        shutil.copy("people.csv", name)
    cli("test --ckpt_path run --data.test_path tested.csv")
    shutil.copytree("run", "other")
    Path("soft.csv").symlink_to("people.csv")
    Path("hard.csv").hardlink_to("people.csv")
    Path("log.csv").symlink_to("run/metrics.csv")
    targets = ["people.csv", "run/../people.csv", "soft.csv", "hard.csv", "log.csv", "tested.csv"]
    targets += [*Path("run").glob("[!.]*"), *Path("other").glob("[!.]*")]
    targets += [] if command.startswith("sample") else ["new.csv"]
    before = contents()
    for target in targets:
        assert "would overwrite" in refused(f"{command} --output {target}"), target
    assert contents() == before


def test_outputs_keep_off_a_folder_of_data_and_test_keeps_off_other_runs(cli, refused, people):
    Path("parts").mkdir()
    people.to_parquet("parts/a.parquet")
    cli(f"{FIT} --data.path parts {INTO} run")
    assert "part of" in refused("sample --ckpt_path run --output parts/a.parquet")
    shutil.copytree("run", "other")
    assert "run in other" in refused(f"test --ckpt_path run {INTO} other")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"{FIT} {INTO} mine", "config.yaml"),
        (f"{FIT} {INTO} mine", "report.html"),
        (f"{FIT} {INTO} mine", "metrics.json"),
        (f"sweep --config digits/ls_dbn --sweep.space.model.lr [0.1] {INTO} mine", "trials.csv"),
        (f"sweep --config digits/ls_dbn --sweep.space.model.lr [0.1] {INTO} mine", "optuna.db"),
        ("reproduce --quick --output mine", "tables.md"),
    ],
)
def test_a_folder_with_the_users_own_file_of_such_a_name_is_refused(command, name, refused, people):
    Path("mine").mkdir()
    write(f"mine/{name}", "mine")
    assert name in refused(command) and Path("mine", name).read_text() == "mine\n"


def damage(path, member):
    """Zero some bytes in the middle of one of the file's tensors."""
    with zipfile.ZipFile(path) as archive:
        tensors = [own for own in archive.infolist() if member in own.filename]
        content = archive.read(max(tensors, key=lambda own: own.file_size))
    whole = Path(path).read_bytes()
    Path(path).write_bytes(whole.replace(content, content[:8] + bytes(32) + content[40:]))


def test_damaged_weights_are_never_used(cli, refused, people):
    cli(f"{FIT} {INTO} run")
    for name in ("model.ckpt", "last.ckpt"):
        damage(f"run/{name}", "/data/")
    assert "fails its checksums" in refused("test --ckpt_path run")
    assert "fails its checksums" in refused("fit --ckpt_path run")
    with pytest.raises(RbmlabError, match="fails its checksums"):
        rbmlab.load("run")
    write("t.txt", *["moon rocket", "soup bread", "goal team"] * 9)
    cli(f"fit --config text/topics {QUICK} --data.path t.txt {INTO} text")
    damage("text/documents.pt", "/data/")
    assert "damaged" in refused("retrieve moon --ckpt_path text")


def test_a_folder_serves_one_command_at_a_time(cli, people, monkeypatch):
    cli(f"{FIT} {INTO} run")
    train, statuses = running.Run._train, []

    def train_beside_another(run, trainers):
        statuses.extend(finish(start(run_cli, "fit --ckpt_path run --finetune.epochs 3")))
        return train(run, trainers)

    monkeypatch.setattr(running.Run, "_train", train_beside_another)
    assert "epoch 2/2" in cli("fit --ckpt_path run --finetune.epochs 2")
    assert statuses == [1] and "Another rbmlab command is running in run" in output()
    assert "epochs: 2" in Path("run/config.yaml").read_text()
    with locked(Path("run")):  # it has been let go
        pass


def test_a_start_that_failed_can_be_made_again(cli, refused, people, monkeypatch):
    def full_disk(*_):
        raise RbmlabError("No space left.")

    with monkeypatch.context() as patched:
        patched.setattr(running, "write_checkpoint", full_disk)
        assert "No space" in refused(f"{FIT} {INTO} run")
    cli(f"{FIT} --model.lr 0.01 {INTO} run")
    for name, content in [("killed", Path("run/config.yaml").read_text()), ("empty", "")]:
        Path(name).mkdir()
        Path(name, "config.yaml").write_text(content)
        cli(f"{FIT} --model.lr 0.01 {INTO} {name}")


def test_an_output_keeps_its_mode_and_its_link(cli, people):
    cli(f"{FIT} {INTO} run")
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    cli("predict --ckpt_path run --input people.csv --output link.csv")
    assert Path("link.csv").is_symlink() and Path("private.csv").read_text().startswith(
        "prediction"
    )
    assert stat.S_IMODE(Path("private.csv").stat().st_mode) == 0o600
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    cli("sample --ckpt_path run --count 1 --steps 1 --output pipe")
    assert os.read(reader, 6) == b"height" and Path("pipe").is_fifo()
    os.close(reader)


@pytest.mark.parametrize("folder", ["a#b", "a?b", "a%41", "é b"])
def test_a_sweep_keeps_its_database_in_its_folder(folder, cli):
    line = "sweep --config pendigits/ls_rbm --model.epochs 1 --finetune.epochs 1"
    cli(f"{line} --sweep.space.model.lr [0.1]", INTO, folder)
    assert "1 finished" in cli("sweep", INTO, folder)
    assert [path.name for path in Path().iterdir()] == [folder]
    assert Path(folder, "optuna.db").stat().st_size


def test_a_copied_checkpoint_replaces_nothing_but_its_own_run(cli, refused, people):
    cli(f"{FIT} {INTO} run")
    cli(f"{FIT} --model.lr 0.0003 {INTO} other")
    Path("notes").mkdir()
    write("notes/metrics.csv", "mine")
    for folder in ("other", "notes", "run"):
        shutil.copy("run/last.ckpt", f"{folder}/copy.ckpt")
    before = contents()
    for folder in ("other", "notes"):
        assert "of another run" in refused(f"fit --ckpt_path {folder}/copy.ckpt")
    assert before.items() <= contents().items()
    cli("fit --ckpt_path run/copy.ckpt")
    Path("notes/latest.ckpt").symlink_to("../run/last.ckpt")
    cli("fit --ckpt_path notes/latest.ckpt --finetune.epochs 2")
    assert Path("run/model.ckpt").read_bytes() != before[Path("run/model.ckpt")]
    assert not Path("notes/model.ckpt").exists()


def test_the_data_of_an_earlier_run_and_data_that_has_moved_are_guarded(cli, refused, people):
    people.drop(columns="group").to_csv("plain.csv", index=False)
    cli(f"fit --config table/rbm {QUICK} --data.path plain.csv {INTO} first")
    flags = "--data.path people.csv --data.label group --finetune.start_from first"
    cli(f"fit --config table/classifier {flags} --finetune.epochs 1 {INTO} run")
    assert "would overwrite" in refused("sample --ckpt_path run --output plain.csv")
    Path("moved").mkdir()
    shutil.move("people.csv", "moved")
    assert "moved from" in refused("sample --ckpt_path run --output moved/people.csv")


def test_a_sweep_outlives_a_run_in_its_folder_and_a_damaged_one_is_refused(cli, refused, people):
    cli(f"sweep {FIT[4:]} --sweep.space.model.lr [0.001,0.002] {INTO} s")
    cli(f"fit --config s/best.yaml {INTO} s")
    assert "2 finished" in cli(f"sweep {INTO} s")
    with Path("s/optuna.db").open("r+b") as file:
        file.seek(4096)
        file.write(bytes(4096))
    assert "Cannot open s/optuna.db" in refused(f"sweep {INTO} s")


def test_outputs_go_home_with_a_tilde_and_replace_a_link_that_loops(cli, people, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    cli(f"{FIT} {INTO} run")
    Path("loop.csv").symlink_to("loop.csv")
    for name in ("~/p.csv", "loop.csv"):
        cli(f"predict --ckpt_path run --input people.csv --output={name}")
    assert Path("home/p.csv").read_text() == Path("loop.csv").read_text()


def test_a_run_of_one_column_is_reported_and_resumed_beside_an_edited_config(cli, refused):
    write("t.csv", "a", *(f"{n}.5" for n in range(40)))
    cli(f"fit --config table/rbm {QUICK} --data.path t.csv {INTO} run")
    cli("report run")
    assert "Filters" in Path("run/report.html").read_text()
    write("run/config.yaml", "trainer: 5")
    assert "must hold settings" in refused("fit --ckpt_path run/last.ckpt")
    write("run/config.yaml", "trainer:")
    assert "Nothing is left" in cli("fit --ckpt_path run/last.ckpt")
