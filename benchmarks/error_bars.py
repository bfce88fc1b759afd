"""How often the truth lies within the errors that `uncertainty` and `flux` state, on the lifelike suite.

    python benchmarks/error_bars.py FOLDER [--seed 3] [--only plain faint]

Pixels   the model less the true sky, both at the beam, where either is over `EMISSION` times the noise
Regions  the flux in circles of 1.5 to 8 beams' radius, centred on such pixels at random
Cost     the time of `uncertainty` over that of `image`

Each cell has the percentages within one error and within two. A Gaussian has 68 and 95.
"""

import argparse
import logging
import math
import shutil
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
from lifelike_problems import PROBLEMS, Made, make
from suite import print_heading, print_row

import pfb_airi
from pfb_airi.io.fits import Plane
from pfb_airi.io.names import MFS, after, image_path
from pfb_airi.products.beams import restore
from pfb_airi.simulation.fidelity import true_image

EMISSION, REGIONS = 2.0, 40
DEFAULT = ("plain", "faint", "fine", "galaxies", "clouds", "filled", "short", "spikes", "gains", "wide")


def region_errors(prefix: Path, truth: np.ndarray, lit: np.ndarray, error: Plane) -> np.ndarray:
    """In units of the stated ones. `truth` is in Jy/beam, so the restored image is measured."""
    rng, area = np.random.default_rng(0), error.beam.area(error.cell)
    centres = rng.choice(np.argwhere(lit), REGIONS)
    radii = np.exp(rng.uniform(*np.log([1.5, 8]), REGIONS)) * math.sqrt(area / 1.133)
    circles = [f"circle({x + 1},{y + 1},{radius})" for (y, x), radius in zip(centres, radii, strict=True)]
    (path := after(prefix, "regions.reg")).write_text("\n".join(["image", *circles]))
    with redirect_stdout(StringIO()):
        rows = pfb_airi.flux(prefix=prefix, regions=path, source="image")["rows"]
    rows = [row for row in rows if row["band"] == rows[-1]["band"]]
    rows_of, columns = np.indices(truth.shape)
    true = [
        truth[np.hypot(rows_of - y, columns - x) <= radius].sum() / area
        for (y, x), radius in zip(centres, radii, strict=True)
    ]
    return np.array([(row["flux"] - flux) / row["error"] for row, flux in zip(rows, true, strict=True)])


def measure(made: Made, threads: int | None) -> tuple[np.ndarray, np.ndarray, float]:
    problem, prefix = made.problem, made.stem.parent / f"{made.problem.name}-errors" / "run"
    shutil.rmtree(prefix.parent, ignore_errors=True)
    gridding = {"size": problem.size, "scale": made.observation["scale"], "weight": problem.weight}
    start = time.perf_counter()
    pfb_airi.image(ms=f"{made.stem}.ms", prefix=prefix, bands=problem.bands, threads=threads, **gridding)
    middle = time.perf_counter()
    pfb_airi.uncertainty(grid=f"{prefix}.grid", prefix=prefix, threads=threads)
    cost = (time.perf_counter() - middle) / (middle - start)
    model, error = (Plane.open(image_path(prefix, kind, MFS, problem.bands)) for kind in ("model", "error"))
    truth, found = (
        true_image(made.sky, model.frequency, error.beam),
        restore(model.read(), error.beam, model.cell),
    )
    lit = np.maximum(truth, found) > EMISSION * made.noise[MFS if problem.bands > 1 else 0]
    return ((found - truth) / error.read())[lit], region_errors(prefix, truth, lit, error), cost


def within(errors: np.ndarray) -> np.ndarray:
    return np.array([100 * np.mean(np.abs(errors) <= limit) for limit in (1, 2)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=PROBLEMS, default=DEFAULT, metavar="NAME")
    parser.add_argument("--seed", type=int, default=3, help="the errors were calibrated on 0 and 2")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    logging.getLogger("pfb_airi").setLevel(logging.ERROR)
    print_heading(["Problem", "Pixels", "Regions", "Cost"])

    def show(name: str, row: np.ndarray) -> None:
        print_row(
            [name, "{:.0f}, {:.0f}".format(*row[:2]), "{:.0f}, {:.0f}".format(*row[2:4]), f"{row[4]:.1f}"]
        )

    rows = []
    for name in arguments.only:
        made = make(PROBLEMS[name], arguments.folder.absolute(), arguments.seed, arguments.threads)
        pixels, regions, cost = measure(made, arguments.threads)
        rows.append(np.array([*within(pixels), *within(regions), cost]))
        show(name, rows[-1])
    show("**Mean**", np.mean(rows, axis=0))


if __name__ == "__main__":
    main()
