"""The ``xhos`` command."""

import argparse
import importlib.metadata
import sys
from collections.abc import Sequence

from xhos.checks import InputError
from xhos.workflow.recipe import list_recipes, recipe_text
from xhos.workflow.settings import parse_override


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="xhos", description="From shear or convergence maps to calibrated posteriors."
    )
    parser.add_argument(
        "--version", action="version", version=f"xhos {importlib.metadata.version('xhos')}"
    )
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run", help="run a recipe and write its report")
    run.add_argument("recipe", help="a name from 'xhos list', or the path of a YAML file")
    run.add_argument(
        "--out", metavar="DIR", help="the folder for results (default: results/RECIPE)"
    )
    run.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="change a setting; may be repeated",
    )
    run.add_argument(
        "--dry-run", action="store_true", help="check the recipe, and list its stages and sizes"
    )
    run.add_argument(
        "--workers",
        type=int,
        metavar="N",
        help="the number of workers (default: one per core or GPU)",
    )
    run.add_argument("--gpu", action="store_true", help="summarise maps on GPUs")
    doctor = commands.add_parser("doctor", help="check this installation and its kernels")
    for command in (run, doctor):
        command.add_argument("--scheduler", metavar="ADDRESS", help="use a running Dask cluster")
    unblind = commands.add_parser("unblind", help="show a blinded run's checks, then unblind it")
    unblind.add_argument("folder", metavar="DIR", help="the run's folder")
    unblind.add_argument("--key", metavar="FILE", required=True, help="the key that blinded it")
    unblind.add_argument("--reason", help="why to go on although a check did not pass")
    unblind.add_argument("--yes", action="store_true", help="do not ask for confirmation")
    listing = commands.add_parser("list", help="list the recipes that ship with xhos")
    listing.add_argument("recipe", nargs="?", help="print this recipe, to read or to copy")
    return parser


def _confirmed() -> bool:
    print('This cannot be undone. Type "unblind" to go on: ', end="", flush=True)
    return sys.stdin.readline().strip().lower() == "unblind"


def _output(options: argparse.Namespace) -> str:
    if options.command == "list":
        if options.recipe:
            return recipe_text(options.recipe)
        return "\n".join(f"{name:18}{description}" for name, description in list_recipes().items())
    if options.command == "unblind":
        from xhos.workflow.unblinding import unblind

        arguments = options.folder, options.key, options.reason
        return f"Report: {unblind(*arguments, lambda: options.yes or _confirmed()) / 'report.html'}"

    from xhos.workflow.runner import dry_run, run

    overrides = dict(map(parse_override, options.set))
    overrides |= {"cluster.gpu": True} if options.gpu else {}
    overrides |= {} if options.workers is None else {"cluster.workers": options.workers}
    if options.dry_run:
        return dry_run(options.recipe, options.out, overrides)
    return str(
        run(
            options.recipe,
            options.out,
            overrides,
            scheduler=options.scheduler,
            default_cluster="local",
        )
    )


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options = _parser().parse_args(arguments)
    try:
        if options.command == "doctor":
            from xhos.workflow.doctor import examine

            return 0 if examine(options.scheduler) else 1
        print(_output(options))
    except (InputError, OSError) as error:
        print(f"xhos: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("xhos: interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    return 0
