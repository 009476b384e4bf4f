"""Which settings may change when a run resumes: those that have not yet had their effect."""

from dataclasses import asdict

from rbmlab.config import Config, differences
from rbmlab.data.module import DataModule
from rbmlab.errors import require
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
