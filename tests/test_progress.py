"""Long work shows how much of it is left."""

import logging
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import rbmlab
from rbmlab import progress
from rbmlab.estimators import RBMTransformer
from rbmlab.progress import Bar, hidden, track
from tests.helpers import BY_GIBBS, GENERATIVE, INTO, wait_for

pytestmark = pytest.mark.filterwarnings("ignore::rbmlab.RbmlabWarning")


@pytest.fixture
def shown(monkeypatch, caplog):
    """The titles and shares that a log gets if it is told of every step."""
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", -1)
    caplog.set_level(logging.INFO, "rbmlab")

    def lines():
        found = (re.match(r"([\w ]+): (\d+)%", message) for message in caplog.messages)
        found = [(match[1], int(match[2])) for match in found if match]
        caplog.clear()
        return found

    return lines


@pytest.fixture
def terminal(monkeypatch):
    written = []
    stream = SimpleNamespace(write=written.append, isatty=lambda: True, flush=lambda: None)
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setenv("TERM", "xterm")
    return lambda: monkeypatch.setattr(sys, "stderr", stream) or written


def test_inner_work_moves_the_outer_bar_and_never_back(shown):
    for _ in track(range(2), "Outer"):
        for _ in range(2):
            list(track(range(5), "Inner"))
    titles, shares = zip(*shown(), strict=True)
    assert {*titles} == {"Outer"} and [*shares] == sorted(shares)
    assert {*shares} == {*range(0, 100, 10)}


def test_a_terminal_gets_a_bar_that_goes_when_the_work_fails(terminal):
    written = terminal()
    with pytest.raises(KeyError), Bar("[b]Sampling"):
        unfinished = track(range(4))
        next(unfinished), next(unfinished)
        wait_for(lambda: "25%" in "".join(written), 20)
        raise KeyError
    assert "[b]Sampling" in "".join(written) and "\x1b[?25h" in "".join(written)
    assert not progress._open


def test_quick_or_quiet_work_and_other_ranks_leave_a_terminal_alone(terminal, monkeypatch):
    written, drawn = terminal(), []
    monkeypatch.setattr(progress, "DELAY", 600)
    list(track(range(3)))
    assert not written
    monkeypatch.setattr(progress, "_drawing", lambda: drawn.append(1) or hidden(False))
    with hidden():
        list(track(range(3)))
    RBMTransformer(2, n_iter=1).fit(np.eye(9))
    with monkeypatch.context() as other:
        other.setenv("LOCAL_RANK", "1")
        list(track(range(3)))
    assert not drawn
    list(track(range(3)))
    assert drawn


def test_every_job_goes_by_its_work_on_a_small_file(cli, shown, people, eager):
    def moves(title):
        return len({share for name, share in lines if name == title}) > 3

    people.assign(x=np.arange(240) % 7 / 2).to_csv("t.csv", index=False)
    people.assign(x=np.nan).to_csv("gaps.csv", index=False)
    settings = "--model.hidden_sizes [24] --model.sampler persistent --model.ais_steps 50"
    cli(f"{GENERATIVE} {BY_GIBBS} --data.path t.csv {settings} --model.epochs 5 {INTO} run")
    for line, title in {
        "score --ckpt_path run --input gaps.csv --output o.csv": "Scoring",
        "impute --ckpt_path run --input gaps.csv --output o.csv": "Filling missing cells",
        "sample --ckpt_path run --steps 50": "Sampling",
        "test --ckpt_path run --model.likelihood true": "Reverse AIS",
        "report run": "Sampling",
    }.items():
        shown()
        cli(line)
        lines = shown()
        assert moves(title), line
    rbmlab.Model.load("run").log_likelihood(people.assign(x=1.0))
    lines = shown()
    assert moves("AIS")
