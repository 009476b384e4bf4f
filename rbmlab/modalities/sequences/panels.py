"""The panels of a sequence family: its contacts, its units as logos, and its samples."""

from functools import cache
from typing import Any

import numpy as np
import torch
from matplotlib.collections import PathCollection
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D
from torch import Tensor

from rbmlab.data.prepare import Splits
from rbmlab.data.rows import Rows
from rbmlab.errors import RbmlabError, counted
from rbmlab.io.examples import Array, Examples
from rbmlab.modalities.sequences import families
from rbmlab.modalities.sequences.contacts import contact_scores, ranked_pairs
from rbmlab.modalities.sequences.encoder import ALPHABETS, alignment_in
from rbmlab.modalities.sequences.mutations import SCORES, substitutions
from rbmlab.modalities.sequences.statistics import pearson, site_statistics
from rbmlab.modalities.sequences.wild_type import GAP
from rbmlab.model import sampling
from rbmlab.model.model import Model
from rbmlab.report import plots
from rbmlab.report.panel import Panel, View
from rbmlab.report.panels import Panels
from rbmlab.warnings import withheld

LOGOS, LOGO_SITES = 8, 80
LEAST_SEPARATION = 5
SAMPLES, STEPS = 5000, 100
MOST_VALUES = 2**23
"""Of all samples, so that a long alignment gets fewer."""
MOST_POINTS, MOST_COMPARED = 20_000, 300

BLUE, ORANGE, GREEN, PURPLE, RED, _, BROWN, _ = plots.COLOURS
_RESIDUES = {"KRH": BLUE, "DE": RED, "STNQ": PURPLE, "C": GREEN, "FWY": BROWN, "GP": ORANGE}
_BASES = {"A": GREEN, "C": BLUE, "G": ORANGE, "TU": RED}


class AlignmentPanels(Panels):
    def add_model(self, view: View, checkpoint: Any) -> None:
        view.panels += [*_contacts(self.model), *_mutations(self.model)]
        view.panels += _logos(self.model) if self.model.machine.feature_count else []

    def reconstructions(self, rows: Rows, split: str) -> list[Panel]:
        return []

    def add_likeness(self, view: View, splits: Splits, held_out: Examples, split: str) -> None:
        train = splits.dataset.examples.take(splits.split.train)
        view.likeness = _sample_panels(self.model, train, held_out, split)


def _contacts(model: Model) -> list[Panel]:
    try:
        scores = contact_scores(model).numpy()
    except RbmlabError:  # it has none, or too many
        return []
    count = len(scores)
    apart = LEAST_SEPARATION if count > 2 * LEAST_SEPARATION else 1
    best = ranked_pairs(scores, apart, alignment_in(model.schema).wild_type).head(count)
    figure, axes = plots.new_figure("site", "site", (3.6, 3.5))
    shown = np.where(np.tri(count, dtype=bool), np.nan, scores)
    top, edges = max(best.score.quantile(0.9), 1e-12), (0.5, count + 0.5, count + 0.5, 0.5)
    axes.imshow(shown, "Blues", vmin=0, vmax=top, extent=edges, interpolation="nearest")
    axes.scatter(best.i, best.j, np.clip(600 / count, 2, 14), ORANGE, linewidths=0)
    caption = (
        "Above the diagonal, the darker a pair of sites, the more they are coupled. Below it are "
        f"the best {counted(len(best), 'pair')} of those at least {apart} apart."
    )
    table = best.head(15).dropna(axis=1, how="all").round(3).astype(str).fillna("")
    table = table.set_axis(range(1, len(table) + 1))
    return [
        Panel("Contact map", caption, plots.uri(figure)),
        Panel("Likeliest contacts", table=table),
    ]


def _mutations(model: Model) -> list[Panel]:
    encoder = alignment_in(model.schema)
    if (wild := encoder.wild_type) is None:
        return []
    with withheld():
        table = substitutions(model, wild)
    panels, lowest = [], min(table[SCORES].quantile(0.02).min(), -1e-6)
    for column, title in zip(SCORES, ("the model", "independent sites"), strict=True):
        effects = table.pivot(index="to", columns="position", values=column).fillna(0)
        figure, axes = plots.new_figure("site", "", (11, 0.7 + 0.09 * len(effects)))
        edges = 0.5, encoder.length + 0.5, len(effects) - 0.5, -0.5
        image = axes.imshow(effects, "RdBu", vmin=lowest, vmax=-lowest, extent=edges, aspect="auto")
        axes.set_yticks(range(len(effects)), effects.index, fontsize=6)
        axes.grid(visible=False)
        figure.colorbar(image, pad=0.01)
        panels.append(Panel(f"Mutations under {title}", image=plots.uri(figure), wide=True))
    agreement = table[SCORES].corr("spearman").iloc[0, 1]
    panels[-1].caption = (
        f"What each substitution in {wild.name} does to log p; red is harmful. Independent sites "
        f"only count letters. The two have a rank correlation of {agreement:.2f}."
    )
    return panels


def _logos(model: Model) -> list[Panel]:
    """The strongest units, but for those that mostly tell where the gaps are."""
    weights, letters = families.site_weights(model), alignment_in(model.schema).letters
    squares = weights.square().sum(1)
    on_gaps = squares[:, [letter == GAP for letter in letters]].sum(1)
    strengths = squares.sum(1) - 3 * on_gaps
    units = strengths.argsort(descending=True)[:LOGOS].tolist()
    caption = (
        f"The {len(units)} strongest of {len(weights)} units, less those that stand for gaps. A "
        "letter's height is its weight, in the zero-sum gauge. Letters on the same side of the "
        "line tend to occur together."
    )
    if weights.shape[1] > LOGO_SITES:
        caption += f" Each logo has its unit's {LOGO_SITES} strongest sites."
    panels = [
        Panel(f"Weight logo of unit {unit}", image=_logo(weights[unit], letters), wide=True)
        for unit in units
    ]
    panels[-1].caption = caption
    return panels


@cache
def _glyph(letter: str) -> Path:
    """Its outline, stretched to fill a square of 1."""
    outline = TextPath((0, 0), letter, 10, FontProperties("DejaVu Sans Mono", weight="bold"))
    box = outline.get_extents()
    square = Affine2D().translate(-box.x0, -box.y0).scale(1 / box.width, 1 / box.height)
    return square.transform_path(outline)


def _colour(letter: str, letters: str) -> str:
    if letter == GAP:
        return "#d1d5db"
    if letters in (ALPHABETS["rna"], ALPHABETS["dna"]) or len(letters) >= 20:
        groups = _RESIDUES if len(letters) >= 20 else _BASES
        return next((colour for group, colour in groups.items() if letter in group), "#1f2937")
    return plots.COLOURS[letters.index(letter) % len(plots.COLOURS)]


def _logo(weights: Tensor, letters: str) -> str:
    """Each site's letters, piled up from the line with the largest outermost."""
    sites = weights.norm(dim=1).topk(min(LOGO_SITES, len(weights))).indices.sort().values
    figure, axes = plots.new_figure("", "weight", (11, 1.7))
    shapes, colours, least = [], [], 0.01 * weights.abs().max()
    for place, site in enumerate(weights[sites]):
        ends = {True: 0.0, False: 0.0}  # of the piles above and below the line
        for at in site.abs().argsort().tolist():
            if abs(height := site[at].item()) > least:
                bottom = ends[height > 0] + min(height, 0)
                ends[height > 0] += height
                move = Affine2D().scale(0.9, abs(height)).translate(place - 0.45, bottom)
                shapes.append(move.transform_path(_glyph(letters[at])))
                colours.append(_colour(letters[at], letters))
    axes.add_collection(PathCollection(shapes, facecolors=colours, linewidths=0))
    axes.axhline(0, color="black", linewidth=0.5)
    piles = weights.clamp(max=0).sum(1).min().item(), weights.clamp(min=0).sum(1).max().item()
    axes.set_ylim(piles[0] - 1e-6, piles[1] + 1e-6)
    # Plain texts within fixed margins are faster than this many ticks.
    figure.set_layout_engine("none")
    axes.set(xticks=[], position=(0.055, 0.17, 0.94, 0.8))
    below = {"transform": axes.get_xaxis_transform(), "ha": "center", "va": "top", "rotation": 90}
    for place, site in enumerate(sites.tolist()):
        axes.text(place, -0.03, str(site + 1), below, fontsize=6)
    axes.set_xlim(-0.6, len(sites) - 0.4)
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.grid(visible=False)
    return plots.uri(figure)


def _sample_panels(model: Model, train: Examples, held_out: Examples, split: str) -> list[Panel]:
    """Samples' statistics against the weighted training rows', and how new the samples are."""
    encoder = alignment_in(model.schema)
    with withheld():  # they were given when the rows were encoded
        known, real = encoder.codes(encoder.completed(train.inputs)), encoder.codes(held_out.inputs)
    count = min(SAMPLES, MOST_VALUES // model.schema.width)
    samples = encoder.codes(sampling.draw(model, count, steps=STEPS, checked=False).rows)
    of_data = site_statistics(known, len(encoder.letters), train.weights)
    of_samples = site_statistics(samples, len(encoder.letters))
    panels = [_agreement("One-site frequencies", of_data.single, of_samples.single, count)]
    if len(of_data.connected):
        title = "Connected two-site statistics"
        panels.append(_agreement(title, of_data.connected, of_samples.connected, count))
    if not len(real):
        return panels
    caption = (
        f"Of samples and of {split} rows. Samples near 1 are copies. Rows that were held out of "
        "the same file have no near-duplicate in training."
    )
    image = plots.histograms(_identities(real, known), _identities(samples, known), "identity")
    return [*panels, Panel("Identity with the nearest training row", caption, image)]


def _agreement(title: str, real: Tensor, samples: Tensor, count: int) -> Panel:
    """It plots the largest values, and an even share of the many near 0."""
    largest = (real.abs() + samples.abs()).topk(min(MOST_POINTS, len(real))).indices
    shown = torch.cat([largest, torch.arange(0, len(real), 1 + len(real) // MOST_POINTS)]).unique()
    image = plots.agreement(real[shown].numpy(), samples[shown].numpy(), "weighted training rows")
    caption = f"Pearson's r is {pearson(real, samples):.3f}, with {count:,} samples."
    return Panel(title, caption, image)


def _identities(codes: Array, known: Array) -> Array:
    """Each sequence's identity with the nearest of the known ones."""
    return np.array([(known == sequence).mean(1).max() for sequence in codes[:MOST_COMPARED]])
