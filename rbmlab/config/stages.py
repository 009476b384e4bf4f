"""The one order of stages, and which settings may change on the way."""

from dataclasses import asdict

from rbmlab.config.finetuning import FINETUNE, FinetuningSettings, Tuning
from rbmlab.config.layers import layer_stages
from rbmlab.config.merging import PlainConfig, differences
from rbmlab.config.optimisation import Optimisation
from rbmlab.config.pretraining import PretrainingSettings
from rbmlab.errors import require

_ARCHITECTURE = ("machine", "hidden_sizes", "visible_units", "label", "word_dropout")
_FREE_WITHIN_A_STAGE = (
    *("epochs", "auto_epochs", "lr", "schedule", "schedule_args", "max_grad_norm", "trainer"),
    *("centred", "dropout", "input_dropout", "label_smoothing", "penalty.strength"),
)


FORMER_DEFAULTS = {
    "model": ("epochs", "lr", "schedule", "centred", "bias_from_data", "init_std"),
    FINETUNE: ("epochs", "auto_epochs", "lr", "schedule"),
}
"""The settings whose defaults were others before checkpoint format 10."""


def as_begun(config: PlainConfig) -> PlainConfig:
    """What such a run stored of them, which holds on resuming for any that is not given."""
    sections = filter(config.get, FORMER_DEFAULTS)
    return {name: {key: config[name][key] for key in FORMER_DEFAULTS[name]} for name in sections}


def checked_sections(config: PlainConfig) -> PlainConfig:
    """The sections `model` and `finetune`, with every setting written out."""
    tuning = config.get(FINETUNE)
    return {
        "model": PretrainingSettings(**config["model"]).config,
        FINETUNE: None if tuning is None else FinetuningSettings(**tuning).config,
    }


def stages_of(config: PlainConfig) -> dict[str, Optimisation]:
    """Each stage's settings by its name, in the order of training."""
    tuning = {FINETUNE: Tuning(**config[FINETUNE])} if config.get(FINETUNE) else {}
    return {**layer_stages(config["model"]), **tuning}


def refuse_changes(
    old: PlainConfig, new: PlainConfig, stage: str, updates: int, moved: list[str]
) -> None:
    """Refuse any difference that can no longer take effect, other than in the keys `moved`."""
    late = [
        key
        for key in differences(old, new)
        if key.partition(".")[0] in ("data", "seed_everything")
        and not key.startswith((*moved, "data.test_options"))
    ]
    late += [f"model.{key}" for key in _ARCHITECTURE if old["model"][key] != new["model"][key]]
    before, after = ({k: asdict(v) for k, v in stages_of(own).items()} for own in (old, new))
    reached = list(before).index(stage)
    late += [] if stage in after else [stage]
    for number, name in enumerate(before):
        for key in differences(before[name], after.get(name, before[name])):
            free = number > reached or (number == reached and updates == 0)
            free |= number == reached and key.startswith(_FREE_WITHIN_A_STAGE)
            if not free or key.startswith(("hidden_units", "offset")):
                late.append(f"{key} of {name}")
    layer = "2" if stage == FINETUNE else stage.removeprefix("layer")
    require(
        not late,
        f"A run that has reached {stage} cannot change {', '.join(late)}. "
        f"To change one layer, write --model.layers.{layer}.epochs; or start a new run from "
        "config.yaml.",
    )
