"""dimod's binary quadratic models, as COO text or as the JSON of `to_serializable`.

Their energy is sum h_i s_i + sum J_ij s_i s_j, so the signs are the opposite of ours. Hidden units
are the last variables, and their number stands in a comment or under `info`.
"""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from rbmlab.config.merging import as_spec
from rbmlab.errors import RbmlabError, require
from rbmlab.exchange.parameters import Parameters
from rbmlab.exchange.records import numbers_in, places_in, records_in, write_text
from rbmlab.io.examples import Array
from rbmlab.io.text import pieces_of, suffix_of
from rbmlab.memory import require_memory

UNITS = {"BINARY": "bernoulli", "SPIN": "spin"}


def read(path: Path) -> Parameters:
    text = "".join(pieces_of(path, None))
    return _from_json(text) if text.lstrip().startswith("{") else _from_coo(text)


def _from_coo(text: str) -> Parameters:
    comments = " ".join(re.findall(r"(?m)^\s*#.*", text))
    vartype = re.search(r"vartype[:=]\s*(\w+)", comments)
    if vartype is None:
        raise RbmlabError(
            "It is no model of rbms (.h5), dimod or adabmDCA. If it is dimod's COO text, begin it "
            "with the line `# vartype=SPIN` or `# vartype=BINARY`."
        )
    records, hidden = records_in(text, 3), re.search(r"hidden=(\d+)", comments)
    labels, places = np.unique(places_in(records[:, :2]), return_inverse=True)
    rows, columns = places.reshape(-1, 2).T
    matrix = _matrix(len(labels), rows, columns, numbers_in(records[:, 2]))
    return _parameters(matrix, vartype[1], int(hidden[1]) if hidden else 0)


def _from_json(text: str) -> Parameters:
    try:
        content = json.loads(text)
        labels, size = content["variable_labels"], len(content["variable_labels"])
        rows, columns = (np.r_[:size, content[f"quadratic_{end}"]] for end in ("head", "tail"))
        biases = np.r_[content["linear_biases"], content["quadratic_biases"]].astype(float)
        matrix = _matrix(size, places_in(rows), places_in(columns), biases)
        vartype, hidden = content["variable_type"], int(content.get("info", {}).get("hidden", 0))
    except (AttributeError, IndexError, KeyError, RecursionError, TypeError, ValueError) as error:
        if isinstance(error, RbmlabError):
            raise
        raise RbmlabError(
            f"It is not the JSON of dimod's BinaryQuadraticModel.to_serializable: {error!r}."
        ) from error
    if all(isinstance(label, int) for label in labels):
        order = np.argsort(labels)
        return _parameters(matrix[np.ix_(order, order)], vartype, hidden)
    return replace(_parameters(matrix, vartype, hidden), names=[*map(str, labels[: size - hidden])])


def _matrix(size: int, rows: Array, columns: Array, biases: Array) -> Array:
    """Our couplings, with our fields on the diagonal. As in dimod, repeated terms add up."""
    require_memory(size, size, 24, "A pairwise machine holds a coupling for every pair.")
    matrix = np.zeros((size, size))
    np.subtract.at(matrix, (rows, columns), biases)
    return matrix + matrix.T - np.diag(matrix.diagonal())


def _parameters(matrix: Array, vartype: str, hidden: int) -> Parameters:
    require(vartype in UNITS, f"Its vartype must be SPIN or BINARY, not {vartype}.")
    require(0 <= hidden < len(matrix), "It has no visible variable.")
    fields, size = matrix.diagonal().copy(), len(matrix) - hidden
    np.fill_diagonal(matrix, 0)
    require(not matrix[size:, size:].any(), "Its hidden variables are coupled with each other.")
    couplings = matrix[:size, :size] if matrix[:size, :size].any() or not hidden else None
    units = UNITS[vartype]
    return Parameters(matrix[:size, size:], fields[:size], fields[size:], couplings, units, units)


def write(parameters: Parameters, path: Path) -> None:
    vartype, fields, pairs = _terms_of(parameters)
    (rows, columns), hidden = pairs.nonzero(), len(parameters.hidden_bias)
    if suffix_of(path) != ".json":
        digits = partial(np.format_float_positional, trim="0")  # dimod cannot read an exponent
        lines = [f"# vartype={vartype}\n", f"# hidden={hidden}\n" * bool(hidden)]
        lines += [f"{i} {i} {digits(bias)}\n" for i, bias in enumerate(fields)]
        lines += [f"{i} {j} {digits(pairs[i, j])}\n" for i, j in zip(rows, columns, strict=True)]
        return write_text(lines, path)
    names = parameters.names or []
    content = {
        "type": "BinaryQuadraticModel",
        "version": {"bqm_schema": "3.0.0"},
        "use_bytes": False,
        "index_type": "int32",
        "bias_type": "float64",
        "num_variables": len(fields),
        "num_interactions": len(rows),
        "variable_labels": [*names, *range(len(names), len(fields))],
        "variable_type": vartype,
        "offset": 0.0,
        "info": {"hidden": hidden},
        "linear_biases": fields.tolist(),
        "quadratic_biases": pairs[rows, columns].tolist(),
        "quadratic_head": rows.tolist(),
        "quadratic_tail": columns.tolist(),
    }
    write_text([json.dumps(content)], path)


def _terms_of(parameters: Parameters) -> tuple[str, Array, Array]:
    """The vartype, h, and J above the diagonal. Hidden units take the visible ones' values."""
    visible, hidden = (as_spec(u)["class_path"] for u in (parameters.visible, parameters.hidden))
    require(
        not parameters.states and {visible, hidden} <= {*UNITS.values()},
        "The format ising needs bernoulli or spin units. For sequences, use potts or rbms.",
    )
    is_spin, size = visible == "spin", parameters.sites
    # h = scale h' + shift
    scale, shift = (1, 0) if visible == hidden else (0.5, 0.5) if is_spin else (2, -1)
    visible_bias = parameters.visible_bias + shift * parameters.weight.sum(1)
    fields = np.concatenate([visible_bias, scale * parameters.hidden_bias])
    pairs = np.zeros((len(fields), len(fields)), np.float32)
    pairs[:size, size:] = scale * parameters.weight
    if parameters.couplings is not None:
        pairs[:size, :size] = np.triu(parameters.couplings, 1)
    return "SPIN" if is_spin else "BINARY", -fields, -pairs
