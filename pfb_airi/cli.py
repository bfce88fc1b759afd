"""The command line, made from the declarations in `commands`."""

import io
import json
import logging
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from pfb_airi.commands import COMMANDS, FIGURES_LINE, Command
from pfb_airi.drop_in.running import wsclean
from pfb_airi.errors import PfbAiriError
from pfb_airi.options.declare import Option, declared, flag
from pfb_airi.resources import collect_garbage_rarely, reuse_freed_memory
from pfb_airi.signals import prompt_termination
from pfb_airi.version import VERSION

log = logging.getLogger("pfb_airi")
_TYPES = {"str": click.STRING, "int": click.INT, "float": click.FLOAT, "bool": click.BOOL}
# The options that take one value of several words, and what joins those.
_SEVERAL_WORDS = dict.fromkeys(("size", "field", "spws", "scans", "channels", "beam"), ",") | {"weight": " "}


def _parameter(name: str, option: Option) -> click.Option:
    settings: dict[str, Any] = {
        "type": click.Choice(option.choices) if option.choices else _TYPES.get(option.kind, click.Path()),
        "multiple": option.many,
        "required": option.required,
        "help": option.help,
    }
    if not option.required and option.default is not None:
        settings |= {"default": option.default, "show_default": True}
    if option.kind == "bool":
        # Both `--plain` and `--plain false` work, so a recipe can turn off what is on by default.
        settings |= {"is_flag": False, "flag_value": True}
    return click.Option([flag(name), name], **settings)


class _Command(click.Command):
    """Lets several words follow one option, as in `--ms *.ms`, `--size 2048 1024` and `--weight briggs 0`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = {item.opts[0]: item for item in self.params}
        words, last = list[str](), None
        for word in args:
            if word.startswith("--") or word == "-h":
                last = options.get(word.partition("=")[0])
            elif last and words[-1] != last.opts[0]:
                if last.multiple:
                    words.append(last.opts[0])
                elif last.name in _SEVERAL_WORDS:
                    word = f"{words.pop()}{_SEVERAL_WORDS[last.name]}{word}"
            words.append(word)
        return super().parse_args(ctx, words)


def _run(work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Do a command's work with a log on the terminal, and turn its errors into exit codes."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    reuse_freed_memory()
    collect_garbage_rarely()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The name of a file or a region may have letters that the terminal cannot show.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with prompt_termination():
            return work()
    except PfbAiriError as error:
        click.echo(f"Error: {' '.join(str(error).splitlines())}", err=True)
        sys.exit(error.exit_code)


@click.command(
    "wsclean",
    short_help="Run a WSClean command line, with AIRI in place of CLEAN.",
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]},
)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def _wsclean(arguments: tuple[str, ...]) -> None:
    """Run a WSClean command line, with AIRI in place of CLEAN. ARGUMENTS are WSClean's own."""
    _run(partial(wsclean, *arguments))


def _command(command: Command) -> click.Command:
    def invoke(**given: Any) -> None:
        source = click.get_current_context().get_parameter_source
        typed = {name: value for name, value in given.items() if source(name) != ParameterSource.DEFAULT}
        result = _run(partial(command.run, typed))
        if command.figures and not sys.stdout.isatty():  # for Stimela, or a script
            click.echo(
                FIGURES_LINE
                + json.dumps({f"summary.{flag(key)[2:]}": result[key] for key in command.figures})
            )

    parameters: list[click.Parameter] = [_parameter(*item) for item in declared(command.options).items()]
    return _Command(
        command.name, callback=invoke, params=parameters, help=command.help, short_help=command.help
    )


@click.group(
    commands=[*map(_command, COMMANDS), _wsclean],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(VERSION)
def main() -> None:
    """AIRI and uSARA imaging for radio interferometers.

    Exit codes: 0 success, 2 bad input, 3 divergence, 4 no memory or disk, or a lost dask cluster,
    143 stopped by a signal.
    """
