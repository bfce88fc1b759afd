"""The command line, made from the declarations in `commands`."""

import io
import json
import logging
import sys
from typing import Any

import click

from pfb_airi.commands import COMMANDS, FIGURES_LINE, Command
from pfb_airi.errors import PfbAiriError
from pfb_airi.options.declare import Option, declared, flag
from pfb_airi.resources import reuse_freed_memory
from pfb_airi.signals import prompt_termination
from pfb_airi.version import VERSION

log = logging.getLogger("pfb_airi")
_TYPES = {"str": click.STRING, "int": click.INT, "float": click.FLOAT, "bool": click.BOOL}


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


def _command(command: Command) -> click.Command:
    def invoke(**given: Any) -> None:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
        log.handlers, log.propagate = [handler], False
        log.setLevel(logging.INFO)
        reuse_freed_memory()
        if isinstance(sys.stdout, io.TextIOWrapper):
            # The name of a file or a region may have letters that the terminal cannot show.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with prompt_termination():
                result = command.run(given)
        except PfbAiriError as error:
            click.echo(f"Error: {' '.join(str(error).splitlines())}", err=True)
            sys.exit(error.exit_code)
        if command.figures:
            click.echo(
                FIGURES_LINE
                + json.dumps({f"summary.{flag(key)[2:]}": result[key] for key in command.figures})
            )

    parameters: list[click.Parameter] = [_parameter(*item) for item in declared(command.options).items()]
    return click.Command(
        command.name, callback=invoke, params=parameters, help=command.help, short_help=command.help
    )


@click.group(
    commands=[_command(command) for command in COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(VERSION)
def main() -> None:
    """AIRI and uSARA imaging for radio interferometers.

    Exit codes: 0 success, 2 bad input, 3 divergence, 4 no memory or disk, or a lost dask cluster,
    143 stopped by a signal.
    """
