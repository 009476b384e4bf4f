"""Other packages' models: their files and objects to a `Model`, and back.

parameters            a machine's numbers, which every format reads into and writes from
models                those numbers as a `Model`, and a `Model` as those numbers
hdf5, ising, potts    the formats of rbms, dimod and adabmDCA
records               the lines of the last two
"""

import os
from pathlib import Path
from typing import Any

from rbmlab.core.rbm import RBM
from rbmlab.errors import require, require_choice
from rbmlab.exchange import hdf5, ising, potts
from rbmlab.exchange.models import model_of, parameters_of, parameters_of_rbm
from rbmlab.exchange.parameters import Parameters
from rbmlab.io.formats import errors_naming
from rbmlab.io.text import start_of, suffix_of
from rbmlab.model.checkpoint import PathLike
from rbmlab.model.model import Model

FORMATS: dict[str, Any] = {"rbms": hdf5, "ising": ising, "potts": potts}


def import_model(source: Any, *, alphabet: str | None = None) -> Model:
    """A `Model` of someone else's weights, to save, sample, measure or train further.

    Args:
        source: An HDF5 file of rbms, dimod's COO text or JSON, or adabmDCA's parameters; an `RBM`,
            as `RBM.from_weights` gives it; or a fitted `BernoulliRBM` of scikit-learn.
        alphabet: For a Potts model whose file numbers its states, their letters in that order, or
            protein, rna or dna. By default 21 states are a protein's, and others a table's values.
    """
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        require(path.is_file(), f"There is no file {path}.")
        with errors_naming(path):
            return model_of(FORMATS[_format_of(path)].read(path).lettered(alphabet))
    if isinstance(source, RBM):
        return model_of(parameters_of_rbm(source).lettered(alphabet))
    require(
        all(hasattr(source, name) for name in ("components_", "intercept_hidden_")),
        "import_model takes a file, an RBM or a fitted BernoulliRBM, "
        f"not this {type(source).__name__}.",
    )
    names = getattr(source, "feature_names_in_", None)
    arrays = source.components_.T, source.intercept_visible_, source.intercept_hidden_
    parameters = Parameters(*arrays, names=None if names is None else [*names])
    return model_of(parameters.lettered(alphabet))


def export_model(model: Model | Any, path: PathLike, format: str) -> None:
    """Write the weights of a one-layer model or a fitted estimator for another package.

    Args:
        model: The model. One that copies its rows is refused, as it is by `save`.
        path: The file to write.
        format: rbms, for that package's HDF5; ising, for dimod's COO text or, if the name ends in
            .json, its JSON; or potts, for adabmDCA's text.
    """
    model = getattr(model, "model_", model)
    require(isinstance(model, Model), "export_model takes a Model or a fitted estimator.")
    require_choice("format", format, FORMATS)
    model.examined().require_no_copies()
    FORMATS[format].write(parameters_of(model), Path(path).expanduser())


def _format_of(path: Path) -> str:
    """Both formats of text are found under any name, so their first record decides."""
    if suffix_of(path) in (".h5", ".hdf5", ".hdf"):
        return "rbms"
    lines = (line.split() for line in start_of(path, None).splitlines())
    first = next((words[0] for words in lines if words and not words[0].startswith("#")), "")
    return "potts" if first in ("J", "h") else "ising"
