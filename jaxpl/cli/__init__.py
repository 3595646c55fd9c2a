"""The command line. JAX is imported only once the arguments have been read."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from jaxpl.cli.arguments import build_parser
from jaxpl.errors import InputError

EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130
EXIT_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's arguments, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    if argv is None:  # jaxpl owns the process, and garbage collection would take a fifth of a short run
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    if hasattr(sys.stdout, "reconfigure"):  # a name that the terminal cannot show must not end the run
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        from jaxpl.cli.commands import COMMANDS

        return COMMANDS[arguments.command](arguments)
    except BrokenPipeError:  # as in `| head`; the flush at exit would raise again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_PIPE_CLOSED
    except (InputError, OSError) as error:
        print(f"jaxpl: error: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except MemoryError as error:
        print(f"jaxpl: error: out of memory. {error}".strip(), file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        print("jaxpl: interrupted", file=sys.stderr)
        return EXIT_INTERRUPTED
