"""The commands and their flags. Every Python option has a flag of the same name."""

import argparse
from dataclasses import fields
from typing import Any

from jaxpl import __version__
from jaxpl.options import ASSUMPTIONS, Options, SelectionOptions

# Keywords of `add_argument` for the options that are not one string. A list is a repeated flag, or has commas.
_REPEATABLE: dict[str, Any] = {"action": "append"}
_FLAG_SETTINGS: dict[str, dict[str, Any]] = {
    "family": _REPEATABLE | {"metavar": "[NAME=]FAMILY"},
    "penalty_weights": _REPEATABLE | {"metavar": "LAYER:LAYER=WEIGHT|FILE"},
    "covariates": _REPEATABLE | {"metavar": "FILE|COLUMN"},
    "covariate_kinds": _REPEATABLE | {"metavar": "[NAME=]KIND"},
    "factors": {"type": int, "metavar": "K"},
    "regulators": _REPEATABLE | {"metavar": "FILE|NAME"},
    "layer": {"metavar": "NAME"},
    "mask_var": {"metavar": "COLUMN"},
    "top_variance": _REPEATABLE | {"metavar": "[LAYER=]N"},
    "transform": _REPEATABLE | {"metavar": "[LAYER=]TRANSFORM"},
    "groups": _REPEATABLE | {"metavar": "FILE|COLUMN"},
    "strata": _REPEATABLE | {"metavar": "FILE|COLUMN"},
    "edges": _REPEATABLE | {"metavar": "[LAYER:LAYER=]N"},
    "alphas": {"action": "extend", "nargs": "+", "metavar": "A,B"},
    "alpha": {"metavar": "A|FILE"},
    "tol": {"type": float},
    "gamma": {"type": float},
    "seed": {"type": int},
    "progress": {"action": argparse.BooleanOptionalAction},
}


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands. This imports neither JAX nor pandas."""
    parser = argparse.ArgumentParser(
        prog="jaxpl",
        description="Learn which features depend directly on which, by penalised pseudolikelihood.",
        epilog="Exit status: 0 done, 2 bad input, 3 results written but not converged. Example: jaxpl demo",
    )
    parser.add_argument("--version", action="version", version=f"jaxpl {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, description: str, example: str) -> argparse.ArgumentParser:
        epilog = f"Example:\n  jaxpl {name} {example}".rstrip()
        return subparsers.add_parser(
            name,
            help=description,
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    demo = add_command("demo", "simulate a multilayer study, fit it, and compare with the truth", "--out demo")
    demo.add_argument("--out", default="jaxpl-demo", metavar="DIR", help="default: %(default)s")

    fit = add_command("fit", "fit a network", "mrna.csv protein.csv --covariates samples.csv,batch --out network")
    _add_input_flags(fit).add_argument(
        "--covariance", type=int, metavar="N", help="FILE is a covariance matrix of N samples"
    )
    _add_option_flags(fit, SelectionOptions, "the penalty")

    stability = add_command(
        "stability", "select edges with error control; resumes if killed", "genes.csv --pfer 2 --out stable"
    )
    _add_input_flags(stability)
    stability.add_argument("--pfer", type=float, help="tolerated expected number of false edges (default: 2)")
    stability.add_argument("--pairs", type=int, help="complementary pairs of half-samples (default: 50)")
    stability.add_argument("--assumption", choices=ASSUMPTIONS, help="behind the bound (default: unimodal)")

    bootstrap = add_command(
        "bootstrap", "intervals of edges and centralities; resumes if killed", "symptoms.csv --out boot"
    )
    _add_input_flags(bootstrap)
    _add_option_flags(bootstrap, SelectionOptions, "the penalty")
    bootstrap.add_argument("--resamples", type=int, help="default: 1000")

    test = add_command(
        "test", "give every pair a p-value and a q-value", "rna.csv clinic.csv --pairs rna:clinic --out tested"
    )
    _add_input_flags(test)
    test.add_argument(
        "--pairs",
        metavar="LAYER:LAYER|FILE",
        help="test only these; every feature is still adjusted for",
        **_REPEATABLE,
    )

    compare = add_command(
        "compare", "test how groups' networks differ; resumes if killed", "genes.csv --by samples.csv,sex --out sexes"
    )
    _add_input_flags(compare)
    compare.add_argument("--by", metavar="FILE|COLUMN", help="each sample's group (required)", **_REPEATABLE)
    compare.add_argument(
        "--permutations", type=int, help="for the tests of whole networks; 0 skips them (default: 1000)"
    )
    _add_option_flags(compare, SelectionOptions, "the penalty of each group's network")

    for subparser in (test, compare):
        subparser.add_argument("--fdr", type=float, help="the false discovery rate; 1 lists every pair (default: 0.05)")
    for subparser in (fit, stability, bootstrap, test, compare):
        _add_option_flags(subparser, Options, "the model and the solver")
        _add_host_flags(subparser)
    _add_simulation_flags(
        add_command("simulate", "write data with a known network", "--samples 200 --features 500 --graph hub --out sim")
    )
    add_command("info", "show the back end, the devices and the versions", "")
    return parser


def _add_option_flags(
    parser: argparse.ArgumentParser, options_class: type[Options | SelectionOptions], title: str
) -> None:
    group = parser.add_argument_group(title)
    for option in fields(options_class):
        settings = dict(_FLAG_SETTINGS.get(option.name, {}))
        help_text = option.metadata["help"]
        choices = option.metadata["choices"]
        if choices and settings:
            help_text += f" [{', '.join(choices)}]"
        elif choices:
            settings["choices"] = choices
        default = "" if option.default is None else f" (default: {option.default})"
        group.add_argument(f"--{option.name.replace('_', '-')}", help=help_text + default, **settings)


def _add_input_flags(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the flags that name and read files, and return the group of reading flags."""
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a table; several are layers, named by stem or as NAME=FILE"
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty directory, or an earlier result")
    parser.add_argument("--annotations", metavar="FILE", help="a table with a row per feature, added to the outputs")
    parser.add_argument("--label", metavar="COLUMN", help="the column of the annotations that labels nodes in plots")
    group = parser.add_argument_group("reading")
    orientation = group.add_mutually_exclusive_group()
    orientation.add_argument("--features-in-rows", action="store_true", default=None, help="each row is a feature")
    orientation.add_argument(
        "--samples-in-rows", action="store_false", default=None, dest="features_in_rows", help="each row is a sample"
    )
    group.add_argument(
        "--columns", metavar="NAME", help="use only these columns; patterns such as 'LFQ.*' work", **_REPEATABLE
    )
    group.add_argument("--exclude", metavar="NAME", help="leave out these columns", **_REPEATABLE)
    group.add_argument(
        "--missing-values",
        metavar="[COLUMN=]TEXT",
        help="more spellings of a missing value, such as -99; or for one column or pattern, such as age=998,999",
        **_REPEATABLE,
    )
    group.add_argument(
        "--ordered-levels",
        metavar="LOW,...,HIGH",
        help="labels in their order; text columns that hold only these are ordinal. Repeat it for each scale",
        **_REPEATABLE,
    )
    group.add_argument("--sheet", help="the sheet of a workbook")
    group.add_argument(
        "--skip-rows",
        metavar="[FILE=]ROWS",
        help="rows to skip, numbered as in an editor, such as 1 or 2-3",
        **_REPEATABLE,
    )
    group.add_argument("--id-column", metavar="NAME", help="the column that names the rows")
    group.add_argument("--encoding", metavar="NAME", help="of all text files, such as gbk (default: detected)")
    group.add_argument(
        "--separator", metavar="CHAR", help="of the data files; also 'tab' or 'space' (default: detected)"
    )
    return group


def _add_host_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("several hosts (run the same command on each)")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    group.add_argument("--processes", type=int, metavar="N", help="how many processes take part")
    group.add_argument("--process-id", type=int, metavar="I", help="this process, from 0")


def _add_simulation_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR")
    parser.add_argument("--samples", "-n", dest="n", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--features", "-p", dest="p", type=int, default=100, help="default: %(default)s")
    parser.add_argument("--graph", help="chain, random (default), hub, scale-free, cluster or empty")
    parser.add_argument(
        "--family",
        help="gaussian (default), ising, ordinal, categorical or mixed; or one per layer, as gaussian,ordinal",
    )
    parser.add_argument("--levels", type=int, help="of ordinal and categorical features (default: 4)")
    parser.add_argument("--degree", type=float, help="mean number of neighbours (default: 2)")
    parser.add_argument("--strength", type=float, help="of the edges, up to 0.97 (default: 0.9)")
    parser.add_argument("--layers", type=int, help="default: 1")
    parser.add_argument("--batch-effect", type=float, help="fraction of variance that a batch explains (default: 0)")
    parser.add_argument("--missing", type=float, help="fraction of cells left empty (default: 0)")
    parser.add_argument("--seed", type=int, help="default: 0")
