"""The data module for families of aligned sequences."""

from dataclasses import dataclass, replace
from functools import cached_property

from rbmlab.data.encoder import Encoder
from rbmlab.data.paths import FromPaths
from rbmlab.data.rows import Examples, Rows
from rbmlab.data.splits import Split, split_groups
from rbmlab.errors import require
from rbmlab.io.alignments import read_alignment
from rbmlab.io.formats import naming
from rbmlab.modalities.sequences.encoder import AlignmentEncoder, letters_of
from rbmlab.modalities.sequences.identity import sequence_identity
from rbmlab.warnings import withheld

NEAR = 0.8
"""The identity from which sequences stay on one side of a split, so that all runs share it."""


@dataclass(eq=False, kw_only=True)
class Sequences(FromPaths):
    """Your own alignment of proteins, RNA or DNA, in FASTA, A2M, A3M or Stockholm."""

    alphabet: str | None = None
    """protein, rna, dna or your own letters, with - for any gap. By default it is guessed."""
    reweight: float | None = NEAR
    """Each sequence counts as one over the number that are at least this identical to it.
    With null, all count alike."""
    encoding: str | None = None
    """The text encoding, such as cp1252 or utf-16. The default is UTF-8."""
    test_fraction: float | None = None
    """The share of the rows held out for testing; 0.1 by default, and none with `test_path`."""

    public: bool = True
    """Families are mostly published. With false, samples may not repeat sequences."""

    usual_test_share = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.reweight is None or 0 < self.reweight <= 1,
            f"data.reweight must be a share such as 0.8, or null, not {self.reweight}.",
        )
        require(self.per_class is None, "Sequences have no classes for data.per_class.")
        self.alphabet = None if self.alphabet is None else letters_of(str(self.alphabet))

    def read(self) -> Examples:
        source, known = self.training_source(), self.stored and self.stored.encoder
        require(
            not known or isinstance(known, AlignmentEncoder),
            "This model was not trained on sequences.",
        )
        with naming(source):
            given = source.inputs if isinstance(source, Examples) else source
            sites = known.length if isinstance(known, AlignmentEncoder) else None
            sequences = read_alignment(given, self.encoding, sites).inputs
            self._sites = (
                known
                if isinstance(known, AlignmentEncoder)
                else AlignmentEncoder.fit(sequences, self.alphabet)
            )
            with withheld():  # they are given when the rows are encoded
                self._codes = self._sites.codes(sequences)
        self._kin = sequence_identity(self._codes, self.reweight) if self.reweight else None
        return Examples(sequences, weights=self._kin and 1 / self._kin.neighbours)

    def fit_encoder(self, examples: Examples) -> Encoder:
        return self._sites.with_frequencies(self._codes[self.split.train])

    @cached_property
    def groups(self) -> None:
        """Near-duplicates are kept together by `split`."""

    @cached_property
    def pretrain(self) -> Rows:
        """An unknown letter is drawn from its site's frequencies, so that the rows stay sparse."""
        sites, examples = self.schema.encoder, self.examples.take(self.split.train)
        assert isinstance(sites, AlignmentEncoder)
        return self.schema.encode(replace(examples, inputs=sites.completed(examples.inputs)))

    @cached_property
    def val(self) -> Rows:
        return self.schema.encode(Examples(self.examples.take(self.split.val).inputs))

    @cached_property
    def test(self) -> Rows:
        """The weights undo a bias in training. A held-out sequence counts once, as a file's do."""
        return self.schema.encode(Examples(self.test_examples().inputs))

    @cached_property
    def split(self) -> Split:
        count, shares = len(self.examples), (self.validation, self._held_out)
        known = self.reweight == NEAR and self._kin
        kin = any(shares) and (known or sequence_identity(self._codes, NEAR))
        return split_groups(kin.groups if kin else range(count), self.seed, *shares)

    def test_examples(self) -> Examples:
        if self.tests_on_held_out_rows:
            return self.examples.take(self.split.test)
        sites = self.schema.encoder
        assert isinstance(sites, AlignmentEncoder)
        with naming(self.test_path):
            return read_alignment(self.test_path, self.encoding, sites.length)

    def summary(self) -> str:
        weights = self.examples.weights
        effective = "" if weights is None else f"; reweighted, all count as {weights.sum():,.0f}"
        return super().summary() + effective
