"""A run: pretraining and then fine-tuning, with one folder and one log."""

import copy
import json
import logging
import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer

from rbmlab.config.changes import Until
from rbmlab.config.config import Config
from rbmlab.config.finetuning import FINETUNE
from rbmlab.config.merging import PlainConfig
from rbmlab.core.ranks import Ranks
from rbmlab.data.module import DataModule
from rbmlab.data.prepare import Splits
from rbmlab.errors import counted, require, some
from rbmlab.files import write_bytes
from rbmlab.lightning.base import Module
from rbmlab.lightning.modules import Finetuning, Pretraining
from rbmlab.model import folder as files
from rbmlab.model.checkpoint import (
    Checkpoint,
    PathLike,
    checkpoint_path,
    read_checkpoint,
    write_checkpoint,
)
from rbmlab.model.devices import choose_precision, emulates_bfloat16, on_cpu_if_small
from rbmlab.model.model import Model
from rbmlab.model.paths import without_folders
from rbmlab.progress import Bar, hidden
from rbmlab.run.auto_resume import asks_for_the_last, earlier_attempt
from rbmlab.run.cluster import is_launched, slurm_job, together
from rbmlab.run.display import describe
from rbmlab.run.saving import REQUEUE, STOPS, Saver, Signals
from rbmlab.run.stages import StageTrainers
from rbmlab.run.trainers import interruptible, keeping_torch_flags, quiet_lightning
from rbmlab.training.preparation import (
    adopt_data,
    prepare_further,
    prepare_resume,
    require_alone,
    require_rows_fit,
    settings_for,
    start_model,
)
from rbmlab.training.progress import Progress
from rbmlab.training.supervision import require_tunable
from rbmlab.warnings import gathered, warn

log = logging.getLogger("rbmlab")


def fit(
    model: Pretraining,
    data: DataModule,
    finetune: Finetuning | None = None,
    *,
    trainer: Mapping[str, Any] | None = None,
    seed: int = 0,
    ckpt_path: PathLike | None = None,
    save_every: float = 60.0,
    start_from: Model | Any = None,
) -> Model:
    """Pretrain, then fine-tune if asked, as `rbmlab fit` does.

    Returns the fitted `Model`.

    Args:
        model: The pretraining settings.
        data: The data.
        finetune: The fine-tuning settings.
        trainer: Arguments of Lightning's Trainer. Files are written only to `default_root_dir`,
            and none without it.
        seed: Decides the splits, the first weights, the batches and the noise.
        ckpt_path: A `last.ckpt` to resume, in its own folder; or "last", to resume any run in
            `default_root_dir`, and else to start one.
        save_every: Seconds between writes of `last.ckpt`.
        start_from: A model or a fitted estimator whose RBMs take the place of pretraining, as
            with a checkpoint in `finetune.start_from`. Without `finetune` they are trained further,
            as with one in `model.start_from`. It is left as it is.
    """
    require(isinstance(data, DataModule), "The data must be one of rbmlab's data modules.")
    config = Config(
        data.spec(),
        model.config,
        None if finetune is None else finetune.config,
        dict(trainer or {}),
        seed,
        save_every,
    )
    pretrained = getattr(start_from, "model_", start_from)
    require(isinstance(pretrained, Model | None), "start_from takes a model or a fitted estimator.")
    return Run(config, data, pretrained, [model, finetune] if finetune else [model]).fit(ckpt_path)


class Run:
    """The one way from a config to a fitted model. It checks everything before it trains.

    `modules` are the user's own objects for the config's sections, which may be of subclasses.
    """

    model: Model
    splits: Splits
    progress: Progress

    def __init__(
        self,
        config: Config,
        data: DataModule,
        start_from: Model | None = None,
        modules: Sequence[Module] = (),
    ) -> None:
        require(
            not (config.model.start_from and config.finetune and config.finetune.start_from),
            "Give model.start_from or finetune.start_from, and not both.",
        )
        trainer = dict(config.trainer)
        root = trainer.pop("default_root_dir", None)
        self.folder = None if root is None else Path(root).expanduser()
        self.config, self.data, self.start_from = replace(config, trainer=trainer), data, start_from
        self.modules = {module.section: module for module in modules}
        if not modules:
            self.modules["model"] = Pretraining(**config.model.arguments)
            if config.finetune:
                self.modules[FINETUNE] = Finetuning(**config.finetune.arguments)
        self.saver: Saver | None = None
        self.is_rank_zero = False
        self._held, self._signals = ExitStack(), Signals()

    def fit(self, ckpt_path: PathLike | None = None, *, needs_folder: bool = False) -> Model:
        try:
            with self._held, quiet_lightning(), interruptible(), keeping_torch_flags():
                if self.folder or ckpt_path or needs_folder:  # it may come while the data is read
                    self._held.enter_context(self._signals.catching(REQUEUE))
                self._held.enter_context(
                    hidden(self.config.trainer.get("enable_progress_bar") is False)
                )
                with Bar("Preparing"):
                    trainers = self._prepare(ckpt_path, needs_folder)
                return self._train(trainers)
        except SystemExit as exit:
            if exit.code != 128 + signal.SIGINT:
                raise
            raise KeyboardInterrupt from None  # the run has been saved

    def _prepare(self, ckpt_path: PathLike | None, needs_folder: bool) -> StageTrainers:
        trainers = StageTrainers(self.config, self.folder)
        first, self.is_rank_zero = trainers.first, trainers.first.is_global_zero
        self._held.enter_context(hidden(not self.is_rank_zero))
        job, path = slurm_job() if self.folder or ckpt_path else None, self._to_resume(ckpt_path)
        # Ranks that this one must start are left until all is checked, unless they share a stream.
        joins_early, ranks = is_launched(first) or self.data.is_streamed, Ranks()
        if joins_early:
            ranks, path = self._join(first, path)
        if path is None and not self._source:
            require_alone(self.config, first.world_size)
        if path is None and self.folder is not None and self.is_rank_zero:
            files.refuse_used(self.folder)
        with gathered():
            if path is None:
                self._start(ranks)
            precision_before = None if path is None else self._resume(path, ranks)
            settings = on_cpu_if_small(
                self.config.trainer, self.model.machine, self.data.batch_size
            )
            if settings.get("accelerator") != self.config.trainer.get("accelerator"):
                self.config = replace(self.config, trainer=settings)
                trainers = StageTrainers(self.config, self.folder)
                first = trainers.first
            require_rows_fit(self.model.machine, self.splits, first.strategy.root_device)
            self.splits = self.splits.spilled(ranks)
        if self.config.finetune:
            require_tunable(self.model, self.splits, self.config.finetune)
        trainers.settings["precision"] = self._settle_precision(precision_before)
        self.model.config = self.config.stored()
        subclassed = any(module.subclass for module in self.modules.values())
        trainers.check(self.model, self.splits, subclassed, self.folder is not None or needs_folder)
        if self.is_rank_zero:
            describe(
                self.model, self.splits, trainers.settings["precision"], first.strategy.root_device
            )
        if self.folder is not None or needs_folder:
            self._open_folder(job, resumed=path is not None)
        if not joins_early:
            self._join(first, path)
        return trainers

    def _to_resume(self, ckpt_path: PathLike | None) -> Path | None:
        if ckpt_path is not None and not asks_for_the_last(ckpt_path):
            return checkpoint_path(ckpt_path, (files.LAST,))
        asked = ckpt_path is not None
        return earlier_attempt(self.folder, self.config, asked=asked) if self.is_rank_zero else None

    def _join(self, trainer: Trainer, path: Path | None) -> tuple[Ranks, Path | None]:
        """The ranks, and what they resume. Only rank 0 can tell, since it writes the folder."""
        ranks = self._held.enter_context(together(trainer))
        if ranks.gather(path is not None)[0] and path is None:
            path = checkpoint_path(self.folder or "", (files.LAST,))
        return ranks, path

    def _settle_precision(self, before: str | None) -> str:
        """A precision that the user did not give is chosen again on each machine."""
        settings = self.config.trainer
        self.model.origin["automatic_precision"] = settings.get("precision") is None
        precision = choose_precision(settings, self.model.machine, self.data.batch_size)
        self.config = replace(self.config, trainer=settings | {"precision": precision})
        if self.is_rank_zero and before not in (None, precision):
            log.info("The run began in %s, and goes on in %s.", before, precision)
        if self.is_rank_zero and emulates_bfloat16(self.config.trainer):
            warn(
                "This processor has no native bfloat16, so bf16-mixed may be many times slower. "
                "Set --trainer.precision 32-true."
            )
        return precision

    @property
    def _skips_pretraining(self) -> bool:
        finetune = self.config.finetune
        return bool(finetune and (self.start_from or finetune.start_from))

    @property
    def _source(self) -> str | None:
        """What names any model that it starts from."""
        if self.start_from is not None:
            return "a model in memory"
        finetune = self.config.finetune
        return (finetune and finetune.start_from) or self.config.model.start_from

    def _start(self, ranks: Ranks) -> None:
        if not (source := self._source):
            self.model, self.splits = start_model(self.config, self.data, ranks)
        else:
            self.model = model = copy.deepcopy(self.start_from) or Model.load(source)
            model.machine.network, model.history, model.warnings = None, [], {}
            self._keep_layer_settings()
            ready = adopt_data if self._skips_pretraining else prepare_further
            self.splits = ready(model, self.data, self.config.seed, ranks)
            kept = "files", "earlier_files", "chosen"
            model.origin = {key: model.origin[key] for key in kept if key in model.origin}
            if self.is_rank_zero:
                what = "and their settings " * self._skips_pretraining
                log.info("The pretrained layers %scome from %s.", what, source)
        first, *_ = self.config.stages
        self.progress = Progress(FINETUNE if self._skips_pretraining else first)
        for module in self.modules.values():
            module.sign(self.model)

    def _keep_layer_settings(self) -> None:
        """Those of the model to start from, but for what may always change.

        If its layers are trained further, only those that their weights have fixed are kept.
        """
        if not self._skips_pretraining:
            self.config = replace(self.config, model=settings_for(self.model, self.config.model))
            self.modules["model"].config = self.config.model
            return
        given = self.config.model.arguments
        free = {
            key: given[key] for key in given if self.config.until(f"model.{key}") == Until.ALWAYS
        }
        layers = replace(self.model.config.model, **free, start_from=None)
        self.config = replace(self.config, model=layers)
        self.modules["model"] = Pretraining(**self.config.model.arguments)

    def _resume(self, path: Path, ranks: Ranks) -> str | None:
        """Take up a checkpoint, and return the precision that it was saved under."""
        if self.is_rank_zero:
            self._held.enter_context(files.locked(path.parent))
        checkpoint: Checkpoint = read_checkpoint(path)
        require("progress" in checkpoint, f"{path} is a finished model. Resume from {files.LAST}.")
        require(
            self.folder is None or self.folder.resolve() == path.parent.resolve(),
            "A run resumes in its own folder, so trainer.default_root_dir cannot take effect.",
        )
        if self.is_rank_zero:
            files.refuse_other_run(path, checkpoint)
        self.folder = path.parent
        self.model = Model.from_checkpoint(checkpoint, resuming=True)
        self.progress = Progress(**checkpoint["progress"])
        if self._source:
            self._keep_layer_settings()
        for section, module in self.modules.items():
            module.sign(self.model)
            module.restore_subclass_state(checkpoint)
            module.keep_stored_defaults(self.model)
            self.config = replace(self.config, **{section: module.config})  # type: ignore[arg-type]
        precision: str | None = self.model.config.trainer.get("precision")
        self.splits = prepare_resume(self.model, self.progress, self.config, self.data, ranks)
        if self.is_rank_zero:
            updates = counted(self.progress.updates, "update")
            log.info("Resuming %s after %s.", self.progress.stage, updates)
        return precision

    def _written(self) -> PlainConfig:
        """Without a precision that was not given, so that a run from the file repeats this one."""
        written = self.config.written()
        if self.model.origin["automatic_precision"]:
            del written["trainer"]["precision"]
        return written

    def _open_folder(self, job: str | None, *, resumed: bool) -> None:
        if self.is_rank_zero and not resumed:
            self.folder = self.folder or files.new_folder(self.model.config.data["class_path"])
            self._held.enter_context(files.locked(self.folder))
            files.refuse_used(self.folder, self._written())
        folder = self.folder or Path()
        self.saver = Saver(folder / files.LAST, self.config.save_every, self._signals, job)
        if not self.is_rank_zero:
            return
        files.write_config(folder, self._written())
        if not resumed:
            first = self.model.checkpoint() | {"progress": vars(self.progress)}
            with ExitStack() as undo:  # a folder without a checkpoint holds no run
                undo.callback((folder / files.CONFIG).unlink)
                write_checkpoint(self.saver.path, first)
                undo.pop_all()
        log.info("Run folder: %s", folder)

    def _train(self, trainers: StageTrainers) -> Model:
        names, before, finished = [*self.config.stages], self.progress.step, True
        with (
            trainers.training(self.model, self.saver, self.progress.step),
            self._signals.catching(*STOPS if self.saver else ()),
        ):
            for name in names[names.index(self.progress.stage) :]:
                if name != self.progress.stage:
                    self.progress = self.progress.then(name)
                module = self.modules[self.config.stages[name].section]
                module.attach(self.model, self.splits, self.progress)
                trainers.fit(module, shows=self.is_rank_zero)
                if not (finished := not module.unfinished):
                    break
            if self.folder is not None and self.is_rank_zero:
                with Bar("Saving"):
                    self._finish(self.folder, self.progress.step > before, finished)
        if self.is_rank_zero and (stops := self._signals - {REQUEUE}):  # during the last step
            raise SystemExit(128 + max(stops))
        return self.model

    def _finish(self, folder: Path, trained: bool, finished: bool) -> None:
        if self.saver is not None and not finished:
            saved = "Time ran out in %s, so the model is unfinished. It is saved. %s"
            return log.warning(saved, self.progress.stage, self.saver.how_to_resume)
        if trained:
            for name in (files.METRICS, files.REPORT):  # they describe the model as it was
                (folder / name).unlink(missing_ok=True)
        else:
            log.info("Nothing is left to train. To go on, give the last stage more epochs.")
        self.model.examined().require_no_copies()
        self.model.schema.encoder.save_beside(folder, self.model, self.splits.dataset)
        _, paths = without_folders(
            {"config": self.model.config.plain(), "origin": self.model.origin}
        )
        write_bytes(folder / files.PATHS, json.dumps(paths, indent=2).encode() + b"\n")
        self.model.save(folder / files.MODEL)
        log.info("Saved %s", folder / files.MODEL)
        if (unfit := self.model.examined().faults) and not self.model.machine.predicts:
            log.info(
                "It does worse than independent columns at %s, and will refuse to.", some(unfit)
            )
