"""`metrics.json`: a test's metrics, with the rows and the settings that they are of."""

import json
from pathlib import Path
from typing import Any

from rbmlab.config.merging import PlainConfig
from rbmlab.core.labels import UNLABELLED
from rbmlab.data.prepare import Data
from rbmlab.errors import RbmlabError, counted
from rbmlab.evaluation import Metrics
from rbmlab.files import write_bytes

ROWS = "data/rows"


def describe_test_rows(data: Data) -> str:
    unknown = int((data.test.labels == UNLABELLED).sum()) if data.schema.output_names else 0
    aside = f" ({unknown:,} without a label)" if unknown else ""
    return f"{counted(len(data.test), 'row')} {data.test_origin()}{aside}"


def write_metrics(path: Path, metrics: Metrics, data: Data, stored: PlainConfig) -> None:
    """`stored` holds the data's arguments at training. Those that now differ are written too."""
    now = data.spec()["init_args"]
    notes = {f"data/{key}": value for key, value in now.items() if value != stored.get(key)}
    notes |= {"data/binarize": data.binarize} if data.binarize else {}
    content = metrics | {ROWS: describe_test_rows(data)} | notes
    write_bytes(path, json.dumps(content, indent=2).encode() + b"\n")


def read_metrics(path: Path) -> tuple[Metrics, PlainConfig]:
    """The metrics, and the data's arguments that `test` was given. Nothing if there is no file."""
    try:
        content: dict[str, Any] = dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (TypeError, ValueError) as error:
        raise RbmlabError(f"{path} is damaged. Run `rbmlab test` again.") from error
    content.pop(ROWS, None)
    given = {k.removeprefix("data/"): v for k, v in content.items() if k.startswith("data/")}
    return {k: v for k, v in content.items() if not k.startswith("data/")}, given
