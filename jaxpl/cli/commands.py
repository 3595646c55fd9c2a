"""The handler of each command. A handler takes the parsed arguments and returns the exit status."""

import argparse
import platform
import warnings
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jaxpl
from jaxpl.cli.feature_files import read_annotations, read_pairs
from jaxpl.cli.flag_values import split_layer_argument
from jaxpl.cli.inputs import read_input
from jaxpl.cli.runtime import get_cuda_advice, start_jax
from jaxpl.io.output import list_replaceable_files
from jaxpl.memory import format_bytes

EXIT_SUCCESS = 0
EXIT_NOT_CONVERGED = 3


class Analysis(NamedTuple):
    """A command that reads data and saves a result."""

    function_name: str  # in `jaxpl`
    result_kind: str
    extra_options: tuple[str, ...]
    is_resumable: bool


ANALYSES = {
    "fit": Analysis("fit", "network", (), False),
    "stability": Analysis("stability_selection", "stability", ("pfer", "pairs", "assumption"), True),
    "bootstrap": Analysis("bootstrap", "bootstrap", ("resamples",), True),
    "test": Analysis("edge_tests", "edge_tests", ("fdr",), False),
    "compare": Analysis("compare", "comparison", ("fdr", "permutations"), True),
}


def run_analysis_command(arguments: argparse.Namespace) -> int:
    """Run the entry of `ANALYSES` that `arguments.command` names, and save its result."""
    analysis = ANALYSES[arguments.command]
    if not arguments.process_id:  # validate the output directory before the fit
        list_replaceable_files(Path(arguments.out), analysis.result_kind, _iterate_candidate_paths(arguments))
    data, options = read_input(arguments)
    annotations = read_annotations(arguments, data)
    options |= _get_given_options(arguments, *analysis.extra_options)
    if arguments.command == "test" and arguments.pairs:
        options["pairs"] = read_pairs(arguments.pairs, arguments.encoding)
    start_jax(arguments.coordinator, arguments.processes, arguments.process_id)
    warnings.simplefilter("ignore", jaxpl.ConvergenceWarning)  # the summary and the exit status report it
    warnings.formatwarning = lambda message, *_, **__: f"jaxpl: {message}\n"
    from jaxpl.results.result import OutputDirectory

    def annotate_result(result: Any) -> Any:
        result = result.with_data_name(", ".join(split_layer_argument(argument)[0] for argument in arguments.files))
        return result if annotations is None else result.annotate(annotations, arguments.label)

    run_analysis = getattr(jaxpl, analysis.function_name)
    if analysis.is_resumable:  # the function saves the result, and only then deletes its checkpoint
        result = run_analysis(data, out=OutputDirectory(arguments.out, annotate_result), **options)
    else:
        result = annotate_result(run_analysis(data, **options))
        result.save(arguments.out)
    return _report_result(result, arguments.out)


def run_demo(arguments: argparse.Namespace) -> int:
    """Simulate a multilayer data set, fit it, and print the accuracy of the edges."""
    list_replaceable_files(Path(arguments.out), "network")
    start_jax()
    simulated = jaxpl.simulate(400, 150, family="mixed", layers=3, batch_effect=0.3, missing=0.05)
    print(
        "Simulated 400 samples of 150 features: two continuous layers and a binary one, "
        "with a batch effect and missing values."
    )
    network = jaxpl.fit(simulated.data, covariates=simulated.covariates)
    network.save(arguments.out)
    status = _report_result(network, arguments.out)
    score = simulated.score(network.edges)
    print(
        f"Found {score.recall:.0%} of the {len(simulated.edges)} true edges; {score.precision:.0%} of the "
        f"{len(network.edges)} found are true (F1 {score.f1:.2f})."
    )
    return status


def run_simulation(arguments: argparse.Namespace) -> int:
    """Save simulated data with its true network."""
    list_replaceable_files(Path(arguments.out), "simulation")
    keywords = _get_given_options(
        arguments, "graph", "levels", "degree", "strength", "layers", "batch_effect", "missing", "seed"
    )
    if (family := arguments.family) is not None:
        keywords["family"] = family.split(",") if "," in family else family
    simulated = jaxpl.simulate(arguments.n, arguments.p, **keywords)
    written_paths = ", ".join(map(str, simulated.save(arguments.out)))
    print(
        f"Simulated {arguments.n:,} samples of {arguments.p:,} features with {len(simulated.edges):,} edges. "
        f"Wrote {written_paths}."
    )
    if declared := ",".join(f"{name}=ordinal" for name in simulated.ordered_layers):
        print(f"Ordinal levels are written as numbers: fit them with --family {declared}.")
    return EXIT_SUCCESS


def print_info(arguments: argparse.Namespace) -> int:
    """Print the back end, the devices, the state of the executable cache, and library versions."""
    start_jax()
    import jax

    from jaxpl.runtime import executable_cache
    from jaxpl.runtime.devices import DeviceContext

    try:
        device_context = DeviceContext.find(None, "float32")
    except RuntimeError as error:  # such as from the wrong CUDA for this GPU
        raise jaxpl.InputError(f"JAX cannot start: {error} {get_cuda_advice() or ''}") from None
    print(f"back end: {jax.default_backend()}")
    print(f"devices: {', '.join(device_context.names)}, with {format_bytes(device_context.budget)} of memory each")
    print(f"compiled programs: {executable_cache.describe_status()}")
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "jaxlib", "optax", "numpy", "scipy", "pandas"))
    print(f"versions: jaxpl {jaxpl.__version__}, {packages}, Python {platform.python_version()}")
    if device_context.is_cpu and (advice := get_cuda_advice()):
        print(f"An NVIDIA GPU seems to be present, but JAX is on the CPU. {advice}")
    return EXIT_SUCCESS


def _iterate_candidate_paths(arguments: argparse.Namespace) -> Iterator[str]:
    """Yield every string in `arguments` that could be a path: a value, a list item, or the FILE in NAME=FILE."""
    for value in vars(arguments).values():
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str):
                yield from (text, *text.split(","), text.partition("=")[2])


def _get_given_options(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def _report_result(result: Any, output_directory: str) -> int:
    directory = Path(output_directory)
    print(f"{result!r}\nWrote {directory / 'edges.csv'}; open {directory / 'report.html'} to see the network.")
    return EXIT_SUCCESS if result.converged else EXIT_NOT_CONVERGED


COMMANDS: dict[str, Callable[[argparse.Namespace], int]] = {
    **dict.fromkeys(ANALYSES, run_analysis_command),
    "demo": run_demo,
    "simulate": run_simulation,
    "info": print_info,
}
