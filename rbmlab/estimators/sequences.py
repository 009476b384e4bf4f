"""A model of a sequence family as a scikit-learn transformer."""

from typing import Any, ClassVar, NoReturn, Self

import numpy as np
import pandas as pd

from rbmlab.config.merging import PlainConfig, merge
from rbmlab.config.recipes import read_config
from rbmlab.errors import RbmlabError
from rbmlab.estimators.base import Estimator
from rbmlab.estimators.settings import Settings
from rbmlab.io.alignments import read_alignment
from rbmlab.io.examples import Array, FileOptions
from rbmlab.io.formats import errors_naming
from rbmlab.modalities.sequences import families
from rbmlab.modalities.sequences.contacts import contacts
from rbmlab.modalities.sequences.encoder import AlignmentEncoder, alignment_in
from rbmlab.modalities.sequences.mutations import read_scan, scored, substitutions
from rbmlab.modalities.sequences.placement import read_wild_type


class SequenceModel(Estimator):
    """A family of aligned sequences, given as strings or as a file.

    Its methods take a file's path, a list of strings or of Biopython's records or, but for `fit`,
    one sequence. An argument that is None takes the setting of the recipe `sequences/protein`.

    Args:
        n_components: The number of hidden units.
        alphabet: protein, rna, dna or your own letters; by default it is guessed.
        reweight: The identity from which sequences share one weight, or None for equal weights.
        epochs: Passes over the sequences.
        penalty: A registered name, a spec or a `Penalty`.
        config: Any other settings, as in a config file or as {"model.penalty.strength": 0.25}.
        random_state: A seed or a NumPy generator.
        verbose: Show the progress display.
    """

    _keys: ClassVar[dict[str, str]] = {
        "n_components": "model.hidden_sizes",
        "alphabet": "data.alphabet",
        "reweight": "data.reweight",
        "epochs": "model.epochs",
        "penalty": "model.penalty",
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alphabet: str | None = None,
        reweight: float | None = 0.8,
        epochs: int | None = None,
        penalty: Any = None,
        config: Settings = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.alphabet = alphabet
        self.reweight = reweight
        self.epochs = epochs
        self.penalty = penalty
        self.config = config
        self.random_state = random_state
        self.verbose = verbose

    def _is_given(self, argument: str, *, has_recipe: bool) -> bool:
        """None is a value of `reweight`."""
        return argument == "reweight" or getattr(self, argument) is not None

    def _recipe(self) -> PlainConfig:
        changes = {"data.alphabet": None, "data.validation": 0}
        return merge(read_config("sequences/protein"), changes)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on all the sequences. `y` is ignored."""
        with errors_naming(X):
            examples = read_alignment(X)
        self._train(self._settings(), examples)
        return self

    def _checked(self, inputs: Any, *, reset: bool) -> Any:
        return inputs

    def score_samples(self, X: Any) -> Array:
        """log p of each sequence, plus a constant that is the same for all: minus its F."""
        return -self.free_energy(X)

    def score(self, X: Any, y: Any = None) -> float:
        """The sequences' mean log-likelihood a site, by which scikit-learn compares models."""
        return float(np.mean(self.log_likelihood(X))) / self._encoder.length

    def impute(self, X: Any, **_: Any) -> NoReturn:
        """Refused, since a gap is a letter and not a missing value. Use `sample` with `given`."""
        raise RbmlabError(AlignmentEncoder.why_no_imputation)

    def mutations(self, wild: Any = None, mutants: Any = None) -> pd.DataFrame:
        """The `effect` of mutations on log p, and that under `independent` sites.

        Args:
            wild: The wild type, aligned or plain; by default the family's first sequence.
            mutants: A file or a frame with the column `mutant`, or a list such as ["A24G:K30R"].
                By default it lists every substitution, with its site's `position` from 1, `from`,
                `to`, and its name as a `mutant` in the wild type's own numbering.
        """
        wild_type = read_wild_type(self._encoder, wild)
        if mutants is None:
            return substitutions(self._model, wild_type)
        return scored(self._model, wild_type, read_scan(mutants, FileOptions()))

    def contacts(self, apart: int = 1, wild: Any = None) -> pd.DataFrame:
        """The pairs of sites `i` and `j` (from 1) at least that far apart, best `score` first.

        `residue_i` and `residue_j` are their numbers in the wild type.
        """
        wild_type = self._encoder.wild_type if wild is None else read_wild_type(self._encoder, wild)
        return contacts(self._model, apart, wild_type)

    @property
    def _encoder(self) -> AlignmentEncoder:
        return alignment_in(self._model.schema)

    @property
    def letters_(self) -> str:
        """The alphabet, in the order of the last axis of `components_`."""
        return self._encoder.letters

    @property
    def components_(self) -> Array:
        """The first layer's weights in the zero-sum gauge: [hidden, sites, letters]."""
        return families.site_weights(self._model).numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.input_tags.sparse = tags.input_tags.allow_nan = False
        return tags
