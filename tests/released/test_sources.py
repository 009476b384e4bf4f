"""A run of the release knows its source by a digest, which today's readers must give again."""

import json
import shlex
from pathlib import Path

import pytest

import rbmlab
from rbmlab.data.prepare import dataset_of
from rbmlab.migrations.sweep import as_in_its_format
from tests.released.record_sources import LONG, SOURCES, table, write_long, write_short

DIGESTS = json.loads((Path(__file__).parent / "ab3c6f5/sources.json").read_text())
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("sources"))
        write_long(table(LONG))
        write_short(table(60))
        return Path.cwd()


@pytest.mark.parametrize("name", SOURCES)
def test_the_digest_is_the_recorded_one(name, folder):
    recipe, *flags = shlex.split(SOURCES[name])
    settings = {
        key.removeprefix("--data."): v for key, v in zip(flags[::2], flags[1::2], strict=True)
    }
    settings |= {"stream": True} if "stream" in settings else {}
    data = rbmlab.create("datamodules", recipe.partition("/")[0], path=folder / name, **settings)
    assert dataset_of(as_in_its_format(data, 1)).fingerprint == DIGESTS[name]
