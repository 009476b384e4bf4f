"""`metrics.json`: a test's metrics, with the rows and the settings that they are of."""

import json
from pathlib import Path
from typing import Any

from rbmlab.config.merging import PlainConfig
from rbmlab.core.labels import UNLABELLED
from rbmlab.data.prepare import HeldOut
from rbmlab.data.schema import Schema
from rbmlab.errors import RbmlabError, counted
from rbmlab.evaluation import Metrics
from rbmlab.files import write_bytes

ROWS = "data/rows"


def describe_test_rows(test: HeldOut, schema: Schema) -> str:
    unknown = int((test.rows.labels == UNLABELLED).sum()) if schema.output_names else 0
    aside = f" ({unknown:,} without a label)" if unknown else ""
    return f"{counted(len(test.rows), 'row')} {test.origin}{aside}"


def write_metrics(
    path: Path, metrics: Metrics, rows: str, now: PlainConfig, stored: PlainConfig
) -> None:
    """Those of the data's arguments that are `now` other than at training are written too."""
    notes = {f"data/{key}": value for key, value in now.items() if value != stored.get(key)}
    notes |= {"data/binarize": now["binarize"]} if now["binarize"] else {}
    content = metrics | {ROWS: rows} | notes
    write_bytes(path, json.dumps(content, indent=2).encode() + b"\n")


def read_metrics(path: Path) -> tuple[Metrics, PlainConfig]:
    """The metrics, and the data's arguments that `test` was given. Nothing if there is no file."""
    try:
        content: dict[str, Any] = dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (TypeError, ValueError) as error:
        raise RbmlabError(f"{path} is damaged. Run `rbmlab test` again.") from error
    content.pop(ROWS, None)
    notes = [key for key in content if key.startswith("data/")]
    arguments = {key.removeprefix("data/"): content.pop(key) for key in notes}
    return content, arguments
