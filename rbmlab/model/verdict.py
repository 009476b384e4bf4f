"""What a model was found unfit for at the end of its pretraining, and so refuses."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rbmlab.errors import require

SAMPLE, IMPUTE, SCORE, COPIES = "sample", "impute", "score", "copies"
_RECIPES = {SAMPLE: "table/synthetic", IMPUTE: "table/rbm", SCORE: "table/rbm"}


@dataclass
class Verdict:
    faults: dict[str, str] = field(default_factory=dict)
    """The evidence, for each job that it does worse than independent columns, and for copying."""
    calibration: dict[str, dict[int, Tensor]] = field(default_factory=dict)
    """By block and unit, the knots that map the samples' quantiles to the data's: [2, knots]."""
    held_out_scores: list[float] = field(default_factory=list)
    """The sorted anomaly scores of validation rows, in a model without a cell model."""

    def require_fit_for(self, job: str, recipe: str | None = None) -> None:
        require(
            job not in self.faults,
            f"This model cannot {job}: it does worse than one that takes all columns for "
            f"independent ({self.faults.get(job)}). Train with --config {recipe or _RECIPES[job]}, "
            "and its own number of epochs.",
        )

    def require_no_copies(self) -> None:
        require(
            COPIES not in self.faults,
            f"This model would give its training rows away: {self.faults.get(COPIES)}. So it is "
            "neither saved as finished nor sampled. Give it more rows, fewer epochs (model.epochs "
            "auto) or fewer hidden units; or, if the rows are no secret, set data.public to true.",
        )


def calibrated(
    blocks: dict[str, Tensor], calibration: dict[str, dict[int, Tensor]]
) -> dict[str, Tensor]:
    """Samples with some numbers moved to the data's quantiles. Their order stays."""
    blocks = dict(blocks)
    for name, units in calibration.items():
        blocks[name] = blocks[name].clone()
        for unit, knots in units.items():
            moved = np.interp(blocks[name][:, unit].cpu().numpy(), *knots.numpy())
            blocks[name][:, unit] = torch.from_numpy(moved).to(blocks[name].device)
    return blocks
