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
from rbmlab.io.examples import Array, Examples
from rbmlab.io.formats import errors_naming
from rbmlab.modalities.sequences import families
from rbmlab.modalities.sequences.encoder import AlignmentEncoder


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
            sequences = read_alignment(X).inputs
        self._train(self._settings(), Examples(sequences))
        return self

    def _checked(self, inputs: Any, *, reset: bool) -> Any:
        return inputs

    def score_samples(self, X: Any) -> Array:
        """log p of each sequence, plus a constant that is the same for all: minus its F."""
        return -self.free_energy(X)

    def score(self, X: Any, y: Any = None) -> float:
        """The sequences' mean log-likelihood a site, by which scikit-learn compares models."""
        return (
            float(np.mean(self.log_likelihood(X)))
            / families.alignment_encoder_of(self._model).length
        )

    def impute(self, X: Any, **_: Any) -> NoReturn:
        """Refused, since a gap is a letter and not a missing value. Use `sample` with `given`."""
        raise RbmlabError(AlignmentEncoder.why_no_imputation)

    def mutations(self, wild: Any) -> pd.DataFrame:
        """Each substitution's `position` (from 1), `from`, `to` and `effect` on log p."""
        return families.mutations(
            self._model, families.alignment_encoder_of(self._model).read(wild)
        )

    def contacts(self, apart: int = 1) -> pd.DataFrame:
        """`i`, `j` (from 1) and `score` of the pairs at least that many sites apart, best first."""
        return families.contacts(self._model, apart)

    @property
    def letters_(self) -> str:
        """The alphabet, in the order of the last axis of `components_`."""
        return families.alignment_encoder_of(self._model).letters

    @property
    def components_(self) -> Array:
        """The first layer's weights in the zero-sum gauge: [hidden, sites, letters]."""
        return families.site_weights(self._model).numpy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.input_tags.sparse = tags.input_tags.allow_nan = False
        return tags
