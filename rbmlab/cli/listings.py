"""The commands that list what is installed."""

from argparse import ArgumentParser

from rbmlab.config import recipes as shipped
from rbmlab.errors import require_choice


def recipes(arguments: list[str]) -> None:
    parser = ArgumentParser("rbmlab recipes", description="List the shipped configs, or print one.")
    parser.add_argument("name", nargs="?", help="the recipe to print")
    name, paths = parser.parse_args(arguments).name, shipped.recipes()
    if name is not None:
        require_choice("recipe", name, paths)
        print(paths[name].read_text(encoding="utf-8"), end="")
        return
    for name, path in paths.items():
        print(f"{name:<20}{shipped.summary_of(path)}")


def plugins(arguments: list[str]) -> None:
    parser = ArgumentParser("rbmlab plugins", description="List every registered name.")
    parser.parse_args(arguments)
    from rbmlab import registry

    shown = None
    for group, name, package, version, summary in registry.listing():
        if group != shown:
            print(f"rbmlab.{group}")
            shown = group
        print(f"  {name:<17} {f'{package} {version}':<30} {summary}")
