"""Binned tables of format 9, which had a field for each column and no relations, rules or gaps."""

from typing import Any

import torch
from torch import Tensor

Stored = dict[str, Any]


def upgraded_table(encoder: Stored) -> Stored:
    """A table's encoder, as that of its own kind if it has `bins`."""
    encoder = dict(encoder)
    if not (binned := encoder.pop("bins", None)):
        return encoder
    group, fields = encoder["groups"]["categorical"], {}
    shares = group["fill"].double().clamp(min=1e-12).split(group["units"]["init_args"]["sizes"])
    for name, masses in zip(group["columns"], shares, strict=True):
        indices = torch.arange(len(masses)).double()[:, None].repeat(1, 2)
        old = binned.get(name) or {"quantiles": indices, "origin": 0.0, "step": 1.0, "decimals": 0}
        fields[name] = (
            "Field",
            {"bins": {"plain": _bins(old, masses)}, "is_ordered": name in binned},
        )
    return encoder | {"kind": "bins", "coding": ("Coding", {"fields": fields}), "identifiers": {}}


def _bins(old: Stored, masses: Tensor) -> tuple[str, Stored]:
    """Each bin had evenly spaced quantiles, between which its pieces lie."""
    quantiles = old["quantiles"]
    pieces = quantiles.shape[1] - 1
    return "Bins", {
        "owners": torch.arange(len(masses)).repeat_interleave(pieces),
        "lows": quantiles[:, :-1].flatten(),
        "highs": quantiles[:, 1:].flatten(),
        "masses": masses.repeat_interleave(pieces),
        "grid": ("Grid", {key: old[key] for key in ("origin", "step", "decimals")}),
    }
