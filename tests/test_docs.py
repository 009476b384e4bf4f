"""The examples in the docs run."""

import dataclasses
import re
from pathlib import Path

import pytest
import sklearn.datasets
import torch

import rbmlab
from rbmlab import registry
from rbmlab.testing import check_machine, check_objective, check_sampler
from tests.helpers import family, write

DOCS = Path(__file__).parent.parent / "docs"

pytestmark = pytest.mark.filterwarnings("ignore")


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["python.md", "lightning.md"])
def test_the_examples_of_a_page(page):
    for code in examples(page):
        exec(code, {})
    assert rbmlab.load("digits.ckpt").score(*sklearn.datasets.load_digits(return_X_y=True)) > 0.9


def test_the_examples_of_the_generative_page():
    names = {}
    exec("\n".join(examples("generative.md")), names)
    assert names["rows"]["petal length (cm)"].median() < 2.5 and names["log_p"].max() < 0
    assert names["filled"].notna().all(axis=None) and names["again"].shape == names["iris"].shape


def test_the_example_of_the_page_on_predicting():
    names = {}
    exec(*examples("predicting.md"), names)
    assert names["model"].score(names["X"][100:], names["y"][100:]) > 0.3


@pytest.mark.slow
def test_the_page_on_sequences_and_spins(cli, capsys):
    write("wild.fasta", ">wild", family(300, path="kunitz.fasta")[0])
    names, quick = {}, " --trainer.max_steps 30 --model.ais_steps 10"
    page = (DOCS / "sequences.md").read_text().replace("20_000", "400").replace("20000", "400")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
        if language == "python":
            exec(code, names)
        for line in re.findall(r"^rbmlab (.*)", code, re.M):
            cli(line + quick * line.startswith("fit"))
    assert {own[10:12] for own in names["designs"]} == {"CK"} and len(names["effects"]) >= 14 * 19
    assert float(capsys.readouterr().out.split()[1]) == pytest.approx(-1.49, abs=0.06)


def test_the_config_on_the_command_line_page(cli):
    Path("example.yaml").write_text(*examples("cli.md", "yaml"))
    assert "finetune" in cli("fit --config example.yaml --trainer.max_steps 1")


def test_the_sampler_and_the_data_module_of_the_plugin_guide(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    names = {"rbmlab": rbmlab, "dataclasses": dataclasses, "sklearn": sklearn, "__name__": __name__}
    exec("\n".join(examples("plugins.md")[-2:]), names)
    check_sampler(rbmlab.register("two_steps", names["TwoSteps"])())
    data = rbmlab.register("wine", names["Wine"])(columns=12)
    pretraining = rbmlab.Pretraining([8], 2, sampler="two_steps")
    model = rbmlab.fit(pretraining, data, rbmlab.Finetuning(lr=0.1))
    model.save("wine.ckpt")
    assert rbmlab.evaluate(model, data)["test/accuracy"] > 0.8
    assert rbmlab.load("wine.ckpt").n_features_in_ == 12


def test_the_objective_and_the_machine_of_the_plugin_guide():
    names = {"rbmlab": rbmlab, "torch": torch, "__name__": __name__}
    exec("\n".join(examples("plugins.md")[-4:-2]), names)
    check_objective(rbmlab.register("squared_error", names["SquaredError"])())
    check_machine(rbmlab.register("low_rank", names["LowRank"])(2))
    told = {"machine": names["LowRank"](8), "objective": "squared_error", "init_std": 0.3}
    data = rbmlab.create("datamodules", "digits", batch_size=32)
    model = rbmlab.fit(rbmlab.Pretraining([30], 15, **told), data, rbmlab.Finetuning(10, lr=0.02))
    metrics = rbmlab.evaluate(model, data)
    assert metrics["test/accuracy"] > 0.85 and metrics["test/reconstruction_error"] < 0.06
    assert torch.linalg.matrix_rank(model.machine.weight) == 8
