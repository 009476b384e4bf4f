"""The data module for families of aligned sequences."""

from dataclasses import dataclass, replace

from rbmlab.config.changes import Until, setting
from rbmlab.core.ranks import Ranks
from rbmlab.data.encoder import Encoder
from rbmlab.data.files import PathModule, name_of_source
from rbmlab.data.prepare import Dataset, HeldOut, Loaded, Part, Splits
from rbmlab.data.rows import Rows
from rbmlab.data.schema import Schema
from rbmlab.data.splits import Split, split_groups
from rbmlab.errors import require
from rbmlab.io.alignments import read_alignment
from rbmlab.io.examples import Array, Examples, check_encoding
from rbmlab.io.formats import errors_naming
from rbmlab.modalities.sequences.encoder import AlignmentEncoder, alignment_in, letters_of
from rbmlab.modalities.sequences.identity import sequence_identity
from rbmlab.warnings import withheld

NEAR = 0.8
"""The identity from which sequences stay on one side of a split, so that all runs share it."""


@dataclass
class LoadedAlignment(Loaded):
    encoder: AlignmentEncoder
    codes: Array
    groups: Array | None = None
    """The groups of sequences that are `NEAR`, once they are known."""


@dataclass(eq=False, kw_only=True)
class Sequences(PathModule):
    """Your own alignment of proteins, RNA or DNA, in FASTA, A2M, A3M or Stockholm."""

    alphabet: str | None = setting(None, Until.WEIGHTS)
    """protein, rna, dna or your own letters, with - for any gap. By default it is guessed."""
    reweight: float | None = NEAR
    """Each sequence counts as one over the number that are at least this identical to it.
    With null, all count alike."""
    encoding: str | None = None
    """The text encoding, such as cp1252 or utf-16. The default is UTF-8."""
    test_fraction: float | None = None
    """The share of the rows held out for testing; 0.1 by default, and none with `test_path`."""

    public: bool = True
    """Families are mostly published. With false, samples may not repeat sequences, and the
    model does not keep the first as its wild type."""

    usual_test_share = 0.1
    groups_copies = False  # `split` keeps near-duplicates together

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.reweight is None or 0 < self.reweight <= 1,
            f"data.reweight must be a share such as 0.8, or null, not {self.reweight}.",
        )
        check_encoding(self.encoding)
        require(self.per_class is None, "Sequences have no classes for data.per_class.")
        self.alphabet = None if self.alphabet is None else letters_of(str(self.alphabet))

    def load(self, schema: Schema | None, ranks: Ranks) -> Loaded:
        source = self.training_source(schema)
        known = schema and alignment_in(schema, "This model was not trained on sequences.")
        with errors_naming(source):
            given = source.inputs if isinstance(source, Examples) else source
            sites, whole = known.length if known else None, (schema or self).conventions.reads_whole
            read = read_alignment(given, self.encoding, sites, whole=whole)
            sequences = read.inputs
            encoder = known or AlignmentEncoder.fit(sequences, self.alphabet)
            facts = (
                source.source
                if isinstance(source, Examples) and source.source.first
                else read.source
            )
            if self.public and not known and facts.names and facts.first:
                encoder.first_record = [facts.names[0], facts.first]
            with withheld():  # they are given when the rows are encoded
                codes = encoder.codes(sequences)
        if not self.reweight:
            return LoadedAlignment(Examples(sequences), encoder, codes)
        neighbours, groups = sequence_identity(codes, self.reweight)
        examples = Examples(sequences, weights=1 / neighbours)
        return LoadedAlignment(examples, encoder, codes, groups if self.reweight == NEAR else None)

    def split(self, dataset: Dataset, seed: int, held_out: float) -> Split:
        loaded = dataset.loaded
        assert isinstance(loaded, LoadedAlignment)
        if not (self.validation_share or held_out):
            return split_groups(range(len(loaded.codes)), seed, 0, 0)
        if loaded.groups is None:
            loaded.groups = sequence_identity(loaded.codes, NEAR).groups
        wild_type = [0] if loaded.encoder.wild_type else []  # its relatives say most about it
        return split_groups(loaded.groups, seed, self.validation_share, held_out, wild_type)

    def fit_encoder(self, train: Examples, dataset: Dataset) -> Encoder:
        loaded = dataset.loaded
        assert isinstance(loaded, LoadedAlignment)
        with withheld():
            return loaded.encoder.with_frequencies(loaded.encoder.codes(train.inputs))

    def encode(self, schema: Schema, examples: Examples, part: Part) -> Rows:
        """An unknown letter in training is drawn from its site's, so that the rows stay sparse.

        The weights undo a bias in training. A held-out sequence counts once, as a file's do.
        """
        if part != "train":
            return schema.encode(Examples(examples.inputs))
        sequences = alignment_in(schema).completed(examples.inputs)
        return schema.encode(replace(examples, inputs=sequences))

    def separate_rows(self, schema: Schema, part: Part) -> HeldOut | None:
        if (path := self.test_path if part == "test" else self.validation_path) is None:
            return None
        with errors_naming(path):
            examples = read_alignment(path, self.encoding, alignment_in(schema).length)
        rows = self.encode(schema, examples, part)
        return HeldOut(part, examples, rows, f"from {name_of_source(path)}")

    def summary(self, splits: Splits) -> str:
        weights = splits.dataset.examples.weights
        effective = "" if weights is None else f"; reweighted, all count as {weights.sum():,.0f}"
        return splits.summary() + effective
