"""A stack of RBMs, with the classifier fine-tuned from it."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from rbmlab.core.labels import LABEL, LabelBlock, code_scores, hidden_activity, label_block
from rbmlab.core.rbm import RBM, Visible
from rbmlab.errors import RbmlabError

BELOW = "below"
"""The name of the block through which a layer sees the one below."""


class DBN(nn.Module):
    """RBMs, each on the mean activity of the one below. Only the top one can have a label."""

    def __init__(self, rbms: Sequence[RBM]) -> None:
        super().__init__()
        self.layers = list(rbms)
        self.rbms = nn.ModuleList(rbms)
        self.network: nn.Sequential | None = None

    @property
    def label(self) -> LabelBlock | None:
        return label_block(self.layers[-1])

    @property
    def classifies(self) -> bool:
        return self.network is not None or self.label is not None

    def from_data(self, data: Mapping[str, Tensor]) -> Visible:
        """Preprocessed rows as values of the first layer's blocks."""
        blocks = self.layers[0].blocks
        return {name: blocks[name].units.from_data(values) for name, values in data.items()}

    def to_data(self, visible: Visible) -> dict[str, Tensor]:
        """The inverse of `from_data`, without any label."""
        blocks = self.layers[0].blocks
        return {k: blocks[k].units.to_data(v) for k, v in visible.items() if k != LABEL}

    def input_of(self, layer: int, visible: Visible) -> Visible:
        """What the RBM at index `layer` sees of the first layer's rows."""
        for rbm in self.layers[:layer]:
            visible = {BELOW: rbm.phase(visible).activity}
        return visible

    def features(self, visible: Visible, labels: Tensor | None = None) -> Tensor:
        """The top RBM's mean activity. Give `labels` for training rows only."""
        return hidden_activity(self.layers[-1], self.input_of(-1, visible), labels)

    def logits(self, visible: Visible) -> Tensor:
        """Class scores from the fine-tuned network or, without one, from the label block."""
        if self.network is not None:
            logits: Tensor = self.network(side_by_side(visible))
            return logits
        if self.label is None:
            raise RbmlabError("This model cannot classify: it has no fine-tuning or label block.")
        return code_scores(self.layers[-1], self.input_of(-1, visible), self.label.codes)


def side_by_side(visible: Visible) -> Tensor:
    """The blocks as one matrix, which is what the fine-tuned network takes."""
    blocks = list(visible.values())
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks, -1)
