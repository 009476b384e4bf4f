"""A run: each layer of pretraining, then fine-tuning, each with a Trainer of its own."""

import logging
import signal
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import CSVLogger

from rbmlab.config import Config
from rbmlab.data.module import DataModule
from rbmlab.data.repeats import report_held_out_repeats
from rbmlab.errors import counted, require, require_non_negative
from rbmlab.notices import gathered, warn
from rbmlab.training import folder as files
from rbmlab.training.checkpoint import (
    Checkpoint,
    PathLike,
    checkpoint_path,
    read_checkpoint,
    stored_trainer,
    write_checkpoint,
)
from rbmlab.training.display import Display
from rbmlab.training.documents import write_documents
from rbmlab.training.finetuning import FINETUNE, Finetuning
from rbmlab.training.model import Model
from rbmlab.training.preparation import new_model
from rbmlab.training.pretraining import Pretraining
from rbmlab.training.progress import Progress
from rbmlab.training.resuming import EVALUATION_KEYS, refuse_changes, refuse_foreign_folder
from rbmlab.training.saving import Saver
from rbmlab.training.stage import Stage
from rbmlab.training.trainers import (
    callbacks_of,
    choose_precision,
    emulates_bfloat16,
    instantiate,
    interruptible,
    keeping_torch_flags,
    make_trainer,
    quiet_lightning,
    written,
)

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
) -> Model:
    """Pretrain, then fine-tune if asked, as `rbmlab fit` does.

    Args:
        model: The pretraining settings.
        data: The data.
        finetune: The fine-tuning settings.
        trainer: Arguments of Lightning's Trainer. Files are written only to `default_root_dir`,
            and none without it.
        seed: Decides the splits, the first weights, the batches and the noise.
        ckpt_path: A `last.ckpt` to resume, in its own folder.
        save_every: Seconds between writes of `last.ckpt`.
    """
    run = Run(model, data, finetune, trainer or {}, seed, save_every)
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
    ) -> None:
        require_non_negative(seed=seed, save_every=save_every)
        self.pretraining, self.data, self.finetuning = pretraining, data, finetuning
        self.settings, self.seed, self.save_every = dict(trainer), seed, save_every
        root = self.settings.pop("default_root_dir", None)
        self.folder = None if root is None else Path(root).expanduser()
        self.stages = pretraining.stages + ([] if finetuning is None else [FINETUNE])
        self.saver: Saver | None = None
        self.leads = False
        self._held = ExitStack()

    def run(self, ckpt_path: PathLike | None = None, *, needs_folder: bool = False) -> Model:
        with self._held, interruptible(), keeping_torch_flags():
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
        trainers = [self._trainer(stage) for stage in self.stages]  # refuses bad settings early
        self.leads = trainers[0].is_global_zero
        if ckpt_path is not None:
            self._resume(checkpoint_path(ckpt_path, (files.LAST,)))
        else:
            if self.folder is not None and self.leads:
                files.refuse_used(self.folder)
            self._start()
        if self.finetuning is not None:
            self.finetuning.check(self.model, self.data)
        self._settle_precision(resumed=ckpt_path is not None)
        self.model.config = self._config()
        if self.leads:
            self._describe()
        if self.folder is not None or needs_folder:
            self._open_folder(resumed=ckpt_path is not None)

    def _settle_precision(self, resumed: bool) -> None:
        """A precision that the user did not give is chosen again on each machine."""
        origin, before = self.model.origin, self.model.config["trainer"].get("precision")
        origin["automatic_precision"] = self.settings.get("precision") is None
        precision = choose_precision(self.settings, self.model.dbn, self.data.batch_size)
        self.settings["precision"] = self.objects["precision"] = precision
        if self.leads and resumed and before not in (None, precision):
            log.info("The run began in %s, and goes on in %s.", before, precision)
        if self.leads and emulates_bfloat16(self.settings):
            warn(
                "This processor has no native bfloat16, so bf16-mixed may be many times slower. "
                "Set --trainer.precision 32-true."
            )

    def _config(self) -> Config:
        return {
            "seed_everything": self.seed,
            "data": self.data.spec(),
            "model": self.pretraining.config,
            "finetune": None if self.finetuning is None else self.finetuning.config,
            "trainer": stored_trainer(self.settings),
        }

    def written_config(self) -> Config:
        """What config.yaml holds: the checkpoint's config, and the rest of the trainer's."""
        config = self._config() | {
            "trainer": written(self.settings),
            "save_every": self.save_every,
        }
        if self.finetuning is not None:
            own = {"trainer": written(self.finetuning.trainer_settings)}
            config["finetune"] = self.finetuning.config | own
        return config

    def _bind_data(self, model: Model | None = None) -> None:
        self.data.bind(self.seed, None if model is None else model.schema)
        self.data.prepare_data()

    @gathered()
    def _start(self) -> None:
        source = self.finetuning and self.finetuning.config["start_from"]
        if source:
            self._take_layers(source)
        else:
            self._bind_data()
            self.model = new_model(self.pretraining.config, self.data)
            self.progress = Progress(self.stages[0])
        self.data.preload()
        if self.leads:
            report_held_out_repeats(self.data)
        for stage in filter(None, [self.pretraining, self.finetuning]):
            stage.sign(self.model)

    def _take_layers(self, source: str) -> None:
        self.model = Model.load(source)
        self.model.dbn.network, self.model.history, self.model.warnings = None, [], {}
        self.model.origin = {"earlier_files": [*map(str, self.model.source_files())]}
        evaluation = [key.removeprefix("model.") for key in EVALUATION_KEYS]
        own = {key: self.pretraining.config[key] for key in evaluation}
        self.pretraining = Pretraining(**self.model.config["model"] | own)
        self.stages, self.progress = [FINETUNE], Progress(FINETUNE)
        self._bind_data(self.model)
        self.data.adopt(keep_classes=self.model.dbn.label is not None)
        if self.leads:
            log.info("The pretrained layers and their settings come from %s.", source)

    def _resume(self, path: Path) -> None:
        if self.leads:
            self._held.enter_context(files.locked(path.parent))
        checkpoint: Checkpoint = read_checkpoint(path)
        require("progress" in checkpoint, f"{path} is a finished model. Resume from {files.LAST}.")
        require(
            self.folder is None or self.folder.resolve() == path.parent.resolve(),
            "A run resumes in its own folder, so trainer.default_root_dir cannot take effect.",
        )
        if self.leads:
            refuse_foreign_folder(path, checkpoint)
        self.folder = path.parent
        self.model = Model.from_checkpoint(checkpoint)
        self.progress = Progress(**checkpoint["progress"])
        for stage in filter(None, [self.pretraining, self.finetuning]):
            stage.sign(self.model)
        refuse_changes(self.model.config, self._config(), self.data, self.progress)
        self._bind_data(self.model)
        self.data.require_unchanged()
        self.data.preload()
        if self.leads:
            updates = counted(self.progress.updates, "update")
            log.info("Resuming %s after %s.", self.progress.stage, updates)

    def _describe(self) -> None:
        log.info("Data: %s.", self.data.summary())
        for line in self.model.schema.encoder.describe():
            log.info("  %s", line)
        first = self.model.plan[0]["visible"].values()
        visible = " + ".join(f"{part['size']:,} {part['units']['class_path']}" for part in first)
        hidden = " - ".join(f"{layer['hidden']['size']:,}" for layer in self.model.plan)
        log.info("Model: %s - %s, precision %s.", visible, hidden, self.settings["precision"])

    def _open_folder(self, resumed: bool) -> None:
        if self.leads and not resumed:
            self.folder = self.folder or files.new_folder(self.model.config["data"]["class_path"])
            self._held.enter_context(files.locked(self.folder))
            files.refuse_used(self.folder, self.written_config())
        folder = self.folder or Path()
        self.saver = Saver(folder / files.LAST, self.save_every)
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

    def _trainer(self, stage: str, epochs: int = 1) -> Trainer:
        settings = self.objects | (self.finetune_objects if stage == FINETUNE else {})
        callbacks = callbacks_of(stage, self.stages, settings.get("callbacks"))
        if self.saver is not None:
            callbacks.append(self.saver)
        if self.leads and settings.get("enable_progress_bar") is not False:
            callbacks.append(Display())
        cap = settings.get("max_epochs")
        own = {
            "callbacks": callbacks,
            "max_epochs": epochs if cap in (None, -1) else min(epochs, cap),
        }
        return make_trainer({"logger": False} | settings | own | {"default_root_dir": self.folder})

    def _train(self) -> Model:
        if self.objects.get("logger", True) in (True, None):
            self.objects["logger"] = self._default_logger()
        before = self.progress.step
        self.pretraining.one_layer_a_fit = True
        with nullcontext() if self.saver is None else self.saver.catching_signals():
            for name in self.stages[self.stages.index(self.progress.stage) :]:
                if name != self.progress.stage:
                    self.progress = self.progress.then(name)
                self._train_stage(
                    self.finetuning if name == FINETUNE and self.finetuning else self.pretraining
                )
            if self.folder is not None and self.leads:
                self._finish(self.folder, self.progress.step > before)
        return self.model

    def _train_stage(self, stage: Stage) -> None:
        progress = self.progress
        stage.attach(self.model, self.data, progress)
        trainer = self._trainer(progress.stage, stage.epochs)
        out_of_epochs = progress.epoch >= (trainer.max_epochs or 0)
        if progress.stopped or out_of_epochs or 0 <= trainer.max_steps <= progress.updates:
            stage.skip()
            return
        loop = trainer.fit_loop
        epochs = dict.fromkeys(["ready", "started", "processed", "completed"], progress.epoch)
        loop.epoch_progress.current.load_state_dict(epochs)
        loop.epoch_loop.manual_optimization.optim_step_progress.total.completed = progress.updates
        trainer.fit(stage)

    def _finish(self, folder: Path, trained: bool) -> None:
        if trained:
            for name in (files.METRICS, files.REPORT):  # they describe the model as it was
                (folder / name).unlink(missing_ok=True)
        else:
            log.info("Nothing is left to train. To go on, give the last stage more epochs.")
        write_documents(folder / files.DOCUMENTS, self.model, self.data)
        self.model.save(folder / files.MODEL)
        log.info("Saved %s", folder / files.MODEL)
