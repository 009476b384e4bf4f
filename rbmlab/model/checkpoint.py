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


def _class_names(content: Checkpoint) -> set[tuple[str | None, str]]:
    """Each class that it names, with its group. A layer's spec may give arguments and no class."""
    specs = [*registry.specs_in(content["config"]), *registry.specs_in(content["plan"], "units")]
    return {(group, spec["class_path"]) for group, spec in specs if spec["class_path"] is not None}


def stamped(content: Checkpoint) -> Checkpoint:
    """`content` with the format version and the package of each registered name in it."""
    packages = {
        f"{group}/{name}": registry.package_of(group, name)
        for group, name in _class_names(content)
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
    for file in path, *(path / name for name in names):
        if file.is_file():
            # A link to a run's checkpoint stands for that run, and not for the folder of the link.
            links_to_run = file.is_symlink() and file.resolve().name in (MODEL, LAST)
            return file.resolve() if links_to_run else file
    require(
        not (path / LAST).is_file(),
        f"The run in {path} has no finished model. Resume it with `rbmlab fit --ckpt_path "
        f"{path / LAST}`, or name that file to open it as it was last saved.",
    )
    raise RbmlabError(f"There is no checkpoint at {path}.")


def read_verified(path: Path) -> Any:
    """Load a file of `torch.save` that passes its checksums, which `torch.load` does not read."""
    try:
        with zipfile.ZipFile(path) as archive:
            has_checksums = any(member.CRC for member in archive.infolist())  # torch may write none
            if not (has_checksums and archive.testzip()):
                return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:
        raise RbmlabError(
            f"{path} cannot be opened: it is truncated, damaged or not an rbmlab checkpoint."
        ) from error
    raise RbmlabError(f"{path} is damaged: it fails its checksums. Restore it from a copy.")


def read_checkpoint(path: PathLike) -> Checkpoint:
    """The content of a checkpoint, once its format and every class that it names are known."""
    path = checkpoint_path(path)
    checkpoint = checked_checkpoint(read_verified(path), path)
    restore_folders(checkpoint, path)
    return checkpoint


def checked_checkpoint(checkpoint: Any, path: object) -> Checkpoint:
    """What was read from `path`, checked and in today's format."""
    foreign = f"{path} is not an rbmlab checkpoint."
    require(isinstance(checkpoint, dict) and type(checkpoint.get("format_version")) is int, foreign)
    version = checkpoint["format_version"]
    require(
        version not in range(2, 9), f"{path} has format version {version}, which no release wrote."
    )
    require(
        version <= FORMAT_VERSION,
        f"{path} has format version {version}, and this rbmlab reads up to {FORMAT_VERSION}. "
        "Upgrade rbmlab.",
    )
    sections = ("config", "plan", "packages", "schema", "state_dict")
    require(all(isinstance(checkpoint.get(key), dict) for key in sections), foreign)
    try:
        checkpoint = upgraded_checkpoint(checkpoint)
        checkpoint["config"] = _checked_config(checkpoint, path)
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise RbmlabError(f"{path} is damaged: its settings are not valid ({error}).") from error
    return cast(Checkpoint, checkpoint)


def _checked_config(checkpoint: Checkpoint, path: object) -> PlainConfig:
    """The config as `Config` writes it, so that no parser meets a name of the file's choice.

    This also gives a setting that is newer than the file its default. The data's arguments are
    left to `registry.full_spec` in whoever reads the data, since data modules import Lightning.
    """
    config = checkpoint["config"]
    for section in filter(None, (config, config["finetune"])):
        section["trainer"] = stored_trainer(section["trainer"])
    packages = checkpoint["packages"]
    for group, name in _class_names(checkpoint):
        key = f"{group}/{name}"
        is_known = group is not None and name in registry.names(group)
        # A plugin that is gone may have had the name of a built-in.
        was_plugin = packages.get(key, "rbmlab") != "rbmlab"
        if not is_known or (was_plugin and registry.is_built_in(str(group), name)):
            raise RbmlabError(f"{path} needs {name!r}, {_cure(packages, key)}")
    return Config.parse(config).plain()


def _cure(packages: dict[str, str | None], key: str) -> str:
    if key not in packages:
        return "which is not a registered name. Checkpoints may name nothing else."
    if packages[key]:
        return f"from the package {packages[key]}, which is not installed. Install it."
    return "which was given to rbmlab.register. Register it again first, or put it in a package."
