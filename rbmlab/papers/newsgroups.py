"""The second paper's figures: reconstruction error, and retrieval beside tf-idf and LDA."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, Self

import torch
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import TfidfTransformer
from torch import Tensor

from rbmlab.config.merging import PlainConfig, merge
from rbmlab.config.recipes import read_config
from rbmlab.data.prepare import Splits
from rbmlab.data.rows import Rows
from rbmlab.evaluation import Metrics
from rbmlab.evaluation.measuring import results
from rbmlab.modalities.text.metrics import Retrieval
from rbmlab.papers.cache import Cells, Work
from rbmlab.papers.sheets import Chart, Sheet
from rbmlab.sweeps.running import train_singly
from rbmlab.sweeps.trials import complete, splits_of

PAPERS_LABEL = {"model.label": {"code": "binary", "bits": 5, "weight": 1}}
QUICK = {"model.epochs": 2, "model.hidden_sizes": [8], "data.vocabulary": 100}

NOTE = (
    "Mean ± deviation over {seeds} seeds. RSM and sRSM share the settings of `newsgroups/plain`. "
    "Departures from the paper: counts are round(log(1 + n)), and training uses Adam on centred "
    "gradients, with a falling rate."
)


@dataclass
class Newsgroups:
    """The recipe newsgroups/plain, without and with the paper's five label bits."""

    cells: Cells
    quick: bool

    def reconstruction(self) -> Sheet:
        rows = {
            method: {
                str(epoch + 1): [1000 * run["errors"][epoch] for run in runs]
                for epoch in range(len(runs[0]["errors"]))
            }
            for method, runs in self._models.items()
        }
        sheet = Sheet("Reconstruction error by epoch, x 1,000", "Method", rows, self._note)
        sheet.picture = Chart.of(sheet, "epoch", "squared error a word, x 1,000", counted=True)
        sheet.note += " Errors are on 1,000 training documents, whose labels are inferred."
        sheet.shown = ["1", "2", "3", "5", "7", "10"]
        return sheet

    def retrieval(self) -> Sheet:
        curves: dict[str, list[Metrics]] = {}
        peers = [*self._each("tf-idf", _tfidf), *self._each("LDA", _lda)]
        for run in [*self._models["RSM"], *self._models["sRSM"], *peers]:
            for name, metrics in run["curves"].items():
                curves.setdefault(name, []).append(metrics)
        depths = [key.rpartition("_")[2] for key in curves["RSM"][0] if key.startswith("precision")]
        rows = {
            f"{name}: {kind}": {k: [run[f"{kind}_at_{k}"] for run in runs] for k in depths}
            for kind in ("precision", "recall")
            for name, runs in curves.items()
        }
        lines = {
            name: (
                [fmean(own) for own in rows[f"{name}: recall"].values()],
                [*rows[f"{name}: precision"].values()],
            )
            for name in curves
        }
        note = self._note + (
            " Columns are documents retrieved. Each test document ranks the training documents by "
            "cosine similarity, and its label never reaches a model. LDA is scikit-learn's, "
            "untuned, after at most five online passes, with as many topics as the RSM has units, "
            "on the square roots of its proportions."
        )
        chart = Chart(lines, "recall", "precision", log=True)
        shown = ["1", "4", "16", "64", "256", "1024"]
        return Sheet("Retrieval on 20 Newsgroups", "Method", rows, note, 3, chart, shown)

    @property
    def _seeds(self) -> int:
        return 2 if self.quick else 5

    @property
    def _note(self) -> str:
        return NOTE.format(seeds=self._seeds) + " This is the quick size." * self.quick

    @cached_property
    def _models(self) -> dict[str, list[Any]]:
        return {"RSM": self._each("RSM", _rsm), "sRSM": self._each("sRSM", _rsm, PAPERS_LABEL)}

    def _each(self, name: str, work: Work, own: PlainConfig | None = None) -> list[Any]:
        config = merge(merge({}, read_config("newsgroups/plain")), QUICK if self.quick else {})
        config = merge(config, own or {}) | {"trainer": {}}
        configs = [complete(config | {"seed_everything": seed}) for seed in range(self._seeds)]
        return self.cells.each(f"20 Newsgroups: {name}", work, configs)


class _Rows(NamedTuple):
    train: Rows
    test: Rows

    @classmethod
    def of(cls, splits: Splits) -> Self:
        return cls(splits.train, splits.held_out("test").rows)


def _curve(data: _Rows, index: Any, queries: Any) -> Metrics:
    metric = Retrieval(torch.as_tensor(index).float().cpu(), data.train.labels)
    metric.update(torch.as_tensor(queries).float().cpu(), data.test.labels)
    return results(metric)


def _rsm(config: PlainConfig, device: torch.device) -> PlainConfig:
    model, splits = train_singly(config, device)
    data = _Rows.of(splits)
    index, queries = model.apply(model.machine.features, data.train), model.features_of(data.test)
    errors = [row["layer1/train/reconstruction_error"] for row in model.history]
    if model.machine.label is None:
        return {"errors": errors, "curves": {"RSM": _curve(data, index, queries)}}

    def at_zero(rows: Any) -> Tensor:
        return model.apply(lambda words, _: model.machine.layers[0].phase(words).activity, rows)

    curves = {
        "sRSM, label units at zero": _curve(data, at_zero(data.train), at_zero(data.test)),
        "sRSM, at zero in queries alone": _curve(data, index, at_zero(data.test)),
        "sRSM, inferred labels": _curve(data, index, queries),
    }
    return {"errors": errors, "curves": curves}


def _tfidf(config: PlainConfig, device: torch.device) -> PlainConfig:
    data = _Rows.of(splits_of(config))
    train, test = data.train.blocks["words"], data.test.blocks["words"]
    weigh = TfidfTransformer().fit(train).transform
    return {"curves": {"tf-idf": _curve(data, weigh(train).toarray(), weigh(test).toarray())}}


def _lda(config: PlainConfig, device: torch.device) -> PlainConfig:
    data, model = _Rows.of(splits_of(config)), config["model"]
    train, test = data.train.blocks["words"], data.test.blocks["words"]
    lda = LatentDirichletAllocation(
        model["hidden_sizes"][0],
        learning_method="online",
        batch_size=500,
        max_iter=min(5, model["epochs"]),
        random_state=config["seed_everything"],
    )
    return {
        "curves": {"LDA": _curve(data, lda.fit_transform(train) ** 0.5, lda.transform(test) ** 0.5)}
    }
