"""Predictions, or anomaly scores, for a new file."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import Tensor

from rbmlab import registry
from rbmlab.data.encoder import decimals_for
from rbmlab.data.new_rows import inputs_and_labels
from rbmlab.data.rows import Rows
from rbmlab.data.streams.mapping import map_chunks
from rbmlab.errors import RbmlabError, require, some
from rbmlab.io.examples import Examples, Expected, FileOptions
from rbmlab.io.formats import errors_naming, read_source
from rbmlab.io.frames import as_frame
from rbmlab.io.names import find_columns
from rbmlab.model.anomalies import anomalies

if TYPE_CHECKING:
    from rbmlab.model.model import Model


def predictions(
    model: Model,
    source: Any,
    options: FileOptions,
    keep: Sequence[Any],
    compute: Callable[[Model, Rows], Tensor],
) -> Iterator[pd.DataFrame]:
    """In parts, a row for each input row: any kept columns, then its predictions or features."""

    def table_of(inputs: Any) -> pd.DataFrame:
        return _as_table(model, compute(model, model.encode(inputs)).cpu())

    return _tables(model, source, options, keep, table_of, "Predicting")


def _as_table(model: Model, results: Tensor) -> pd.DataFrame:
    names = model.schema.output_names
    if not model.machine.predicts:
        return pd.DataFrame(results.float().numpy()).add_prefix("feature_")
    if targets := model.schema.targets:
        columns = [f"prediction_{name}" for name in names] if len(names) > 1 else ["prediction"]
        table = pd.DataFrame(results.numpy(), columns=columns)
        decimals = map(decimals_for, (targets.scale / 100).tolist())
        return table.round(dict(zip(columns, decimals, strict=True)))
    table = pd.DataFrame(results.float().numpy(), columns=[f"p_{name}" for name in names])
    table.insert(0, "prediction", np.array(model.schema.classes)[results.argmax(1).numpy()])
    return table


def scores(
    model: Model, source: Any, options: FileOptions, keep: Sequence[Any]
) -> Iterator[pd.DataFrame]:
    """In parts, a row for each input row: any kept columns, and then how strange it is."""
    return _tables(model, source, options, keep, partial(anomalies, model), "Scoring")


def _tables(
    model: Model,
    source: Any,
    options: FileOptions,
    keep: Sequence[Any],
    table_of: Callable[[Any], pd.DataFrame],
    title: str,
) -> Iterator[pd.DataFrame]:
    def with_source_columns(opened: Examples, _: int | None = None) -> pd.DataFrame:
        kept = _kept_columns(opened.inputs, keep) if keep else pd.DataFrame()
        table = table_of(_inputs(model, opened, kept))
        if opened.source.files is not None:
            table["file"] = opened.source.files
        if opened.source.names is not None:
            table.insert(0, "name", opened.source.names)
        twice = kept.columns.intersection(table.columns)
        require(twice.empty, f"--keep cannot copy {some(twice)}: the output has that name already.")
        return pd.concat([kept.reset_index(drop=True), table], axis=1) if keep else table

    with errors_naming(source, "--"):
        if opened := _read_by_plugin(model, source):
            return iter([with_source_columns(opened)])
    outputs = model.schema.head.size if model.machine.predicts else model.machine.feature_count
    return map_chunks(model.schema, source, options, with_source_columns, title, outputs)


def _read_by_plugin(model: Model, source: Any) -> Examples | None:
    """The rows as a plugin's data module reads them, if it reads files."""
    spec = model.config.data
    if registry.is_built_in("datamodules", spec["class_path"]):
        return None
    try:
        examples = registry.create("datamodules", spec).read_new_rows(source)
    except Exception as error:  # such as for a label that the new file lacks
        raise RbmlabError(
            f"The data module {spec['class_path']} could not read it ({type(error).__name__}: "
            f"{error}). Lay it out like the training file, or give the module a `read_new_rows`."
        ) from error
    return examples and read_source(examples, FileOptions(), Expected())


def _kept_columns(frame: Any, keep: Sequence[Any]) -> pd.DataFrame:
    if isinstance(frame, np.ndarray) and frame.ndim == 2:
        frame = as_frame(frame)
    require(isinstance(frame, pd.DataFrame), "It has no columns for --keep.")
    return frame[[*dict.fromkeys(find_columns(frame.columns, keep, "--keep"))]]


def _inputs(model: Model, opened: Examples, kept: pd.DataFrame) -> Any:
    frame, schema = opened.inputs, model.schema
    by_position = schema.input_names is None or schema.source.width is not None
    if by_position and isinstance(frame, pd.DataFrame) and frame.shape[1] > max(schema.layouts):
        opened = Examples(frame.drop(columns=kept.columns))
    return inputs_and_labels(schema, opened, labelled=False).inputs
