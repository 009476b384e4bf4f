"""Dispatch to a command. Nothing heavy is imported until one needs it."""

import atexit
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pkgutil import resolve_name

from rbmlab import __version__
from rbmlab.collection import without_collection
from rbmlab.errors import RbmlabError, require_choice
from rbmlab.progress import Bar
from rbmlab.threads import usable_threads

COMMANDS = {
    "fit": ("training:fit", "Pretrain and fine-tune a model, or resume a run."),
    "validate": ("training:validate", "Measure a model on its validation rows."),
    "test": ("training:test", "Measure a model on test rows, and write metrics.json."),
    "predict": ("tools:predict", "Write predictions or features for a file."),
    "report": ("tools:report", "Write an HTML page about one run, or comparing several."),
    "sample": ("tools:sample", "Draw rows, images, sequences or bags of words from a model."),
    "compare": ("comparing:compare", "Judge any tool's synthetic rows beside real ones."),
    "score": ("tools:score", "Write how strange each row of a file is, and why."),
    "impute": ("tools:impute", "Fill the empty cells of a file."),
    "topics": ("texts:topics", "Print the topics by use, with words, share and an example."),
    "retrieve": ("texts:retrieve", "Print the documents nearest to a text."),
    "contacts": ("sequences:contacts", "Rank the pairs of a family's sites that may touch."),
    "mutations": ("sequences:mutations", "Score every substitution in a wild-type sequence."),
    "import": ("exchange:import_", "Make a checkpoint of a model of rbms, dimod or adabmDCA."),
    "export": ("exchange:export", "Write a model's weights for rbms, dimod or adabmDCA."),
    "sweep": ("experiments:sweep", "Search settings on validation rows."),
    "reproduce": ("experiments:reproduce", "Write the tables and figures of both papers."),
    "recipes": ("listings:recipes", "List the shipped configs, or print one."),
    "plugins": ("listings:plugins", "List every registered class: penalties, units and so on."),
}


def usage() -> str:
    lines = "".join(f"  {name:<10}{summary}\n" for name, (_, summary) in COMMANDS.items())
    return (
        f"usage: rbmlab COMMAND [options]\n\n{lines}\n"
        "rbmlab COMMAND --help lists a command's options. To begin:\n"
        "  rbmlab fit --config digits/ls_dbn --trainer.default_root_dir runs/demo\n"
        "  rbmlab test --ckpt_path runs/demo/model.ckpt"
    )


is_distributed = ContextVar("is_distributed", default=False)
"""Whether the command has asked for several processes."""


def is_rank_zero() -> bool:
    """Whether this is the process that prints and writes. A command on one device always is."""
    if not is_distributed.get():
        return True
    # Under `srun torchrun`, SLURM numbers the machines, and rank 0 may be on any of them.
    names = ["RANK"] if "RANK" in os.environ else ["LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"]
    return all(os.environ.get(name, "0") == "0" for name in names)


def _tell_other_ranks(command: str, error: Exception) -> None:
    sizes = (os.environ.get(name, "1") for name in ("WORLD_SIZE", "SLURM_NTASKS"))
    if command in ("fit", "validate", "test", "predict") and {*sizes} != {"1"}:
        from rbmlab.run.cluster import tell_the_others

        tell_the_others(error)


def printable(text: object, *, multiline: bool = False) -> str:
    """Users' text without the control characters that would steer a terminal."""
    allowed = "\n" if multiline else ""
    return "".join(char if char.isprintable() or char in allowed else " " for char in str(text))


class _Printable(logging.Handler):
    """It looks up stderr for each line, since the progress bar stands in for that."""

    def emit(self, record: logging.LogRecord) -> None:
        print(printable(self.format(record), multiline=True), file=sys.stderr, flush=True)


@contextmanager
def _console() -> Iterator[None]:
    """Show rbmlab's log, and each warning once, without its source line."""
    shown: set[str] = set()

    def show(message: object, *_: object, **__: object) -> None:
        if is_rank_zero() and str(message) not in shown:
            shown.add(str(message))
            print(f"warning: {printable(message, multiline=True)}", file=sys.stderr)

    logger, handler = logging.getLogger("rbmlab"), _Printable()
    level, token = logger.level, is_distributed.set(False)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield
    finally:
        is_distributed.reset(token)
        logger.removeHandler(handler)
        logger.setLevel(level)


def _run(command: str, arguments: list[str], *, owns_process: bool) -> None:
    with Bar("Starting"), without_collection():
        function = resolve_name(f"rbmlab.cli.{COMMANDS[command][0]}")
        if owns_process:  # whose modules need never be searched for garbage, even at its end
            gc.freeze()
            atexit.register(gc.freeze)
    if (torch := sys.modules.get("torch")) and usable_threads() < torch.get_num_threads():
        torch.set_num_threads(usable_threads())
    try:
        with nullcontext() if command == "fit" else Bar(f"rbmlab {command}"):  # a run has its own
            function(arguments)
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or "can't allocate memory" in str(error)):
            raise
        raise RbmlabError("Memory ran out. Use fewer rows, columns, units or chains.") from error


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command. A user's mistake ends in one message and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack some of the letters
        sys.stdout.reconfigure(errors="backslashreplace")
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(f"rbmlab {__version__}" if command == "--version" else usage())
        return
    try:
        require_choice("command", command, COMMANDS)
        with _console():
            _run(command, rest, owns_process=arguments is None)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RbmlabError, OSError) as error:
        print(f"error: {printable(error, multiline=True)}", file=sys.stderr, flush=True)
        _tell_other_ranks(command, error)
        raise SystemExit(1) from error
    except KeyboardInterrupt:
        raise SystemExit(130) from None
