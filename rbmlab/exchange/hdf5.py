"""The HDF5 files of the package rbms, which hold a group `update_N` for each saved update."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rbmlab.config.merging import as_spec
from rbmlab.errors import RbmlabError, require, require_choice
from rbmlab.exchange.parameters import Parameters
from rbmlab.files import write_bytes
from rbmlab.io.examples import Array
from rbmlab.memory import require_room

POTTS = "categorical"
KINDS = {
    "BBRBM": ("bernoulli", "bernoulli"),
    "PBRBM": (POTTS, "bernoulli"),
    "IIRBM": ("spin", "spin"),
    "BGRBM": ("bernoulli", "gaussian"),
    "IGRBM": ("spin", "gaussian"),
    "PBM": (POTTS, None),
}
"""Each `model_type`, with its visible and its hidden units."""
HYPERPARAMETERS = {"batch_size": 200, "gibbs_steps": 10, "learning_rate": 0.01, "L1": 0, "L2": 0}
"""Its reader asks for these."""


def _h5py() -> Any:
    try:
        import h5py
    except ImportError as error:
        raise RbmlabError("HDF5 files need the package h5py: pip install h5py") from error
    return h5py


def read(path: Path) -> Parameters:
    """The last update."""
    try:
        with _h5py().File(path, "r") as file:
            return _parameters_in(file)
    except (OSError, KeyError, TypeError, ValueError, AttributeError) as error:
        if isinstance(error, RbmlabError):
            raise
        raise RbmlabError(f"It is damaged, or no model of rbms: {error}") from error


def _values(dataset: Any) -> Array:
    require_room(4 * dataset.nbytes, "Reading it needs", "")
    return np.asarray(dataset[()], np.float32)


def _parameters_in(file: Any) -> Parameters:
    updates = [name for name in file if re.fullmatch(r"update_\d+", name)]
    require(updates, "It has no group such as update_100, so it is no model of rbms.")
    group = file[max(updates, key=lambda name: int(name.removeprefix("update_")))]
    is_old, group = "params" not in group, group.get("params", group)
    weight = _values(group["weight_matrix"])
    usual = b"PBRBM" if weight.ndim == 3 else b"BBRBM"
    kind = (file["model_type"][()] if "model_type" in file else usual).decode()
    require_choice("model_type", kind, KINDS)
    visible, hidden = KINDS[kind]
    fields = _values(group["vbias" if hidden else "bias"])
    if is_old and visible == POTTS and len(fields) < fields.shape[1]:  # with the states first
        weight, fields = weight.swapaxes(0, 1), fields.T
    states = fields.shape[1] if visible == POTTS else 0
    if hidden is None:
        couplings = weight.reshape(fields.size, fields.size)
        parameters = replace(Parameters.without_hidden(fields.ravel(), couplings), states=states)
        parameters = parameters.with_symmetric_couplings()
    else:
        variance = {"variance": 1 / len(fields)} if hidden == "gaussian" else {}
        parameters = Parameters(
            weight.reshape(-1, weight.shape[-1]),
            fields.ravel(),
            _values(group["hbias"]),
            visible="bernoulli" if states else visible,
            hidden={"class_path": hidden, "init_args": variance},
            states=states,
        )
    if "parallel_chains" not in file or file["parallel_chains"].shape[1:] != (parameters.sites,):
        return parameters
    chains = _values(file["parallel_chains"])
    if states:
        chains = (chains[..., None] == np.arange(states)).reshape(len(chains), -1)
    return replace(parameters, samples=chains)


def write(parameters: Parameters, path: Path) -> None:
    parameters, buffer = parameters.with_gap_first(), io.BytesIO()
    kind, arrays = _arrays_of(parameters)
    chains = parameters.samples
    assert chains is not None
    if parameters.states:
        chains = chains.reshape(len(chains), parameters.sites, -1).argmax(-1)
    with _h5py().File(buffer, "w") as file:
        file["model_type"], file["parallel_chains"] = kind, chains.astype(np.float32)
        sizes = {"num_visibles": parameters.sites, "num_hiddens": len(parameters.hidden_bias)}
        for name, value in (HYPERPARAMETERS | sizes | {"num_chains": len(chains)}).items():
            file[f"hyperparameters/{name}"] = value
        update = file.create_group("update_1")
        update.create_group("flags")
        for name, array in arrays.items():
            update[f"params/{name}"] = array
            update[name] = update[f"params/{name}"]  # a link, where its older releases look
        update["time"], update["torch_rng_state"] = 0.0, torch.Generator().get_state().numpy()
        for number, part in enumerate(np.random.RandomState(0).get_state()):
            update[f"numpy_rng_arg{number}"] = part
    write_bytes(path, buffer.getbuffer())


def _arrays_of(parameters: Parameters) -> tuple[str, dict[str, Array]]:
    hidden, size = as_spec(parameters.hidden), len(parameters.hidden_bias)
    visible = POTTS if parameters.states else as_spec(parameters.visible)["class_path"]
    units = visible, hidden["class_path"] if size else None
    kinds = [kind for kind in KINDS if KINDS[kind] == units]
    require(
        parameters.couplings is None or (kinds and not size),
        "rbms has no such machine with couplings. For bits or spins, use the format ising.",
    )
    require(kinds, f"rbms has no RBM of {units[0]} visible and {units[1]} hidden units.")
    shape = (parameters.sites, parameters.states) if parameters.states else (parameters.sites,)
    fields = parameters.visible_bias.reshape(shape)
    if parameters.couplings is not None:
        return kinds[0], {"weight_matrix": parameters.couplings.reshape(2 * shape), "bias": fields}
    # Its Gaussian units have the variance 1 / sites.
    scale = (hidden["init_args"]["variance"] * shape[0]) ** 0.5 if units[1] == "gaussian" else 1
    return kinds[0], {
        "weight_matrix": scale * parameters.weight.reshape(*shape, size),
        "vbias": fields,
        "hbias": scale * parameters.hidden_bias,
    }
