"""Where a run stands."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    """How far a stage has come, with all that it needs to go on, as a checkpoint stores it."""

    stage: str
    epoch: int = 0
    position: int = 0
    """The batches of this epoch that are done."""
    updates: int = 0
    earlier_updates: int = 0
    """Those of the stages before, so that the log has one axis."""
    stopped: bool = False
    """Whether EarlyStopping, or a review, ended the stage early."""
    losses: list[float | None] = field(default_factory=list)
    """Each finished epoch's monitored loss, from which the schedule is replayed."""
    optimizer: dict[int, Any] = field(default_factory=dict)
    ranks: list[dict[str, Any]] = field(default_factory=list)
    """Each rank's generator and chains."""
    stage_state: dict[str, Any] = field(default_factory=dict)
    """The stage's state: a penalty's in pretraining, and the best epoch so far in fine-tuning."""
    best: dict[str, Any] = field(default_factory=dict)
    """In pretraining, the best review so far, with its weights and each rank's chains."""
    failed: bool = False
    """Whether the last review failed."""
    rate: float = 1.0
    """What the reviews have multiplied the learning rate by."""
    centring: dict[str, Any] = field(default_factory=dict)
    gaps: dict[str, Any] = field(default_factory=dict)
    """By block, the values that the missing cells now have."""
    callbacks: dict[str, Any] = field(default_factory=dict)

    @property
    def step(self) -> int:
        """The updates of all stages so far."""
        return self.earlier_updates + self.updates

    def then(self, stage: str) -> "Progress":
        return Progress(stage, earlier_updates=self.step)
