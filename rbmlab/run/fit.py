"""A run: pretraining and then fine-tuning, with one folder and one log."""

import copy
import json
import logging
import signal
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LearningRateMonitor
from pytorch_lightning.loggers import CSVLogger

from rbmlab.config.finetuning import FINETUNE, Tuning
from rbmlab.config.merging import PlainConfig, stored_trainer
from rbmlab.config.pretraining import EVALUATION_KEYS
from rbmlab.config.stages import stages_of
from rbmlab.core.ranks import Ranks
from rbmlab.data.module import DataModule
from rbmlab.errors import counted, require, require_non_negative, some
from rbmlab.files import write_bytes
from rbmlab.lightning.guards import callbacks_of, refuse_monitors
from rbmlab.lightning.logs import log_settings
from rbmlab.lightning.modules import Finetuning, Pretraining
from rbmlab.lightning.staged import StagedModule
from rbmlab.lightning.steps import time_limits
from rbmlab.modalities.text.index import write_documents
from rbmlab.model import folder as files
from rbmlab.model.checkpoint import (
    Checkpoint,
    PathLike,
    checkpoint_path,
    read_checkpoint,
    write_checkpoint,
)
from rbmlab.model.devices import choose_precision, emulates_bfloat16
from rbmlab.model.model import Model
from rbmlab.model.paths import without_folders
from rbmlab.run.auto_resume import asks_for_the_last, earlier_attempt
from rbmlab.run.cluster import is_launched, slurm_job, together
from rbmlab.run.display import Display, describe
from rbmlab.run.saving import REQUEUE, STOPS, Saver, Signals
from rbmlab.run.trainers import (
    instantiate,
    interruptible,
    keeping_torch_flags,
    make_trainer,
    quiet_lightning,
    written,
)
from rbmlab.training.preparation import new_model, require_rows_fit, take_up, take_up_again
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
    start_from: Model | None = None,
) -> Model:
    """Pretrain, then fine-tune if asked, as `rbmlab fit` does.

    Returns the model, which `evaluate` measures and whose `save(path)` writes a checkpoint.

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
        start_from: A model whose RBMs take the place of pretraining, as with a checkpoint in
            `finetune.start_from`. It is left as it is.
    """
    require(finetune or not start_from, "start_from needs settings for fine-tuning.")
    run = Run(model, data, finetune, trainer or {}, seed, save_every, start_from)
    try:
        with quiet_lightning():
            return run.run(ckpt_path)
    except SystemExit as exit:
        if exit.code != 128 + signal.SIGINT:
            raise
        raise KeyboardInterrupt from None  # the run has been saved


class Run:
    """Checks everything and claims the folder, and then goes through the stages."""

    model: Model
    progress: Progress

    def __init__(
        self,
        pretraining: Pretraining,
        data: DataModule,
        finetuning: Finetuning | None,
        trainer: Mapping[str, Any],
        seed: int,
        save_every: float,
        start_from: Model | None = None,
    ) -> None:
        require_non_negative(seed=seed, save_every=save_every)
        self.pretraining, self.data, self.finetuning = pretraining, data, finetuning
        self.settings, self.seed, self.save_every = dict(trainer), seed, save_every
        root = self.settings.pop("default_root_dir", None)
        self.folder = None if root is None else Path(root).expanduser()
        self.saver: Saver | None = None
        self.leads, self.start_from = False, start_from
        self._held, self._signals = ExitStack(), Signals()

    @property
    def modules(self) -> list[StagedModule]:
        return [self.pretraining, *filter(None, [self.finetuning])]

    def run(self, ckpt_path: PathLike | None = None, *, needs_folder: bool = False) -> Model:
        with self._held, interruptible(), keeping_torch_flags():
            if self.folder or ckpt_path or needs_folder:  # it may come while the data is read
                self._held.enter_context(self._signals.catching(REQUEUE))
            self._prepare(ckpt_path, needs_folder)
            return self._train()

    def _prepare(self, ckpt_path: PathLike | None, needs_folder: bool) -> None:
        self.objects = instantiate(self.settings)
        self.finetune_objects = instantiate(
            self.finetuning.trainer_settings if self.finetuning else {}
        )
        require(
            "default_root_dir" not in self.finetune_objects,
            "A run has one folder. Set trainer.default_root_dir, and not finetune.trainer's.",
        )
        trainers = [self._trainer(module) for module in self.modules]  # refuses bad settings early
        self.leads = trainers[0].is_global_zero
        job, path = slurm_job() if self.folder or ckpt_path else None, self._to_resume(ckpt_path)
        # Ranks that this one must start are left until all is checked, unless they share a stream.
        joins_early, ranks = is_launched(trainers[0]) or self.data.is_streamed, Ranks()
        if joins_early:
            ranks, path = self._join(trainers[0], path)
        if path is None and self.folder is not None and self.leads:
            files.refuse_used(self.folder)
        with self.data.among(ranks):
            before = self._start() if path is None else self._resume(path).get("precision")
        require_rows_fit(self.model.machine, self.data, trainers[0].strategy.root_device)
        if self.finetuning is not None:
            require_tunable(self.model, self.data, Tuning(**self.finetuning.config))
        self._settle_precision(before)
        self.model.config = self._config()
        self._check_callbacks(trainers, self.folder is not None or needs_folder)
        if self.leads:
            describe(self.model, self.data, self.settings["precision"])
        if self.folder is not None or needs_folder:
            self._open_folder(job, resumed=path is not None)
        if not joins_early:
            self._join(trainers[0], path)

    def _to_resume(self, ckpt_path: PathLike | None) -> Path | None:
        if ckpt_path is not None and not asks_for_the_last(ckpt_path):
            return checkpoint_path(ckpt_path, (files.LAST,))
        asked = ckpt_path is not None
        return earlier_attempt(self.folder, self._config(), asked=asked) if self.leads else None

    def _join(self, trainer: Trainer, path: Path | None) -> tuple[Ranks, Path | None]:
        """The ranks, and what they resume. Only rank 0 can tell, since it writes the folder."""
        ranks = self._held.enter_context(together(trainer))
        if ranks.gather(path is not None)[0] and path is None:
            path = checkpoint_path(self.folder or "", (files.LAST,))
        return ranks, path

    def _check_callbacks(self, trainers: list[Trainer], has_folder: bool) -> None:
        subclassed = any(module.subclass for module in self.modules)
        for trainer in trainers:
            refuse_monitors(
                trainer, self.model, self.data, stages_of(self.model.config), subclassed
            )
            rates = any(isinstance(own, LearningRateMonitor) for own in callbacks_of(trainer))
            logs = trainer.loggers or (has_folder and self.objects.get("logger") is not False)
            require(logs or not rates, "LearningRateMonitor needs trainer.logger or a run folder.")
        if any(map(time_limits, trainers)) and not has_folder:
            warn("Without trainer.default_root_dir to save in, the time limit caps each stage.")

    def _settle_precision(self, before: str | None) -> None:
        """A precision that the user did not give is chosen again on each machine."""
        self.model.origin["automatic_precision"] = self.settings.get("precision") is None
        precision = choose_precision(self.settings, self.model.machine, self.data.batch_size)
        self.settings["precision"] = self.objects["precision"] = precision
        if self.leads and before not in (None, precision):
            log.info("The run began in %s, and goes on in %s.", before, precision)
        if self.leads and emulates_bfloat16(self.settings):
            warn(
                "This processor has no native bfloat16, so bf16-mixed may be many times slower. "
                "Set --trainer.precision 32-true."
            )

    def _config(self) -> PlainConfig:
        return {
            "seed_everything": self.seed,
            "data": self.data.spec(),
            "model": self.pretraining.config,
            "finetune": None if self.finetuning is None else self.finetuning.config,
            "trainer": stored_trainer(self.settings),
        }

    def written_config(self) -> PlainConfig:
        """What config.yaml holds: the checkpoint's config, and the rest of the trainer's."""
        config = self._config() | {
            "trainer": written(self.settings),
            "save_every": self.save_every,
        }
        if self.finetuning is not None:
            own = {"trainer": written(self.finetuning.trainer_settings)}
            config["finetune"] = self.finetuning.config | own
        return config

    @gathered()
    def _start(self) -> None:
        source = self.finetuning and self.finetuning.config["start_from"]
        if self.start_from is not None:
            self._take_layers(copy.deepcopy(self.start_from), "a model in memory")
        elif source:
            self._take_layers(Model.load(source), source)
        else:
            self.data.bind(self.seed)
            self.data.prepare_data()
            self.model = new_model(self.pretraining.config, self.data)
            self.progress = Progress(next(iter(self.pretraining.stages)))
        self.data.preload()
        for module in self.modules:
            module.sign(self.model)

    def _take_layers(self, model: Model, source: str) -> None:
        self.model = model
        self.model.machine.network, self.model.history, self.model.warnings = None, [], {}
        take_up(self.model, self.data, self.seed)
        self.model.origin = {key: self.model.origin[key] for key in ("files", "earlier_files")}
        self._keep_layer_settings()
        self.progress = Progress(FINETUNE)
        if self.leads:
            log.info("The pretrained layers and their settings come from %s.", source)

    def _keep_layer_settings(self) -> None:
        own = {key: self.pretraining.config[key] for key in EVALUATION_KEYS}
        self.pretraining = Pretraining(**self.model.config["model"] | own)

    @gathered()
    def _resume(self, path: Path) -> PlainConfig:
        """Take up a checkpoint, and return the trainer's settings that it was saved under."""
        if self.leads:
            self._held.enter_context(files.locked(path.parent))
        checkpoint: Checkpoint = read_checkpoint(path)
        require("progress" in checkpoint, f"{path} is a finished model. Resume from {files.LAST}.")
        require(
            self.folder is None or self.folder.resolve() == path.parent.resolve(),
            "A run resumes in its own folder, so trainer.default_root_dir cannot take effect.",
        )
        if self.leads:
            files.refuse_foreign(path, checkpoint)
        self.folder = path.parent
        self.model = Model.from_checkpoint(checkpoint, resuming=True)
        self.progress = Progress(**checkpoint["progress"])
        if self.start_from or (self.finetuning and self.finetuning.config["start_from"]):
            self._keep_layer_settings()
        for module in self.modules:
            module.sign(self.model)
            module.restore_own_state(checkpoint)
            module.keep_stored_defaults(self.model)
        take_up_again(self.model, self.progress, self._config(), self.data)
        self.data.preload()
        if self.leads:
            updates = counted(self.progress.updates, "update")
            log.info("Resuming %s after %s.", self.progress.stage, updates)
        return dict(checkpoint["config"]["trainer"])

    def _open_folder(self, job: str | None, *, resumed: bool) -> None:
        if self.leads and not resumed:
            self.folder = self.folder or files.new_folder(self.model.config["data"]["class_path"])
            self._held.enter_context(files.locked(self.folder))
            files.refuse_used(self.folder, self.written_config())
        folder = self.folder or Path()
        self.saver = Saver(folder / files.LAST, self.save_every, self._signals, job)
        if not self.leads:
            return
        files.write_config(folder, self.written_config())
        if not resumed:
            first = self.model.checkpoint() | {"progress": vars(self.progress)}
            with ExitStack() as undo:  # a folder without a checkpoint holds no run
                undo.callback((folder / files.CONFIG).unlink)
                write_checkpoint(self.saver.path, first)
                undo.pop_all()
        log.info("Run folder: %s", folder)

    def _default_logger(self) -> CSVLogger | bool:
        if self.saver is None:
            return False
        # CSVLogger empties its file, so it is given what the checkpoint says had been logged.
        logger = CSVLogger(self.saver.path.parent, name="", version="")
        for row in self.model.history:
            logger.log_metrics({**row}, int(row["step"]))
        return logger

    def _trainer(self, module: StagedModule) -> Trainer:
        settings = self.objects | (self.finetune_objects if module.section == FINETUNE else {})
        epochs = settings.get("max_epochs")
        own = {"default_root_dir": self.folder, "max_epochs": -1 if epochs is None else epochs}
        trainer = make_trainer({"logger": False} | settings | own)
        shown = self.leads and settings.get("enable_progress_bar") is not False
        shown &= trainer.progress_bar_callback is None
        callbacks_of(trainer).extend(filter(None, [self.saver, Display() if shown else None]))
        return trainer

    def _train(self) -> Model:
        default = self.objects.get("logger", True) in (True, None)
        self.objects |= {"logger": self._default_logger()} if default else {}
        before, modules = self.progress.step, self.modules
        modules = modules if self.progress.stage in modules[0].stages else modules[1:]
        trainers = [self._trainer(module) for module in modules]
        loggers = {id(own): own for trainer in trainers for own in trainer.loggers}.values()
        # The folder's own log has config.yaml beside it.
        told = [own for own in loggers if not (default and own is self.objects["logger"])]
        log_settings(told if trainers[0].enable_autolog_hparams else [], self.model.config)
        with self._signals.catching(*STOPS if self.saver else ()):
            finished = all(map(self._fit, modules, trainers))
            if self.folder is not None and self.leads:
                self._finish(self.folder, self.progress.step > before, finished)
        for logger in loggers:
            logger.finalize("success")
        return self.model

    def _fit(self, module: StagedModule, trainer: Trainer) -> bool:
        """Whether the module's stages came to their end."""
        if self.progress.stage not in module.stages:
            self.progress = self.progress.then(next(iter(module.stages)))
        module.attach(self.model, self.data, self.progress)
        module.in_run = True
        try:
            trainer.fit(module)
        finally:
            module.in_run = False
        self.progress = module.progress
        return not module.unfinished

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
        write_documents(folder / files.DOCUMENTS, self.model, self.data)
        paths = without_folders({"config": self.model.config, "origin": self.model.origin})[1]
        write_bytes(folder / files.PATHS, json.dumps(paths, indent=2).encode() + b"\n")
        self.model.save(folder / files.MODEL)
        log.info("Saved %s", folder / files.MODEL)
        if (unfit := self.model.examined().faults) and not self.model.machine.predicts:
            log.info(
                "It does worse than independent columns at %s, and will refuse to.", some(unfit)
            )
