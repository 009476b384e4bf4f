"""A whole config, checked."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from rbmlab import registry
from rbmlab.config.changes import Until, free_in_test, until_of
from rbmlab.config.finetuning import FINETUNE, FinetuningConfig
from rbmlab.config.merging import PlainConfig, Spec, as_spec, differences, stored_trainer
from rbmlab.config.optimisation import Optimisation
from rbmlab.config.pretraining import PretrainingConfig
from rbmlab.errors import RbmlabError, require, require_choice, require_non_negative

SECTIONS = ("seed_everything", "data", "model", "finetune", "trainer", "save_every")


@contextmanager
def checking_settings() -> Iterator[None]:
    """Turn a constructor's TypeError into a message about settings."""
    try:
        yield
    except TypeError as error:
        raise RbmlabError(f"A setting is unknown or has the wrong type: {error}") from error


@dataclass(frozen=True)
class Config:
    """All that decides what a run trains."""

    data: Spec
    model: PretrainingConfig
    finetune: FinetuningConfig | None = None
    trainer: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    save_every: float = 60.0

    def __post_init__(self) -> None:
        require_non_negative(seed=self.seed, save_every=self.save_every)
        require(self.stages, "The machine has no stage to train.")

    @classmethod
    def parse(cls, plain: PlainConfig) -> Self:
        """From plain values. The data's arguments wait for its module, which imports Lightning."""
        for section in plain:
            require_choice("section of the config:", section, SECTIONS)
        trainer, finetune = plain.get("trainer", {}), plain.get(FINETUNE)
        require(isinstance(trainer, dict), "`trainer` must hold settings.")
        with checking_settings():
            return cls(
                as_spec(plain["data"]),
                PretrainingConfig(**plain.get("model", {})),
                None if finetune is None else FinetuningConfig(**finetune),
                trainer,
                plain.get("seed_everything", cls.seed),
                plain.get("save_every", cls.save_every),
            )

    def plain(self) -> PlainConfig:
        """As a checkpoint holds it: without devices, loggers and callbacks."""
        return {
            "seed_everything": self.seed,
            "data": copy.deepcopy(self.data),
            "model": self.model.plain(),
            FINETUNE: self.finetune and self.finetune.plain(),
            "trainer": stored_trainer(self.trainer),
        }

    def written(self) -> PlainConfig:
        """As config.yaml holds it: with all of the trainer's settings but objects of Python."""
        plain: PlainConfig = self.plain() | {
            "trainer": _writable(self.trainer),
            "save_every": self.save_every,
        }
        if self.finetune:
            plain[FINETUNE]["trainer"] = _writable(self.finetune.trainer or {})
        return plain

    def stored(self) -> Self:
        """Less what a checkpoint does not hold."""
        finetune = self.finetune and FinetuningConfig(**self.finetune.plain())
        return replace(self, finetune=finetune, trainer=stored_trainer(self.trainer))

    def with_full_data(self) -> Self:
        return replace(self, data=registry.full_spec("datamodules", self.data))

    @cached_property
    def stages(self) -> dict[str, Optimisation]:
        """Each stage's settings by its name, in the order of training."""
        return {**self.model.stages, **({FINETUNE: self.finetune} if self.finetune else {})}

    def trainer_of(self, stage: str) -> dict[str, Any]:
        return self.trainer | (getattr(self.stages[stage], "trainer", None) or {})

    @property
    def _data_class(self) -> type:
        return registry.get("datamodules", self.data["class_path"])

    def until(self, key: str) -> Until:
        """Until when the setting with that dotted key may change."""
        section, _, rest = key.partition(".")
        if section == "data":
            return until_of(self._data_class, rest, Until.RUN_START)
        if section in ("model", FINETUNE):
            cls = PretrainingConfig if section == "model" else FinetuningConfig
            return until_of(cls, rest, Until.STAGE_START)
        return Until.RUN_START if section == "seed_everything" else Until.ALWAYS

    @property
    def free_in_test(self) -> list[str]:
        sections = {"model": PretrainingConfig, "data": self._data_class}
        return [f"{name}.{key}" for name, cls in sections.items() for key in free_in_test(cls)]

    def late_changes(
        self, new: "Config", passed: Until, by_stage: Mapping[str, Until] | None = None
    ) -> list[str]:
        """The keys in which `new` differs too late, once that moment, or a stage's own, is past."""
        late = [key for key in differences(self.plain(), new.plain()) if self.until(key) <= passed]
        for name, before in self.stages.items():
            for key in differences(before.plain(), new.stages.get(name, before).plain()):
                whole = f"{before.section}.{key}"
                if whole not in late and self.until(whole) <= (by_stage or {}).get(name, passed):
                    late.append(f"{key} of {name}")
        return late

    def check_changes(self, new: "Config", stage: str, updates: int) -> None:
        """Refuse what can no longer take effect in a run that has made `updates` in a stage."""
        names = [*self.stages]
        by_stage = dict.fromkeys(names[: names.index(stage)], Until.STAGE_END)
        by_stage[stage] = Until.STAGE_START if updates else Until.RUN_START
        late = self.with_full_data().late_changes(new, Until.RUN_START, by_stage)
        late += [] if stage in new.stages else [stage]
        layer = "2" if stage == FINETUNE else stage.removeprefix("layer")
        require(
            not late,
            f"A run that has reached {stage} cannot change {', '.join(late)}. "
            f"To change one layer, write --model.layers.{layer}.epochs; or start a new run from "
            "config.yaml.",
        )


def _writable(settings: Mapping[str, Any]) -> dict[str, Any]:
    plain = {}
    for key, value in settings.items():
        with suppress(RbmlabError):
            plain[key] = registry.plain(value)
    return plain
