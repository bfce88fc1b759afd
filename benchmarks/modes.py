"""Time continuum, self-calibration, polarisation, a cube and a mosaic beside WSClean, with scores.

    python benchmarks/modes.py FOLDER [--only cube mosaic] [--shrink 4]

Needs WSClean on the PATH. Run it on an idle machine. Prints a Markdown table, in which errors are in units
of the naturally weighted noise of one pointing. WSClean does not self-calibrate. It images a mosaic's
pointings one by one, and so has no scores there.

Restored  rms of the restored image less the true sky at its beam; for polarisation, of Q, U and V
Model     the same of the model, convolved with that beam
"""

import argparse
import logging
import math
from pathlib import Path

import numpy as np
from mode_problems import MODES, NOISE, Observed
from speed import CLEAN, Cost, measure
from suite import figure, print_heading, print_row

from pfb_airi.io import images
from pfb_airi.options.declare import as_typed
from pfb_airi.products.beams import restore
from pfb_airi.simulation.fidelity import true_image

SCORED_SENSITIVITY = 0.5  # of a mosaic's best: the pixels that count


def run_ours(observed: Observed, prefix: Path, threads: int) -> Cost:
    options = {"ms": observed.sets, "prefix": prefix, "size": observed.size, "scale": observed.scale}
    if len(observed.sets) > 1:
        centre = observed.skies["I"].geometry.centre
        options["centre"] = f"{centre.ra!r}rad,{centre.dec!r}rad"
    return measure("pfb-airi", "image", *as_typed(options | observed.mode.ours | {"threads": threads}))


def run_wsclean(observed: Observed, prefix: Path, threads: int) -> Cost:
    size = observed.size if len(observed.sets) == 1 else observed.size * 3 // 4  # holds one pointing's beam
    words = f"-quiet -use-wgridder -j {threads} -size {size} {size} -weight briggs 0 {CLEAN}"
    words += f" {observed.mode.theirs} -scale {observed.scale.replace('arcsec', 'asec')}"
    costs = [
        measure("wsclean", *words.split(), "-name", prefix, ms, OPENBLAS_NUM_THREADS="1")
        for ms in observed.sets
    ]
    seconds, cpu, gigabytes = zip(*(vars(cost).values() for cost in costs), strict=True)
    return Cost(sum(seconds), sum(cpu), max(gigabytes))


def errors(observed: Observed, prefix: Path) -> list[float]:
    """Of the restored image and of the model."""
    squares, noise, scored, ending = [], NOISE, True, ""
    if len(observed.sets) > 1:
        scored, ending = images.find_combined(prefix, "sensitivity").read() > SCORED_SENSITIVITY, "-pb"
    for stokes in [letter for letter in observed.skies if letter != "I"] or ["I"]:
        kinds = f"image{ending}", f"model{ending}"
        if observed.skies["I"].line:
            pairs = zip(*(images.find_bands(prefix, kind) for kind in kinds), strict=True)
            noise = NOISE * math.sqrt(observed.mode.channels)
        else:
            pairs = [[images.find_combined(prefix, kind, stokes) for kind in kinds]]
        for image, model in pairs:
            truth = true_image(observed.skies[stokes], image.frequency, image.beam)
            found = image.read(), restore(model.read(), image.beam, model.cell)
            squares.append([np.mean((own - truth) ** 2, where=scored) for own in found])
    return list(np.sqrt(np.mean(squares, axis=0)) / noise)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--shrink", type=int, default=1, help="divide the image's side and the integrations by this"
    )
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print_heading(["Mode", "Imager", "Wall s", "Over WSClean", "CPU s", "GB", "Restored", "Model"])
    for name in arguments.only:
        observed = Observed(MODES[name], arguments.folder.absolute(), arguments.seed, arguments.shrink)
        costs = {}
        for imager, run in (("wsclean", run_wsclean), ("airi", run_ours)):
            prefix = Path(f"{observed.stem}-{imager}")
            costs[imager] = cost = run(observed, prefix, arguments.threads)
            scores = errors(observed, prefix) if imager == "airi" or len(observed.sets) == 1 else []
            times = cost.seconds, cost.seconds / costs["wsclean"].seconds, cost.cpu, cost.gigabytes
            print_row([name, imager, *map(figure, [*times, *scores])])


if __name__ == "__main__":
    main()
