"""Preprocessing for aligned sequences: each site is one-hot over the whole alphabet."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize

from rbmlab import registry
from rbmlab.core.random import seeded
from rbmlab.data.encoder import BlockPlan, Encoder, Span
from rbmlab.data.rows import Rows
from rbmlab.data.schema import Schema
from rbmlab.errors import RbmlabError, counted, require, some
from rbmlab.io.alignments import as_bytes, read_alignment
from rbmlab.io.examples import Array, Examples, FileOptions, SourceFacts
from rbmlab.io.formats import ALIGNMENT_SUFFIXES, FASTA_SUFFIXES, errors_naming
from rbmlab.io.text import suffix_of
from rbmlab.io.writers import write_fasta
from rbmlab.modalities.sequences.wild_type import GAP, WildType
from rbmlab.model.model import Model
from rbmlab.warnings import warn_of

SITES = "sites"
ALPHABETS = {"protein": "ACDEFGHIKLMNPQRSTVWY-", "rna": "ACGU-", "dna": "ACGT-"}
MOST_UNKNOWN = 0.1
"""With a larger share of unknown letters, the alphabet is the wrong one."""

_UNKNOWN = 255


def letters_of(alphabet: str) -> str:
    """The letters of a named alphabet, or of one that is spelled out."""
    if alphabet.lower() in ALPHABETS:
        return ALPHABETS[alphabet.lower()]
    require(
        alphabet == alphabet.upper()
        and len(alphabet) == len({*alphabet}) > 1
        and all("!" <= letter < "~" and letter not in ".>*?" for letter in alphabet),
        f"The alphabet must be {', '.join(ALPHABETS)}, or distinct capitals, digits and signs such "
        f"as HP-, not {alphabet!r}.",
    )
    return alphabet


def _guess_alphabet(sequences: list[str]) -> str:
    """The name of the alphabet that they seem to have."""
    text = "".join(sequences[:: 1 + len(sequences) // 1000]).replace(GAP, "")
    if sum(map(text.count, "ACGTUN")) < 0.9 * len(text):
        return "protein"
    return "rna" if text.count("U") > text.count("T") else "dna"


@dataclass
class AlignmentEncoder(Encoder):
    """One block, which is sparse unless letters are unknown: a row has one value for each site."""

    kind = "sites"
    panels = "rbmlab.modalities.sequences.panels:AlignmentPanels"
    estimator = "SequenceModel"
    times_chains = True
    sample_suffixes = (".fasta", *FASTA_SUFFIXES)
    why_no_imputation = (
        "A gap is a letter like any other. To draw some sites, sample with the rest given."
    )

    letters: str
    length: int
    frequencies: Tensor
    """Of each site's letters in training."""
    unknown_is_gap: bool = False
    """Whether a letter outside the alphabet is read as a gap, and not as a missing cell."""
    first_record: list[str] | None = None
    """The name and the letters of the family's first sequence, which is its usual wild type."""

    @classmethod
    def fit(cls, sequences: list[str], alphabet: str | None) -> Self:
        guess = _guess_alphabet(sequences)
        letters = letters_of(alphabet or guess)
        require(
            letters != ALPHABETS["protein"] or guess != "dna",
            "These look like DNA, and not like proteins. Set --data.alphabet dna.",
        )
        length = len(sequences[0])
        return cls(letters, length, torch.full((length, len(letters)), 1 / len(letters)))

    def with_frequencies(self, codes: Array) -> Self:
        size = len(self.letters)
        counts = torch.tensor(np.stack([np.bincount(site, None, size)[:size] for site in codes.T]))
        return replace(self, frequencies=normalize(counts + 1e-3, p=1))

    def completed(self, sequences: list[str], *, likeliest: bool = False) -> list[str]:
        """With each unknown letter drawn from its site's frequencies, alike in every run."""
        codes = self.codes(sequences)
        if (unknown := codes == _UNKNOWN).any():
            chances = self.frequencies[unknown.nonzero()[1]]
            drawn = torch.multinomial(chances, 1, generator=seeded("letters"))[:, 0]
            codes[unknown] = chances.argmax(1) if likeliest else drawn
        return self._spelled(codes)

    def fills(self) -> dict[str, Tensor]:
        return {SITES: self.frequencies.flatten()}

    def blocks(self) -> dict[str, BlockPlan]:
        size = len(self.letters)
        units = registry.full_spec("units", {"class_path": "categorical", "sizes": size})
        return {SITES: BlockPlan(self.length * size, units)}

    @property
    def synonyms(self) -> dict[int, int]:
        """A table for `str.translate`, by which T and U are one nucleotide."""
        tables = {ALPHABETS["rna"]: {ord("T"): ord("U")}, ALPHABETS["dna"]: {ord("U"): ord("T")}}
        return tables.get(self.letters, {})

    def codes(self, sequences: list[str]) -> Array:
        """Each letter's place in the alphabet, [sequences, sites]; 255 for one that it lacks."""
        if not sequences:
            return np.empty((0, self.length), np.uint8)
        places, written = np.full(128, _UNKNOWN, np.uint8), as_bytes(sequences)
        require(
            written.shape[1] == self.length,
            f"The model has {counted(self.length, 'site')}, but these have {written.shape[1]:,}.",
        )
        places[as_bytes([self.letters])[0]] = range(len(self.letters))
        for synonym, letter in self.synonyms.items():
            places[synonym] = places[letter]
        codes: Array = places[written]
        if (unknown := codes == _UNKNOWN).any():
            lacking = [*map(chr, pd.unique(written[unknown]))]
            too_many = unknown.sum() > max(3, MOST_UNKNOWN * (written != ord(GAP)).sum())
            require(
                (GAP in self.letters or not self.unknown_is_gap) and not too_many,
                f"The alphabet {self.letters} lacks {some(lacking)}, which the sequences have "
                f"{counted(unknown.sum(), 'time')}. Check them, or train with another "
                f"--data.alphabet: {', '.join(ALPHABETS)} or your own letters.",
            )
            what = "a gap" if self.unknown_is_gap else "a missing cell"
            text = f"{{count}} outside the alphabet, and read as {what}: {{examples}}."
            warn_of(unknown.sum(), ("letter is", "letters are"), text, lacking)
            if self.unknown_is_gap:
                codes[unknown] = self.letters.index(GAP)
        return codes

    def encode(self, inputs: Any) -> dict[str, Any]:
        size, codes = len(self.letters), self.codes(inputs)
        if (codes == _UNKNOWN).any():  # only dense rows can have missing cells
            table = torch.cat([torch.eye(size), torch.full((1, size), torch.nan)])
            return {SITES: table[codes.clip(max=size).astype(int)].flatten(1)}
        units = (codes + size * np.arange(self.length, dtype=np.int32)).ravel()
        starts = np.arange(len(inputs) + 1) * self.length
        csr_arrays = np.ones(len(units), np.float32), units, starts
        return {SITES: scipy.sparse.csr_array(csr_arrays, (len(inputs), size * self.length))}

    def by_site(self, values: Tensor) -> Tensor:
        """[..., units] -> [..., sites, letters]."""
        return torch.unflatten(values, -1, (self.length, len(self.letters)))

    def decode(self, blocks: dict[str, Tensor], generator: Generator | None = None) -> list[str]:
        return self._spelled(self.by_site(blocks[SITES]).argmax(-1).cpu().numpy())

    def _spelled(self, codes: Array) -> list[str]:
        return [row.tobytes().decode() for row in as_bytes([self.letters])[0][codes]]

    def spans(self, names: list[str]) -> dict[str, Span]:
        size = len(self.letters)
        return {
            str(at + 1): Span(SITES, slice(at * size, (at + 1) * size)) for at in range(self.length)
        }

    @property
    def generative_recipe(self) -> str:
        return "sequences/rna" if self.letters == ALPHABETS["rna"] else "sequences/protein"

    def describe(self) -> list[str]:
        return [f"{counted(self.length, 'site')} over the alphabet {self.letters}"]

    def as_table(self, rows: Any, names: list[str], text: str) -> pd.DataFrame:
        return pd.DataFrame({"sequence": rows})

    def condition(self, values: Mapping[str, Any]) -> dict[str, Tensor]:
        """Each value is one letter, or several for the sites from that one on."""
        row = torch.full((self.length, len(self.letters)), torch.nan)
        for name, value in values.items():
            letters = str(value).upper().translate(self.synonyms)
            require(
                letters and {*letters} <= {*self.letters},
                f"Give letters of {self.letters} for site {name}, not {value!r}.",
            )
            name = self._as_site(name, len(letters))
            require(
                name.isdecimal() and 0 < int(name) <= self.length + 1 - len(letters),
                f"The sites are numbered from 1 to {self.length}, so {name}={value} does not fit.",
            )
            for at, letter in enumerate(letters, int(name) - 1):
                require(row[at].isnan().all(), f"Site {at + 1} is given twice.")
                row[at] = torch.tensor([state == letter for state in self.letters])
        return {SITES: row.view(1, -1)}

    def _as_site(self, name: str, count: int) -> str:
        """The site of a residue such as V29, from which that many residues must be sites."""
        if not (match := re.fullmatch(r"([A-Z])(\d{1,12})", name.upper().translate(self.synonyms))):
            return name
        wild, number = self.wild_type, int(match[2])
        if wild is None:
            raise RbmlabError(f"This model keeps no wild type, so give {name} as a site's number.")
        site = wild.site_of(match[1], number, name)
        if site is None:
            raise RbmlabError(f"The residue {name} lies outside the modelled sites.")
        require(
            wild.numbers[site : site + count] == [*range(number, number + count)],
            f"The residues from {name} on are not {count} sites in a row. Give them one by one.",
        )
        return str(site + 1)

    def as_given(self, rows: Any, schema: Schema, *, as_table: bool = False) -> Any:
        return rows

    def write_samples(self, rows: Any, path: Path) -> None:
        write_fasta(rows, path)

    def reader(self) -> Callable[[Any, FileOptions], Examples]:
        def read(source: Any, options: FileOptions) -> Examples:
            given = [f"--{key}" for key, value in vars(options).items() if value is not None]
            require({*given} <= {"--encoding"}, f"{' and '.join(given)} cannot apply to sequences.")
            return read_alignment(source, options.encoding, self.length)

        return read

    def accepted(self, inputs: Any, source: SourceFacts) -> list[str]:
        sequences: list[str] = self.read(inputs).inputs
        return sequences

    def read(self, source: Any, encoding: str | None = None) -> Examples:
        source = as_source(source)
        with errors_naming(source, "--"):
            return read_alignment(source, encoding, self.length)

    @property
    def wild_type(self) -> WildType | None:
        if self.first_record is None:
            return None
        return WildType(self.first_record[0], self.without_synonyms(self.first_record[1]))

    def without_synonyms(self, letters: str) -> str:
        lower = {ord(chr(a).lower()): chr(b).lower() for a, b in self.synonyms.items()}
        return letters.translate(self.synonyms).translate(lower)

    @property
    def consensus(self) -> str:
        """Each site's commonest residue."""
        residues = self.frequencies * torch.tensor([letter != GAP for letter in self.letters])
        return self._spelled(residues.argmax(1).numpy()[None])[0]

    def couplings(self, model: Model) -> Array:
        from rbmlab.modalities.sequences.contacts import site_couplings

        return site_couplings(model).numpy()

    def explain(self, model: Model, inputs: Any) -> pd.DataFrame:
        from rbmlab.modalities.sequences.families import anomalies

        return anomalies(model, model.encode(inputs))

    def usage(self, model: Model, rows: Rows) -> dict[str, Tensor]:
        from rbmlab.modalities.sequences.families import usage_of

        return usage_of(model, rows)

    def metrics(
        self,
        model: Model,
        rows: Rows,
        general: dict[str, float],
        training: Callable[[], Rows | None],
    ) -> dict[str, float]:
        """Independent sites, with the training rows' frequencies, show what the model adds."""
        log_rates = self.by_site(model.machine.blocks[SITES].base_field).log_softmax(-1).flatten()
        known = (chunk.with_missing()[SITES].nan_to_num() for _, chunk in rows.chunks())
        independent = torch.cat([part @ log_rates.to(part) for part in known]).mean().item()
        names = [name for name in ("log_likelihood", "log_likelihood_reverse") if name in general]
        totals = {name: general[name] for name in names} | {
            "independent_log_likelihood": independent
        }
        return {f"{name}_per_site": total / self.length for name, total in totals.items()}


def as_source(source: Any) -> Any:
    """A string is one sequence, unless it names a file."""
    if isinstance(source, str) and not os.path.isfile(source):  # noqa: PTH113 - it may be long
        return source if suffix_of(Path(source)) in ALIGNMENT_SUFFIXES else [source]
    return source


def alignment_in(
    schema: Schema,
    otherwise: str = "This needs a model of sequences. Train with --config sequences/potts.",
) -> AlignmentEncoder:
    if not isinstance(schema.encoder, AlignmentEncoder):
        raise RbmlabError(otherwise)
    return schema.encoder
