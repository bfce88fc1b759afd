"""Doing what WSClean would, with our commands."""

import logging
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

from pfb_airi.commands import COMMANDS
from pfb_airi.drop_in.arguments import Arguments
from pfb_airi.drop_in.translation import refusals, translate
from pfb_airi.errors import InputError
from pfb_airi.options.declare import build, declared
from pfb_airi.options.imaging import ImageOptions

log = logging.getLogger(__name__)


def _run(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """One of our commands, with those of the options that it takes."""
    command = next(command for command in COMMANDS if command.name == name)
    taken = declared(command.options)
    return command.run({key: value for key, value in options.items() if key in taken and value is not None})


def _time_slices(arguments: Arguments, options: dict[str, Any]) -> list[dict[str, Any]]:
    """The options for each image of -intervals-out."""
    from pfb_airi.io.ms_rows import integration_count  # it loads casacore, which --help does without

    if (count := arguments.numbers("intervals-out", int, 1)[0]) <= 1:
        return [options]
    start, stop = arguments.numbers("interval", int, 0, integration_count(Path(arguments.sets[0])))
    if count > stop - start:
        raise InputError(f"-intervals-out {count}: there are only {stop - start} integrations")
    edges = pairwise(start + (stop - start) * index // count for index in range(count + 1))
    return [
        options | {"prefix": f"{options['prefix']}-t{index:04d}", "intervals": f"{first}~{last - 1}"}
        for index, (first, last) in enumerate(edges)
    ]


def _image(arguments: Arguments, options: dict[str, Any]) -> dict[str, Any]:
    from pfb_airi.io.images import restore_as_dirty  # it loads astropy, which --help does without

    if "make-psf-only" in arguments or arguments.numbers("niter", int, 0)[0] <= 0:
        _run("init", options)
        result = _run("grid", options)
        if "make-psf-only" not in arguments:
            log.info("there is no -niter, so the restored image is the dirty image, as in WSClean")
            restore_as_dirty(Path(options["prefix"]))
        return result
    start = {"initial_model": options["prefix"]} if "continue" in arguments else {}
    summary = _run("image", options | start)
    # WSClean leaves its model in the set whenever it makes major cycles, and the next step may count on that.
    if arguments.numbers("mgain", float, 1)[0] < 1 and "no-update-model-required" not in arguments:
        _run("degrid", options)
    return summary


def wsclean(*words: str) -> dict[str, Any]:
    """Run a WSClean command line, with AIRI in place of CLEAN. Returns the last image's summary."""
    arguments = Arguments.read([str(word) for word in words])
    if refused := refusals(arguments):
        raise InputError(
            f"pfb-airi has nothing like WSClean's {', '.join(refused)}: leave out or change each"
        )
    if not arguments.sets:
        raise InputError("give WSClean's options, and then one or more Measurement Sets")
    options = translate(arguments)
    build(ImageOptions, {name: options.get(name) for name in declared(ImageOptions)})
    if arguments.ignored:
        log.info("ignoring these, which only CLEAN or WSClean needs: %s", " ".join(arguments.ignored))
    result: dict[str, Any] = {}
    for own in [] if "dry-run" in arguments else _time_slices(arguments, options):
        if "predict" in arguments:
            result = _run("degrid", own)
            continue
        # Like WSClean's temporary files, the stores go when the step ends.
        (folder := Path(arguments.text("temp-dir") or Path(own["prefix"]).parent)).mkdir(
            parents=True, exist_ok=True
        )
        with tempfile.TemporaryDirectory(prefix=".pfb-airi-", dir=folder) as stores:
            result = _image(arguments, own | {"vis": f"{stores}/run.vis", "grid": f"{stores}/run.grid"})
    return result
