"""Models, data and processes that several test files use."""

import itertools
import json
import multiprocessing
import os
import pickle
import shlex
import socket
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from hypothesis import HealthCheck, settings

import rbmlab
from rbmlab.cli.main import main
from rbmlab.core.blocks import Block
from rbmlab.core.labels import LABEL, LabelBlock
from rbmlab.core.random import seeded
from rbmlab.core.rbm import RBM
from rbmlab.core.units import Bernoulli
from rbmlab.data.new_rows import expected_by, with_training_names
from rbmlab.io.formats import read_source
from rbmlab.modalities.table.module import Table

INTO = "--trainer.default_root_dir"
CLASSIFY = (
    "fit --config table/classifier --data.label group --model.epochs 3 "
    "--finetune.epochs 30 --finetune.lr 0.05"
)
QUICK = "--model.hidden_sizes [8] --model.epochs 1 --trainer.check_val_every_n_epoch 100"
CLASSIFIER = f"fit --config table/classifier {QUICK} --finetune.epochs 20 --finetune.lr 0.1"
SOUND = "--model.init_std 0.01"
"""With it, the hardly trained RBM of a classifier is no worse than independent columns."""
BY_GIBBS = "--data.bins null --model.cell_updates null"
"""With it, the RBM of `table/rbm` takes numbers as they are, and itself fills and scores."""
GENERATIVE = f"fit --config table/rbm {QUICK} --model.cell_updates 30"


def repeatable(examples):
    """Settings for a property test that tries the same examples every time."""
    return settings(
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
        deadline=None,
        max_examples=examples,
    )


def write(path, *lines):
    Path(path).write_text("\n".join(lines) + "\n", encoding="utf-8")


def as_written(path, **options):
    return pd.read_csv(path, dtype=str, keep_default_na=False, **options)


def load(path, label="group", **options):
    """A table's data module, with every row a training row."""
    return Table(path=path, label=label, validation=0, test_fraction=0, **options)


def assert_same(first, second):
    """Two data modules give the same training rows and classes."""
    torch.testing.assert_close(
        *((own.splits.train.blocks, own.splits.train.labels) for own in (first, second))
    )
    assert first.splits.schema.classes == second.splits.schema.classes


TOPICS = {
    "space": ["orbit", "moon", "rocket", "launch", "planet", "comet"],
    "food": ["bread", "cheese", "soup", "onion", "butter", "pepper"],
    "sport": ["goal", "team", "match", "coach", "league", "score"],
}


def documents(count, seed=0):
    rng = np.random.default_rng(seed)
    labels = [list(TOPICS)[number % 3] for number in range(count)]
    pools = {name: [*words, "today", "really", "the"] for name, words in TOPICS.items()}
    return [" ".join(rng.choice(pools[name], rng.integers(8, 30))) for name in labels], labels


@torch.no_grad()
def random_rbm(
    visible=None, size=4, hidden=None, hidden_size=3, label=None, deviation=0.7, seed=0, offset=0.0
):
    """A small RBM in float64. A label block has three classes."""
    blocks = {"v": Block(visible or Bernoulli(), size, hidden_size)}
    if label is not None:
        blocks[LABEL] = LabelBlock(label, 3, hidden_size)
    rbm, generator = RBM(blocks, hidden or Bernoulli(), hidden_size, offset).double(), seeded(seed)
    for parameter in rbm.parameters():
        parameter.normal_(0, deviation, generator=generator)
    for block in rbm.blocks.values():
        block.base_field.normal_(0, 0.3, generator=generator)
    return rbm


def some_rows(rbm, count, seed=1):
    """Valid rows of the block `v`, with from 1 to 6 words if it holds counts."""
    with torch.no_grad():
        draws = (torch.arange(count, dtype=rbm.bias.dtype) % 6 + 1)[:, None]
        hidden = rbm.hidden.sample(rbm.bias.expand(count, -1), seeded(seed))
        return {"v": rbm.sample_visible(hidden, seeded(seed, 1), draws)["v"]}


def all_states(size, values=(0.0, 1.0)):
    return torch.tensor(list(itertools.product(values, repeat=size)), dtype=torch.float64)


def frequencies(rows, states):
    return (rows[:, None] == states).all(-1).double().mean(0)


def run_cli(line, *more):
    """The exit status of a command run in this process."""
    try:
        main([*shlex.split(line), *map(str, more)])
    except SystemExit as exit:
        return exit.code or 0
    return 0


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def weights(folder, name="model.ckpt"):
    return torch.load(Path(folder, name), weights_only=True)["state_dict"]


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


# Real processes, forked from a server that has done the imports, which take seconds each time.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["rbmlab.cli.training", "rbmlab.cli.tools", "sklearn.datasets", "torch._dynamo"]
)


def _enter(environment, folder, log, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    torch.set_num_threads(1)
    from pytorch_lightning.utilities import rank_zero_only

    rank_zero_only.rank = int(environment.get("RANK", 0))  # Lightning read it on import
    with Path(log).open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.exit(function(*arguments))


def start(function, *arguments, ranks=1):
    """`function` in one process for each rank, as a launcher would start them. See `output`."""
    processes, port = [], free_port()
    for rank in range(ranks):
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "MASTER_PORT": port}
        place = {key: str(value) for key, value in place.items()} | {"MASTER_ADDR": "127.0.0.1"}
        environment = dict(os.environ) | (place if ranks > 1 else {})
        context = environment, Path.cwd(), "output.log", function, arguments
        processes.append(_CONTEXT.Process(target=_enter, args=context, daemon=True))
        processes[-1].start()
    return processes


def finish(processes, seconds=180):
    """The exit statuses."""
    try:
        wait_for(lambda: not any(process.is_alive() for process in processes), seconds)
    finally:
        for process in processes:
            process.kill()
    return [process.exitcode for process in processes]


def output():
    return Path("output.log").read_text()


def on_ranks(ranks, line):
    """Run a command to its end on that many gloo processes."""
    flags = f" --trainer.devices {ranks} --trainer.strategy ddp" if ranks > 1 else ""
    assert finish(start(run_cli, line + flags, ranks=ranks)) == [0] * ranks, output()


@torch.no_grad()
def two_modes(size=8, hidden_size=4, coupling=4.0, tilt=0.1):
    """An RBM whose units are all off or all on, with no way between for a Gibbs chain."""
    weight = torch.full((size, hidden_size), coupling, dtype=torch.float64)
    return RBM.from_weights(weight, tilt - weight.sum(1) / 2, -weight.sum(0) / 2)


PAIRS = {(2, 11), (4, 9), (5, 14)}


def family(count, letters="ADEKLRSV", path=None):
    """Sequences of 14 sites. The first is always C, and the `PAIRS` have letters that match."""
    codes = np.random.default_rng(count).integers(len(letters), size=(count, 14))
    for first, second in PAIRS:
        codes[:, second - 1] = len(letters) - 1 - codes[:, first - 1]
    sequences = ["C" + "".join(row) for row in np.array([*letters])[codes[:, 1:]]]
    if path:
        write(path, *(f">s{number}\n{own}" for number, own in enumerate(sequences)))
    return sequences


def rows_of(source, streamed=False, expected=None, **options):
    """What a reader gives, read whole or as a stream."""
    from rbmlab.core.ranks import Ranks
    from rbmlab.data.streams.chunks import chunks_of, concat_frames
    from rbmlab.io.examples import Expected, FileOptions
    from rbmlab.io.formats import open_source, read_opened

    reader = open_source(source, FileOptions(**options), expected or Expected())
    if not streamed:
        return read_opened(reader).inputs
    return reader.examples(concat_frames(c.frame for c in chunks_of(reader, "", Ranks()))).inputs


def in_small_chunks(patch=setattr):
    """Streams that cut a table of a few thousand rows as they would one of many millions."""
    from rbmlab.data.streams import chunks, reservoir, spill, windows
    from rbmlab.io import hub, reader, text

    for module, sizes in {
        reader: {"MOST_ROWS": 90, "FEW_BATCHES": 0},
        hub: {"ROWS_OF_UNKNOWN_SIZE": 90},
        text: {"SMALLEST": 4000, "LARGEST": 4000, "WHOLE": 9000},
        chunks: {"MOST_BYTES": 15_000},
        reservoir: {"MOST_ROWS": 200, "MOST_PARTS": 3},
        spill: {"MOST_ROWS_PER_WINDOW": 300, "FEWEST_ROWS_PER_BLOCK": 4},
        windows: {"MOST_BATCHES_PER_STRETCH": 7, "BATCHES_PER_IMPUTATION": 4},
    }.items():
        for name, size in sizes.items():
            assert hasattr(module, name)
            patch(module, name, size)


def many_rows(count=1500):
    """A table that is sorted by its label, in which `x` tells the rows apart."""
    rng, numbers = np.random.default_rng(0), np.arange(count)
    group = numbers * 3 // count
    columns = {
        "x": (rng.permutation(count) + 0.5) / 16,
        "y": (group + rng.normal(0, 0.3, count)).round(2),
        "z": np.where(numbers % 7 == 3, np.nan, (rng.normal(group == 1, 0.3)).round(2)),
        "city": rng.choice(["Oslo", "Lima", "São Paulo"], count),
    }
    return pd.DataFrame(columns | {"group": np.array(["a", "b", "c"])[group]})


def unpickled(name):
    """What an earlier release pickled, once it has also been through today's pickling."""
    with rbmlab.old_pickles(), Path(name).open("rb") as file:
        found = torch.load(file, weights_only=False) if name.endswith(".pt") else pickle.load(file)
    return pickle.loads(pickle.dumps(found))


def read_new_source(schema, path, options):
    """A new table, read and named as a trained model's commands do it."""
    opened = read_source(path, options, expected_by(schema, "train"))
    return with_training_names(schema, opened, options)
