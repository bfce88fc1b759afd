"""Our options for WSClean's."""

from typing import Any

from pfb_airi.defaults import MOST_SPECTRAL_TERMS
from pfb_airi.drop_in.arguments import Arguments
from pfb_airi.errors import InputError
from pfb_airi.resources import memory_limit

_SAME = {  # those whose values we read as they are
    "data-column": "column",
    "channels-out": "bands",
    "pol": "stokes",
    "field": "field",
    "spws": "spws",
    "j": "threads",
    "size": "size",
    "shift": "centre",
    "fits-mask": "mask",
    "primary-beam-limit": "beam_cutoff",
    "model-column": "model_column",
}
_WITH_UNITS = {  # and those whose bare numbers have these units
    "scale": ("scale", ["deg"]),
    "taper-gaussian": ("taper", ["arcsec"]),
    "beam-size": ("beam", ["arcsec"]),
    "beam-shape": ("beam", ["arcsec", "arcsec", "deg"]),
    "minuv-l": ("min_uv", ["lambda"]),
    "maxuv-l": ("max_uv", ["lambda"]),
    "minuvw-m": ("min_uv", ["m"]),
    "maxuvw-m": ("max_uv", ["m"]),
    "abs-mem": ("memory", ["GiB"]),
}


def _is_set(arguments: Arguments, name: str) -> bool:
    """Pipelines give 0 for no taper, no limit on the baselines and so on."""
    return name in arguments and arguments.options[name][0].strip("0.") != ""


def refusals(arguments: Arguments) -> list[str]:
    """The options that would give another result than the step asks for."""
    found = list(arguments.refused)
    if set((arguments.text("pol") or "").upper()) - set("IQUV,"):
        found.append(f"-pol {arguments.text('pol')}")
    for pair in (("minuv-l", "minuvw-m"), ("maxuv-l", "maxuvw-m")):
        if all(_is_set(arguments, name) for name in pair):
            found.append("-{} together with -{}".format(*pair))
    return found


def _inclusive(arguments: Arguments, name: str) -> str | None:
    """WSClean's ranges leave out their end."""
    if name not in arguments:
        return None
    start, stop = arguments.numbers(name, int)
    if not 0 <= start < stop:
        raise InputError(f"-{name} {start} {stop}: expected the first, and one more than the last")
    return f"{start}~{stop - 1}"


def translate(arguments: Arguments) -> dict[str, Any]:
    """Options of `image` and of `degrid`, with WSClean's defaults where those differ from ours."""
    options: dict[str, Any] = {ours: arguments.text(theirs) for theirs, ours in _SAME.items()}
    for theirs, (ours, units) in _WITH_UNITS.items():
        if _is_set(arguments, theirs):
            pairs = zip(arguments.options[theirs], units, strict=True)
            options[ours] = ",".join(value + unit * (value[-1] in "0123456789.") for value, unit in pairs)
    if "mem" in arguments and "memory" not in options:
        options["memory"] = arguments.numbers("mem", float)[0] / 100 * memory_limit() / 1e9
    terms = max(arguments.numbers(name, int, 0)[0] for name in ("fit-spectral-pol", "fit-spectral-log-pol"))
    return options | {
        "ms": arguments.sets,
        "prefix": arguments.text("name") or "wsclean",
        "overwrite": True,
        "channels": _inclusive(arguments, "channel-range"),
        "intervals": _inclusive(arguments, "interval"),
        "weight": arguments.text("weight") or "uniform",
        "spectral_terms": min(terms, MOST_SPECTRAL_TERMS) or None,
        "positivity": "true" if "no-negative" in arguments else None,
        "circular_beam": "circular-beam" in arguments,
        "primary_beam": "auto" if "apply-primary-beam" in arguments else None,
    }
