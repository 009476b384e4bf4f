"""Which settings may change when a run resumes: those that have not yet had their effect."""

from dataclasses import asdict
from pathlib import Path

from rbmlab.config import Config, differences
from rbmlab.data.module import DataModule
from rbmlab.errors import RbmlabError, require
from rbmlab.training import folder as files
from rbmlab.training.checkpoint import Checkpoint, read_checkpoint
from rbmlab.training.finetuning import FINETUNE
from rbmlab.training.layers import layers_of
from rbmlab.training.progress import Progress

EVALUATION_KEYS = ("model.likelihood", "model.ais_chains", "model.ais_steps")

_ARCHITECTURE = ("hidden_sizes", "visible_units", "label", "word_dropout")
_FREE_WITHIN_A_STAGE = (
    *("epochs", "auto_epochs", "lr", "schedule", "schedule_args", "max_grad_norm", "trainer"),
    *("centred", "dropout", "input_dropout", "label_smoothing", "penalty.strength"),
)


def _by_stage(config: Config) -> dict[str, Config]:
    layers = {f"layer{n + 1}": asdict(layer) for n, layer in enumerate(layers_of(config["model"]))}
    return layers | {FINETUNE: config["finetune"] or {}}


def refuse_changes(old: Config, new: Config, data: DataModule, progress: Progress) -> None:
    """Refuse any difference between two configs that can no longer take effect."""
    moved = (*data.free_keys(), "data.test_options")
    late = [
        key
        for key in differences(old, new)
        if key.partition(".")[0] in ("data", "seed_everything") and not key.startswith(moved)
    ]
    late += [f"model.{key}" for key in _ARCHITECTURE if old["model"][key] != new["model"][key]]
    before, after = _by_stage(old), _by_stage(new)
    reached = list(before).index(progress.stage)
    for number, stage in enumerate(before):
        for key in differences(before[stage], after.get(stage, before[stage])):
            free = number > reached or (number == reached and progress.updates == 0)
            free |= number == reached and key.startswith(_FREE_WITHIN_A_STAGE)
            if not free or key.startswith("hidden_units"):
                late.append(f"{key} of {stage}")
    require(
        not late,
        f"A run that has reached {progress.stage} cannot change {', '.join(late)}. "
        "To change one layer, write --model.layers.2.epochs; or start a new run from config.yaml.",
    )


def refuse_foreign_folder(path: Path, checkpoint: Checkpoint) -> None:
    """Refuse to resume a copied checkpoint over files that are not its own run's."""
    others = [path.with_name(name) for name in (files.LAST, files.MODEL) if name != path.name]
    others = [other for other in others if other.exists()]
    foreign = [other.name for other in others if _is_of_another_run(other, checkpoint)]
    if not others and path.name != files.LAST:
        foreign = [n for n in (*files.RUN_FILES, files.REPORT) if path.with_name(n).exists()]
    require(
        not foreign,
        f"Resuming {path} would replace {', '.join(foreign)} beside it, of another run. Move the "
        "checkpoint to a folder of its own.",
    )


def _is_of_another_run(path: Path, checkpoint: Checkpoint) -> bool:
    try:
        other = read_checkpoint(path)
    except RbmlabError:  # a damaged file is what a copy is kept for
        return False
    pair = checkpoint, other
    digests = {own["schema"]["fingerprint"] for own in pair}
    beginnings = {repr(own["history"][0]) for own in pair if own["history"]}
    return other["plan"] != checkpoint["plan"] or len(digests) > 1 or len(beginnings) > 1
