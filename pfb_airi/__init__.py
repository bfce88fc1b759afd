"""AIRI and uSARA imaging for radio interferometers.

Each command is a function of the same name and arguments: `pfb_airi.image(ms=..., prefix=...)`.
Stimela imports this package to find the cabs, so it loads nothing until a command is asked for.
"""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

from pfb_airi.version import VERSION as __version__  # noqa: F401

# By default, torch's threads spin while they wait for each other, which is very slow if the cores are busy.
# OpenMP reads this when torch is first imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def _commands() -> dict[str, Any]:
    return {command.identifier: command for command in import_module("pfb_airi.commands").COMMANDS}


def __getattr__(name: str) -> Callable[..., dict[str, Any]]:
    if name == "wsclean":
        return import_module("pfb_airi.drop_in.running").wsclean
    if name == "commands" or name not in _commands():
        raise AttributeError(f"module 'pfb_airi' has no attribute {name!r}")
    return _commands()[name].function()


def __dir__() -> list[str]:
    return sorted([*_commands(), "wsclean", "__version__"])
