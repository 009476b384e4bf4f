"""A class label as one more visible block."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from rbmlab.core.blocks import Block
from rbmlab.core.rbm import RBM, Visible
from rbmlab.core.units import Bernoulli, Categorical
from rbmlab.errors import require, require_choice, require_non_negative, require_positive

LABEL = "label"
UNLABELLED = -1
CODES_AT_ONCE = 8


@dataclass(frozen=True)
class Label:
    """The label block of the top layer.

    Args:
        code: `one_hot`, or `binary`: the class number, from 1, on Bernoulli units.
        bits: The length of a binary code; by default the shortest that holds every class.
        weight: A factor on the label's coupling to the hidden units, in both directions. Raise it
            for text, since a hundred words swamp a few label units.
        generative: The weight of -log p(row, class) in the loss.
        discriminative: The weight of -log p(class | row) in the loss.
            Training with both is called hybrid.
        unknown: How a row without a label is encoded: `infer` averages the hidden activity over
            p(class | row), and `zero` leaves the label units at zero.
        optional: Leave the block out, and do not refuse, if the data has no labels.
    """

    code: Literal["one_hot", "binary"] = "one_hot"
    bits: int | None = None
    weight: float = 1.0
    generative: float = 1.0
    discriminative: float = 0.0
    unknown: Literal["infer", "zero"] = "infer"
    optional: bool = False

    def __post_init__(self) -> None:
        require_choice("label code", self.code, ["one_hot", "binary"])
        require_choice("label.unknown", self.unknown, ["infer", "zero"])
        require_positive(weight=self.weight, bits=self.bits)
        require_non_negative(generative=self.generative, discriminative=self.discriminative)
        require(self.generative or self.discriminative, "generative and discriminative are both 0.")
        require(self.bits is None or self.code == "binary", "label.bits needs the code binary.")
        require(self.bits is None or self.bits <= 16, "label.bits must be 16 or fewer.")

    def codes(self, classes: int) -> Tensor:
        """Each class's values on the label units: [classes, units]."""
        if self.code == "one_hot":
            return torch.eye(classes)
        needed = classes.bit_length()
        bits = self.bits or needed
        require(
            bits >= needed,
            f"{bits} bits cannot code {classes} classes, since all zeros means no label. "
            f"Set label.bits to {needed} or more.",
        )
        numbers = torch.arange(1, classes + 1)[:, None]
        return ((numbers >> torch.arange(bits - 1, -1, -1)) & 1).float()


class LabelBlock(Block):
    """The label's units, with the code of each class."""

    codes: Tensor
    is_plain = True

    def __init__(self, settings: Label, classes: int, hidden_size: int) -> None:
        codes = settings.codes(classes)
        units = Categorical() if settings.code == "one_hot" else Bernoulli()
        super().__init__(units, codes.shape[1], hidden_size, settings.weight)
        self.settings = settings
        self.register_buffer("codes", codes, persistent=False)


def label_block(rbm: RBM) -> LabelBlock | None:
    block = rbm.blocks.get(LABEL)
    return block if isinstance(block, LabelBlock) else None


def with_label(rbm: RBM, visible: Visible, labels: Tensor) -> Visible:
    """The rows with any label block, which is NaN where the class is unknown or unseen."""
    if (block := label_block(rbm)) is None:
        return visible
    unknown = torch.full_like(block.codes[:1], torch.nan)
    return visible | {LABEL: torch.cat([block.codes, unknown])[labels]}


def posterior(rbm: RBM, field: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
    """Try each of `codes` on the hidden field of unlabelled rows.

    Returns the field under each code, [..., rows, codes, hidden], and the terms of -F(row, code)
    that depend on the code, [..., rows, codes], whose softmax is p(code | row).
    """
    block = rbm.blocks[LABEL]
    fields = field.unsqueeze(-2) + block.up(codes)
    return fields, codes @ block.bias + rbm.hidden.log_partition(fields)


def code_scores(rbm: RBM, visible: Visible, codes: Tensor) -> Tensor:
    """`posterior`'s scores, without holding every code's field at once."""
    field = rbm.hidden_field(visible)
    # Filled in place: small chunks kept between the large fields would fragment the heap.
    partitions = field.new_empty(*field.shape[:-1], len(codes))
    for number, fields in enumerate(_fields_by_code(rbm, field, codes)):
        start = number * CODES_AT_ONCE
        partitions[..., start : start + CODES_AT_ONCE] = rbm.hidden.log_partition(fields)
    return codes @ rbm.blocks[LABEL].bias + partitions


def _fields_by_code(rbm: RBM, field: Tensor, codes: Tensor) -> Iterator[Tensor]:
    for shifts in rbm.blocks[LABEL].up(codes).split(CODES_AT_ONCE, -2):
        yield field.unsqueeze(-2) + shifts


def hidden_activity(rbm: RBM, visible: Visible, labels: Tensor | None = None) -> Tensor:
    """The mean hidden activity of rows that lack the label block, given any known `labels`."""
    block, field = label_block(rbm), rbm.hidden_field(visible)
    if block is None or block.settings.unknown == "zero":
        inferred = rbm.hidden.mean(field)
    else:
        chunks = code_scores(rbm, visible, block.codes).softmax(-1).split(CODES_AT_ONCE, -1)
        inferred = torch.zeros_like(field)
        for weights, fields in zip(chunks, _fields_by_code(rbm, field, block.codes), strict=True):
            inferred = inferred + (weights.unsqueeze(-2) @ rbm.hidden.mean(fields)).squeeze(-2)
    if block is None or labels is None:
        return inferred
    known = rbm.hidden.mean(field + block.up(block.codes)[labels.clamp(min=0)])
    return torch.where(labels[..., None] == UNLABELLED, inferred, known)


def with_likeliest_label(rbm: RBM, visible: Visible) -> Visible:
    if (label := label_block(rbm)) is None:
        return visible
    return visible | {LABEL: label.codes[code_scores(rbm, visible, label.codes).argmax(-1)]}
