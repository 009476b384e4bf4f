"""A classifier as a module that needs torch alone to run."""

import copy

import torch
from torch import Tensor, nn

from rbmlab.core.dbn import DBN, side_by_side
from rbmlab.data.columns import Columns
from rbmlab.data.matrix import Matrix
from rbmlab.errors import require
from rbmlab.training.model import Model


class Scaling(nn.Module):
    """(rows[:, columns] - shift) / scale."""

    columns: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, columns: list[int], shift: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns))
        self.register_buffer("shift", shift.float())
        self.register_buffer("scale", scale.float())

    def forward(self, rows: Tensor) -> Tensor:
        return (rows.flatten(1).index_select(1, self.columns) - self.shift) / self.scale


class Logits(nn.Module):
    """Preprocessed blocks side by side to class logits, in a given order."""

    def __init__(self, dbn: DBN, names: list[str], order: list[int]) -> None:
        super().__init__()
        blocks = dbn.layers[0].blocks
        self.sizes, self.order = {name: blocks[name].size for name in names}, order
        self.units = nn.ModuleDict({name: blocks[name].units for name in names})
        self.network = dbn.network
        self.dbn = dbn if dbn.network is None else None

    def forward(self, rows: Tensor) -> Tensor:
        parts = zip(self.sizes, rows.split(list(self.sizes.values()), 1), strict=True)
        visible = {name: self.units[name].from_data(part) for name, part in parts}  # type: ignore[operator]
        if self.dbn is not None:
            return self.dbn.logits(visible)[:, self.order]
        logits: Tensor = self.network(side_by_side(visible))  # type: ignore[misc]
        return logits[:, self.order]


def classifier_module(model: Model, raw: bool, order: list[int]) -> nn.Module:
    require(model.dbn.classifies, "This model was trained without labels, so it does not classify.")
    encoder = model.schema.encoder
    logits = Logits(copy.deepcopy(model.dbn), list(encoder.blocks()), order)
    if not raw:
        return logits.eval()
    scaling = None
    if isinstance(encoder, Matrix):
        scaling = Scaling(list(range(len(encoder.scale))), encoder.shift, encoder.scale)
    elif isinstance(encoder, Columns) and not encoder.categories:
        groups = encoder.groups.values()
        columns = [encoder.names.index(name) for group in groups for name in group["columns"]]
        scaling = Scaling(
            columns, *(torch.cat([g[key] for g in groups]) for key in ("shift", "scale"))
        )
    require(
        scaling is not None and model.schema.binarize != "threshold",
        "This model's preprocessing is more than scaling. Use "
        "to_torch(raw=False) on preprocess(X).",
    )
    return nn.Sequential(scaling, logits).eval()  # type: ignore[arg-type]
