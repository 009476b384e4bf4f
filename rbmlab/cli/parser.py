"""LightningCLI, with the `finetune` section, parsing one merged config and the flags after it."""

import json
from typing import Any

import yaml
from jsonargparse import ArgumentError, set_loader, set_parsing_settings
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from rbmlab.cli.errors import explain_parser_error
from rbmlab.cli.layering import for_the_parser
from rbmlab.cli.verbatim import take_verbatim
from rbmlab.config.config import Config
from rbmlab.config.merging import PlainConfig, merge
from rbmlab.config.pretraining import USUAL_CLASSES
from rbmlab.config.yaml import load_yaml
from rbmlab.core.component import arguments_of
from rbmlab.data.module import DataModule
from rbmlab.errors import RbmlabError, require
from rbmlab.lightning.modules import Finetuning, Pretraining

USAGE = "%(prog)s [--config RECIPE_OR_FILE] [--ckpt_path FILE] [--KEY VALUE ...]"
DEFAULTS = {"data": "digits", "model": USUAL_CLASSES}


def _load(text: str) -> Any:
    """A value as configs have it. What YAML would take for a comment or a bare key stays text."""
    is_text = text.lstrip().startswith("#") or text.endswith(":")
    return text if is_text else load_yaml(text)


set_loader("rbmlab", _load, exceptions=(yaml.YAMLError,))
set_parsing_settings(instantiate_subclass_spec_in_any=False, subclasses_disabled=[Finetuning])


class Parser(LightningCLI):
    """Gives the typed config as `parsed`, and the `datamodule`. A run makes the Trainers."""

    parsed: Config
    datamodule: DataModule

    def __init__(
        self, command: str, description: str, config: PlainConfig, flags: list[str]
    ) -> None:
        require(config.get("data", True), "`data` is empty. Name a data module, such as table.")
        self.verbatim, config, flags = take_verbatim(merge(merge({}, DEFAULTS), config), flags)
        config = for_the_parser(config)
        # Reading the sources for their docstrings takes longer than all the rest.
        wants_help = any(flag == "-h" or "help" in flag for flag in flags)
        set_parsing_settings(docstring_parse_attribute_docstrings=wants_help)
        try:
            super().__init__(
                Pretraining,
                DataModule,
                subclass_mode_data=True,
                save_config_callback=None,
                seed_everything_default=0,
                trainer_defaults={"devices": 1},
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                run=False,
                args=[f"--config={json.dumps(config, default=str, ensure_ascii=False)}", *flags],
                parser_kwargs={
                    "prog": f"rbmlab {command}",
                    "description": description,
                    "usage": USAGE,
                    "exit_on_error": False,
                    "print_config": None,
                    "parser_mode": "rbmlab",
                },
            )
        except (ArgumentError, ValueError) as error:
            raise RbmlabError(explain_parser_error(error, command)) from error

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--finetune", type=Finetuning | None, help="Fine-tuning; null skips it."
        )
        parser.add_argument(
            "--ckpt_path", help="A checkpoint, a run folder, or `last` to start or resume."
        )
        parser.add_argument(
            "--save_every", type=float, default=60.0, help="Seconds between writes of last.ckpt."
        )
        parser.add_argument(
            "--print_config", action="store_true", help="Print the config and exit."
        )

    def instantiate_classes(self) -> None:
        dumped = json.loads(self.parser.dump(self.config, format="json", skip_validation=True))
        unset = self.parser.get_defaults()
        defaults = json.loads(self.parser.dump(unset, format="json", skip_validation=True))
        trainer = {
            key: value
            for key, value in dumped["trainer"].items()
            if value != defaults["trainer"].get(key)
        }
        if self.config.trainer.check_val_every_n_epoch is None:  # which the dump has left out
            trainer["check_val_every_n_epoch"] = None
        config = self.config.clone()
        config.trainer = unset.trainer
        objects = self.parser.instantiate(config)
        self.datamodule, finetuning = objects["data"], objects["finetune"]
        if self.verbatim:
            self.datamodule = type(self.datamodule)(**arguments_of(self.datamodule) | self.verbatim)
        self.parsed = Config(
            self.datamodule.spec(),
            objects["model"].config,
            finetuning and finetuning.config,
            trainer,
            self.config.seed_everything or 0,
            self.config.save_every,
        )
