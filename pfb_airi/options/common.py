"""Options that many commands share."""

from dataclasses import dataclass
from pathlib import Path

from pfb_airi.options.declare import REQUIRED, option
from pfb_airi.options.parsers import memory, positive

NUMBERS = "Union[int, str, List[int]]"  # the type, in a cab, of an option such as 0,2~5


@dataclass(frozen=True)
class Threads:
    threads: int | None = option(
        "int", "Threads to use. Default: every core that the process may run on.", parse=positive
    )


@dataclass(frozen=True)
class Distributed(Threads):
    workers: int | None = option(
        "int", "Start this many local dask workers, which share the threads.", parse=positive
    )
    scheduler: str | None = option("str", "Address of a dask scheduler whose workers see the same files.")


@dataclass(frozen=True)
class Budgeted(Distributed):
    memory: float | None = option(
        "str",
        "Memory to stay within, such as 16GB. A job that needs more is refused. Default: the machine's, or "
        "the job's limit.",
        parse=memory,
        cab_type="Union[float, str]",
    )


@dataclass(frozen=True)
class Overwrite:
    overwrite: bool = option(
        "bool",
        "Allow replacing files that this prefix did not make, such as WSClean's images.",
        False,
    )


@dataclass(frozen=True)
class Prefix(Overwrite):
    prefix: Path = option("prefix", "Start of the images' names, such as run/obs.", REQUIRED)
