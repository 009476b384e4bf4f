"""The examples in the docs run, and the reference is that of the source."""

import dataclasses
import re
import runpy
from pathlib import Path

import pytest
import sklearn.datasets
import torch
import yaml

import rbmlab
from rbmlab import estimators, registry, testing
from rbmlab.config.config import SECTIONS
from rbmlab.config.merging import as_flags
from rbmlab.config.recipes import read_config, recipes
from rbmlab.sweeps.trials import full_config
from rbmlab.testing import check_machine, check_objective, check_sampler
from tests.helpers import family

DOCS = Path(__file__).parent.parent / "docs"
KEYS, PYTHON = "reference/keys.md", "reference/python.md"

pytestmark = pytest.mark.filterwarnings("ignore")


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(DOCS / "reference/generate.py")["pages"]()


def test_the_reference_is_up_to_date(reference):
    for path, text in reference.items():
        assert path.read_text("utf-8") == text, "Run `make docs`."


def test_the_reference_has_every_public_name(reference):
    names = [*rbmlab.__all__, *estimators.__all__, *testing.__all__]
    assert not [name for name in names if f"### {name}\n" not in reference[DOCS / PYTHON]]


@pytest.mark.parametrize("recipe", [name for name in recipes() if not name.startswith("trainer")])
def test_the_reference_has_every_key_of_a_whole_config(reference, recipe):
    written = {key: own for key, own in read_config(recipe).items() if key in SECTIONS}
    for key, _ in as_flags(full_config(written) | {"trainer": {}}):
        section, _, last = key.rpartition(".")
        is_free = any(part in key for part in (".layers", ".trainer", ".optimizer_args."))
        assert is_free or re.search(rf"^\| `({section}\.)?{last}` \|", reference[DOCS / KEYS], re.M)


def test_the_citation_is_of_this_version():
    citation = yaml.safe_load((DOCS.parent / "CITATION.cff").read_text("utf-8"))
    assert citation["version"] == rbmlab.__version__


@pytest.mark.parametrize("page", ["README.md", "CONTRIBUTING.md"])
def test_the_links_of_a_page_outside_the_site(page):
    """`make docs` checks those within it."""
    links = re.findall(r"\]\((?!https)([^)#]+)#?([^)]*)\)", (DOCS.parent / page).read_text("utf-8"))
    assert links
    for path, anchor in links:
        assert (DOCS.parent / path).exists()
        headings = re.findall(r"(?m)^#+ (.*)", (DOCS.parent / path).read_text("utf-8", "replace"))
        anchors = [re.sub(r"[^\w-]", "", own.lower().replace(" ", "-")) for own in headings]
        assert anchor in ["", *anchors]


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


@pytest.mark.slow
def test_the_examples_of_the_page_on_gaps_and_anomalies():
    names = {}
    exec("\n".join(examples("cells.md")), names)
    assert names["filled"].notna().all(axis=None) and len(names["one"]) == 13


def test_the_example_of_the_page_on_synthetic_tables():
    names = {}
    exec(*examples("synthetic.md"), names)
    assert names["rows"].shape == (500, 5) and (names["long_ones"].target == 2).mean() > 0.5


def test_the_example_of_the_page_on_other_packages_models():
    names = {}
    exec(*examples("exchange.md"), names)
    before, after = (names[key].log_likelihood(names["bits"]).mean() for key in ("model", "better"))
    assert after > before and Path("better.coo").is_file()


def test_the_example_of_the_page_on_predicting():
    names = {}
    exec(*examples("predicting.md"), names)
    assert names["model"].score(names["X"][100:], names["y"][100:]) > 0.3


@pytest.mark.slow
def test_the_page_on_sequences_and_spins(cli, capsys):
    family(300, path="kunitz.fasta")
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
