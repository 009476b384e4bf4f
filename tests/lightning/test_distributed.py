"""Several real gloo processes give the mathematics of one."""

import copy
import os
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import rbmlab
from rbmlab import Finetuning, Label, Pretraining
from rbmlab.backends.cpu.couplings import compiled
from rbmlab.core.contracts import trial_rows
from rbmlab.core.labels import LABEL
from rbmlab.core.machines.folded import MeanFieldGradient
from rbmlab.core.objectives.autograd import AutogradGradient
from rbmlab.core.objectives.contrastive import ContrastiveGradient
from rbmlab.core.objectives.gradient import Batch
from rbmlab.core.objectives.losses import Likelihood, PseudoLikelihood
from rbmlab.core.objectives.pairwise import PairwiseGradient
from rbmlab.core.penalties import L1, L2, Combined, CrossEntropy, L1Activity, Laplace, Quadratic
from rbmlab.core.random import seeded
from rbmlab.core.ranks import Ranks
from rbmlab.core.units import Bernoulli, Counts, Gaussian
from rbmlab.modalities.array.datasets import Digits
from tests.core.test_convolution import convolutional
from tests.core.test_dbm import joined
from tests.core.test_gradients import Fixed, RowsAndWeights
from tests.core.test_pairwise import mixed, states_of
from tests.helpers import (
    family,
    finish,
    free_port,
    metrics,
    on_ranks,
    output,
    random_rbm,
    run_cli,
    some_rows,
    start,
    wait_for,
    weights,
)

pytestmark = pytest.mark.slow

INTO = "--trainer.default_root_dir"
SMALL = (
    "fit --config digits/ls_dbn --model.hidden_sizes [12,8] --data.batch_size "
    "300 --trainer.accelerator cpu"
)


def _compare_updates():
    dist.init_process_group("gloo")
    cases = [
        (Bernoulli, None, Laplace),
        (Bernoulli, None, Quadratic),
        (Bernoulli, Label("binary"), L1Activity),
        (lambda: Gaussian(learn_variance=True), None, lambda: CrossEntropy(decay=0.5)),
        (Counts, Label(weight=2, discriminative=3), RowsAndWeights),
    ]
    for units, label, make_penalty in cases:
        for size in (7, 1):  # uneven shares, and fewer rows than ranks
            rbm, labels = random_rbm(units(), label=label), torch.arange(size) % 3
            rows, chains = some_rows(rbm, size), some_rows(rbm, 3, seed=2)
            chains |= {LABEL: rbm.blocks[LABEL].codes} if label else {}
            results = []
            for ranks in (Ranks(), Ranks.current()):
                penalty = make_penalty().double()
                penalty.setup(3)
                mine, my_chains = (
                    {k: ranks.share(v) for k, v in part.items()} for part in (rows, chains)
                )
                learner = ContrastiveGradient(
                    rbm, Fixed(my_chains), penalty.double(), centred=True, ranks=ranks
                )
                results.append(
                    list(
                        learner.gradients(Batch(mine, size, ranks.share(labels)), {}, seeded())[
                            0
                        ].values()
                    )
                )
            assert_close(*results, rtol=0, atol=1e-12)


def _compare_other_machines():
    dist.init_process_group("gloo")
    for size in (7, 1):
        for kind, rbm, penalty in [
            (MeanFieldGradient, joined([3, 2, 3, 2]).joint, None),
            (
                AutogradGradient,
                convolutional((4, 5, 2), 3, 2, Gaussian),
                Combined([Laplace(), L1()]),
            ),
        ]:
            rows, chains, results = some_rows(rbm, size), trial_rows(rbm), []
            for ranks in (Ranks(), Ranks.current()):
                mine, my_chains = (
                    {k: ranks.share(v) for k, v in part.items()} for part in (rows, chains)
                )
                learner = kind(
                    copy.deepcopy(rbm), Fixed(my_chains), penalty, not penalty, ranks=ranks
                )
                found = learner.gradients(Batch(mine, size), {}, seeded())[0]
                results.append([*found.values(), *learner.rbm.buffers()])
            assert_close(*results, rtol=0, atol=1e-12)


def _compare_pairwise():
    dist.init_process_group("gloo")
    for size, hidden, objective in product((7, 1), (0, 2), (Likelihood(), PseudoLikelihood())):
        rbm, results = mixed(hidden).float(), []
        rows, chains = (rbm.as_blocks(states_of(rbm)[k::5][:n]) for k, n in [(0, size), (1, 3)])
        for ranks in (Ranks(), Ranks.current()):
            mine, my_chains = (
                {k: ranks.share(v) for k, v in part.items()} for part in (rows, chains)
            )
            learner = PairwiseGradient(
                compiled(rbm), Fixed(my_chains), L2(0.3), True, ranks=ranks, objective=objective
            )
            results.append([*learner.gradients(Batch(mine, size), {}, seeded())[0].values()])
        assert_close(*results, rtol=0, atol=1e-5)


def test_a_pairwise_machine_keeps_all_ranks_chains(cli):
    family(300, path="family.fasta")
    flags = "--data.path family.fasta --model.epochs 3 --model.sampler.chains 51"
    on_ranks(2, f"fit --config sequences/bmdca {flags} --model.sampler.turns 1 {INTO} run")
    assert rbmlab.Model.load("run").chains[0]["visible"].shape == (51, 14 * 21)


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("compare", [_compare_updates, _compare_other_machines, _compare_pairwise])
def test_an_update_equals_that_of_one_process(compare, ranks):
    assert finish(start(compare, ranks=ranks)) == [0] * ranks, output()


def _fit_and_keep_each_ranks_state():
    pretraining = Pretraining([6], 1, sampler="persistent", penalty="laplace", label=Label())
    trainer = {"devices": 4, "strategy": "ddp", "accelerator": "cpu", "max_steps": 6}
    model = rbmlab.fit(pretraining, Digits(batch_size=3), Finetuning(dropout=0.2), trainer=trainer)
    own = pretraining.progress.ranks[dist.get_rank()]
    state = model.machine.state_dict(), own["generator"], own["chains"]["hidden"]
    torch.save(state, f"rank{dist.get_rank()}.pt")


def test_ranks_share_weights_but_not_noise_even_with_fewer_rows_than_ranks():
    assert finish(start(_fit_and_keep_each_ranks_state, ranks=4)) == [0] * 4, output()
    states, generators, chains = zip(
        *(torch.load(f"rank{rank}.pt") for rank in range(4)), strict=True
    )
    assert_close(states[1:], states[:1] * 3, rtol=0, atol=0)
    assert len({generator.numpy().tobytes() for generator in generators}) == 4
    assert [len(own) for own in chains] == [1, 1, 1, 0]


def test_fine_tuning_equals_that_of_one_process(cli):
    cli(f"{SMALL} --model.epochs 2 --finetune null {INTO} pretrained")
    tune = "fit --ckpt_path pretrained/model.ckpt --finetune '{epochs: 2, optimizer: SGD, lr: 0.5}'"
    cli(f"{tune} {INTO} one")
    on_ranks(4, f"{tune} --trainer.accelerator cpu {INTO} four")
    assert_close(weights("four"), weights("one"))


def test_figures_and_predictions_equal_those_of_one_process(cli):
    on_ranks(
        4,
        "fit --config newsgroups/hybrid --data.validation 3 --model.hidden_sizes [4] "
        f"--model.epochs 2 --trainer.accelerator cpu {INTO} run",
    )
    assert output().count("Saved") == 1 and "arning" not in output().replace("warning: In ", "")
    Path("new.txt").write_text("\n".join(f"{'moon ' * n} soup team" for n in range(7)))
    commands = [
        "test --ckpt_path run --model.likelihood true",
        "predict --ckpt_path run --input new.txt --output out.csv",
    ]
    for command in commands:
        cli(command)
    wanted, predictions = metrics("run"), pd.read_csv("out.csv")
    for written in ("run/metrics.json", "out.csv"):
        Path(written).unlink()
    for command in commands:
        on_ranks(4, f"{command} --trainer.accelerator cpu")
    found = metrics("run")
    assert found.pop("data/rows") == wanted.pop("data/rows")
    assert found == pytest.approx(wanted, rel=1e-6) and "test/precision_at_8" in wanted
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), predictions)


def test_lightning_starts_four_ranks_with_plugins_and_they_end_when_one_dies():
    flags = (
        f"{SMALL} --model.visible_units ising --model.penalty normal --model.epochs "
        "2 --finetune.epochs 99999"
    )
    flags += " --trainer.devices 4 --trainer.strategy ddp --save_every 0"
    with Path("output.log").open("w") as log:
        parent = subprocess.Popen([sys.executable, "-m", "rbmlab", *flags.split()], stderr=log)
    try:
        wait_for(lambda: "layer2" in output() or parent.poll() is not None, 240)
        ranks = [psutil.Process(parent.pid), *psutil.Process(parent.pid).children()]
        assert len(ranks) == 4 and len(list(Path("runs").iterdir())) == 1, output()
        ranks[2].kill()
        assert not psutil.wait_procs(ranks[1:], timeout=60)[1] or all(
            r.status() == "zombie" for r in ranks[1:] if r.is_running()
        )
        assert parent.wait(60) != 0
    finally:
        parent.kill()


def test_two_torchrun_agents_stand_for_two_machines():
    run = f"{SMALL} --trainer.max_epochs 2 --trainer.strategy ddp --trainer.num_nodes 2"
    launch = (
        f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    )
    agents = [
        subprocess.Popen(
            [sys.executable, *f"{launch} --node-rank {node} -m rbmlab {run}".split()],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        )
        for node in range(2)
    ]
    try:
        assert [agent.wait(240) for agent in agents] == [0, 0]
    finally:
        for agent in agents:
            agent.terminate()
    [folder] = Path("runs").iterdir()
    on_ranks(2, f"{SMALL} --trainer.max_epochs 2 {INTO} one_machine")
    assert_close(weights(folder), weights("one_machine"), rtol=0, atol=0)


def test_the_others_end_when_rank_zero_is_killed():
    line = (
        f"{SMALL} --model.epochs 99999 --trainer.devices 2 --trainer.strategy ddp "
        f"--save_every 0 {INTO} run"
    )
    ranks = start(run_cli, line, ranks=2)
    wait_for(Path("run/metrics.csv").exists)
    os.kill(ranks[0].pid, signal.SIGKILL)
    assert 0 not in finish(ranks, 60)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_nccl(cli):
    on_ranks(2, f"fit --config digits/ls_dbn --trainer.accelerator cuda {INTO} run")
    cli("test --ckpt_path run --trainer.accelerator cpu")
    assert metrics("run")["test/accuracy"] > 0.95
