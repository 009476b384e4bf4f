"""LightningCLI, with the `finetune` section, parsing one merged config and the flags after it."""

import json
import re
from typing import Any

from jsonargparse import ArgumentError, set_parsing_settings
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from rbmlab.cli.layering import with_import_paths
from rbmlab.config import Config, merge
from rbmlab.data.module import DataModule
from rbmlab.errors import RbmlabError
from rbmlab.training.finetuning import Finetuning
from rbmlab.training.pretraining import Pretraining

DEFAULTS = {"data": "digits", "model": {"hidden_units": "bernoulli", "sampler": "cd"}}

_NOISE = ("Does not validate", "Subtypes:", "Errors:", "Given value", "Expected a <class 'NoneType")

set_parsing_settings(
    docstring_parse_attribute_docstrings=True,
    instantiate_subclass_spec_in_any=False,
    subclasses_disabled=[Finetuning],
)


class Parser(LightningCLI):
    """Gives `model`, `datamodule`, `finetune` and `trainer_settings`. A run makes the Trainers."""

    model: Pretraining
    datamodule: DataModule

    def __init__(self, command: str, description: str, config: Config, flags: list[str]) -> None:
        config = with_import_paths(merge(merge({}, DEFAULTS), config))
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
                args=[f"--config={json.dumps(config, default=str)}", *flags],
                parser_kwargs={
                    "prog": f"rbmlab {command}",
                    "description": description,
                    "usage": (
                        "%(prog)s [--config RECIPE_OR_FILE] [--ckpt_path FILE] [--KEY VALUE ...]"
                    ),
                    "exit_on_error": False,
                    "print_config": None,
                },
            )
        except RbmlabError:
            raise
        except (ArgumentError, ValueError) as error:
            raise RbmlabError(_shortened(error)) from error

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--finetune", type=Finetuning | None, help="Fine-tuning; null skips it."
        )
        parser.add_argument("--ckpt_path", help="A checkpoint, or a run folder.")
        parser.add_argument(
            "--save_every", type=float, default=60.0, help="Seconds between writes of last.ckpt."
        )
        parser.add_argument(
            "--print_config", action="store_true", help="Print the config and exit."
        )

    def instantiate_classes(self) -> None:
        dumped = json.loads(self.parser.dump(self.config, format="json", skip_default=False))
        defaults = json.loads(
            self.parser.dump(self.parser.get_defaults(), format="json", skip_validation=True)
        )
        self.trainer_settings: dict[str, Any] = {
            key: value
            for key, value in dumped["trainer"].items()
            if value != defaults["trainer"].get(key)
        }
        config = self.config.clone()
        config.trainer = self.parser.get_defaults().trainer
        objects = self.parser.instantiate(config)
        self.model, self.datamodule = objects["model"], objects["data"]
        self.finetune: Finetuning | None = objects["finetune"]


def _shortened(error: BaseException) -> str:
    """Our own message if one caused the error, else the parser's, less its account of unions."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, RbmlabError):
            return str(cause)
        cause = cause.__cause__
    lines = (line.strip().removeprefix("- ") for line in str(error).splitlines())
    text = " ".join(dict.fromkeys(line for line in lines if not line.startswith(_NOISE)))
    text = re.sub(r"Problem with given class_path '(?:\w+\.)*(\w+)'", r"In \1", text)
    return re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", text).replace("Parser key ", "")
