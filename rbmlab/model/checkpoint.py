"""The checkpoint file: tensors and plain values only, opened without running anything in it."""

import io
import os
import zipfile
from pathlib import Path
from typing import Any, cast

import torch

from rbmlab import __version__, registry
from rbmlab.config.config import Config
from rbmlab.config.merging import PlainConfig, stored_trainer
from rbmlab.errors import RbmlabError, require
from rbmlab.files import write_bytes
from rbmlab.migrations.checkpoint import upgraded_checkpoint
from rbmlab.model.paths import restore_folders

FORMAT_VERSION = 10
MODEL, LAST = "model.ckpt", "last.ckpt"

Checkpoint = dict[str, Any]
PathLike = str | os.PathLike[str]


def _specs(content: Checkpoint) -> list[tuple[str | None, Any]]:
    """Those that name a class. A layer's own may give only arguments, for the section's class."""
    found = [*registry.specs_in(content["config"]), *registry.specs_in(content["plan"], "units")]
    return [(group, spec) for group, spec in found if spec["class_path"] is not None]


def _named(content: Checkpoint) -> set[tuple[str | None, str]]:
    return {(group, spec["class_path"]) for group, spec in _specs(content)}


def stamped(content: Checkpoint) -> Checkpoint:
    """`content` with the format version and the package of each registered name in it."""
    packages = {
        f"{group}/{name}": registry.package_of(group, name)
        for group, name in _named(content)
        if group
    }
    stamp = {"format_version": FORMAT_VERSION, "rbmlab_version": __version__, "packages": packages}
    return stamp | content


def write_checkpoint(path: PathLike, checkpoint: Checkpoint) -> None:
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    write_bytes(Path(path), buffer.getbuffer())


def checkpoint_path(path: PathLike, names: tuple[str, ...] = (MODEL,)) -> Path:
    """`path` itself or, for a run folder, the first of `names` in it."""
    path = Path(path).expanduser()
    found = next((file for file in (path, *(path / n for n in names)) if file.is_file()), None)
    if found is None:
        last = path / LAST
        require(
            not last.is_file(),
            f"The run in {path} has no finished model. Resume it with `rbmlab fit --ckpt_path "
            f"{last}`, or name that file to open it as it was last saved.",
        )
        raise RbmlabError(f"There is no checkpoint at {path}.")
    # A link to a run's checkpoint stands for that run, and not for the folder of the link.
    return (
        found.resolve() if found.is_symlink() and found.resolve().name in (MODEL, LAST) else found
    )


def _verify(path: Path) -> None:
    """Check a file of `torch.save` against its own checksums, which `torch.load` does not read."""
    try:
        with zipfile.ZipFile(path) as archive:
            # torch can be told to write no checksums.
            broken = any(own.CRC for own in archive.infolist()) and archive.testzip()
    except PermissionError:
        raise
    except Exception as error:
        raise _unreadable(path) from error
    require(not broken, f"{path} is damaged: it fails its checksums. Restore it from a copy.")


def _unreadable(path: Path) -> RbmlabError:
    return RbmlabError(
        f"{path} cannot be opened: it is truncated, damaged or not an rbmlab checkpoint."
    )


def read_verified(path: Path) -> Any:
    _verify(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise _unreadable(path) from error


def read_checkpoint(path: PathLike) -> Checkpoint:
    """The content of a checkpoint, once its format and every class that it names are known."""
    path = checkpoint_path(path)
    checkpoint = opened(read_verified(path), path)
    restore_folders(checkpoint, path)
    return checkpoint


def opened(checkpoint: Any, path: object) -> Checkpoint:
    """What was read from `path`, checked and in today's format."""
    foreign = f"{path} is not an rbmlab checkpoint."
    require(isinstance(checkpoint, dict) and type(checkpoint.get("format_version")) is int, foreign)
    require(
        checkpoint["format_version"] not in range(2, 9),
        f"{path} has format version {checkpoint['format_version']}, which no release wrote.",
    )
    require(
        checkpoint["format_version"] <= FORMAT_VERSION,
        f"{path} has format version {checkpoint['format_version']}, and this rbmlab reads up to "
        f"{FORMAT_VERSION}. Upgrade rbmlab.",
    )
    sections = ("config", "plan", "packages", "schema", "state_dict")
    require(all(isinstance(checkpoint.get(key), dict) for key in sections), foreign)
    try:
        checkpoint = upgraded_checkpoint(checkpoint)
        checkpoint["config"] = _rebuilt(checkpoint, path)
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise RbmlabError(f"{path} is damaged: its settings are not valid ({error}).") from error
    return cast(Checkpoint, checkpoint)


def _rebuilt(checkpoint: Checkpoint, path: object) -> PlainConfig:
    """The config as our own classes write it, so that no parser meets a name of the file's choice.

    This also gives a setting that is newer than the file its default. The data's arguments are
    left to `registry.full_spec` in whoever reads the data, since data modules import Lightning.
    """
    config = checkpoint["config"]
    for section in filter(None, (config, config["finetune"])):
        section["trainer"] = stored_trainer(section["trainer"])
    for group, name in _named(checkpoint):
        if group is None or name not in registry.names(group) or _replaced(checkpoint, group, name):
            raise RbmlabError(f"{path} needs {name!r}, {_cure(checkpoint, f'{group}/{name}')}")
    return Config.parse(config).plain()


def _replaced(checkpoint: Checkpoint, group: str, name: str) -> bool:
    """Whether the name was a plugin's, which is gone, and would now give a built-in."""
    was_ours = checkpoint["packages"].get(f"{group}/{name}", "rbmlab") == "rbmlab"
    return not was_ours and registry.is_built_in(group, name)


def _cure(checkpoint: Checkpoint, key: str) -> str:
    if key not in checkpoint["packages"]:
        return "which is not a registered name. Checkpoints may name nothing else."
    if package := checkpoint["packages"][key]:
        return f"from the package {package}, which is not installed. Install it."
    return "which was given to rbmlab.register. Register it again first, or put it in a package."
