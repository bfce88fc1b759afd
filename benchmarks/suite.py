"""Image seeded, lifelike problems that training never sees, and score the images as a user sees them.

    python benchmarks/suite.py FOLDER [--only plain wide] [--algorithm usara] [--set tolerance=1e-4]

Problems are kept in FOLDER and reused. Prints a Markdown table, in which errors are in units of the
image's own thermal noise.

Restored  rms of the restored image less the true sky at its frequency and beam; 1 is perfect
Worst     the largest such error; noise alone gives about 4.5
Model     rms of the model less the true sky at that beam, out to the longest baseline
Sharp     the same at half the beam
Flux      the model's flux over the true one
Points    true points above 100 times the noise whose place and flux are within three stated errors
"""

import argparse
import json
import logging
import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table
from lifelike_problems import PROBLEMS, Made, make

import pfb_airi
from pfb_airi.errors import DivergenceError
from pfb_airi.io.fits import Plane
from pfb_airi.io.names import MFS, after, image_path
from pfb_airi.options.declare import as_typed
from pfb_airi.simulation.fidelity import model_errors, points_within_errors, true_image

ERRORS = ("restored", "worst", "model", "sharp")
BRIGHT = 100  # times the noise: the points whose stated errors are tested


def print_row(cells: list[Any]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(titles: list[str]) -> None:
    print_row(titles)
    print("|---" * len(titles) + "|")


def run_ours(made: Made, prefix: Path, arguments: argparse.Namespace) -> tuple[int, int]:
    """Returns the iterations, and the bands that were written."""
    problem = made.problem
    options = {
        "ms": f"{made.stem}.ms",
        "prefix": prefix,
        "algorithm": arguments.algorithm,
        "size": problem.size,
        "scale": made.observation["scale"],
        "weight": problem.weight,
        "bands": problem.bands,
        "threads": arguments.threads,
    } | dict(arguments.set)
    if arguments.program:
        command = [*shlex.split(arguments.program), "image", *as_typed(options)]
        subprocess.run(command, check=True, capture_output=True, cwd=prefix.parent)
    else:
        pfb_airi.image(**options)
    return json.loads(after(prefix, "summary.json").read_text())["iterations"], problem.bands


def run_wsclean(made: Made, prefix: Path, arguments: argparse.Namespace) -> tuple[int, int]:
    """Multi-scale CLEAN as pipelines run it: a wide band in joined parts, with a fitted spectrum."""
    problem, bands = made.problem, made.problem.bands
    command = "wsclean -use-wgridder -no-update-model-required -multiscale -multiscale-max-scales 5"
    command += " -niter 300000 -nmiter 20 -mgain 0.7 -auto-mask 3 -auto-threshold 1"
    command += f" -size {problem.size} {problem.size} -weight {problem.weight}"
    command += f" -scale {made.observation['scale'].replace('arcsec', 'asec')}"
    command += " -no-mf-weighting" * (bands > 1) + f" -j {arguments.threads}" * bool(arguments.threads)
    if problem.bandwidth >= 0.1:
        bands = min(8, made.observation["channels"])
        command += f" -join-channels -fit-spectral-pol {bands // 2}"
    files = ["-temp-dir", str(prefix.parent), "-name", str(prefix), f"{made.stem}.ms"]
    subprocess.run(
        [*command.split(), "-channels-out", str(bands), *files],
        check=True,
        capture_output=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    return int(Plane.open(image_path(prefix, "image", 0, bands)).header["WSCMINOR"]), bands


def score_images(made: Made, prefix: Path, bands: int) -> dict[str, float]:
    """A continuum is judged by its MFS image, and a line by all of its bands."""
    sky, rows = made.sky, []
    for band in range(bands) if sky.line else [MFS]:
        image, model = (Plane.open(image_path(prefix, kind, band, bands)) for kind in ("image", "model"))
        noise = made.noise[band if made.problem.bands > 1 else 0]
        error = image.read() - true_image(sky, image.frequency, image.beam)
        highest = 1 / made.problem.pixels_per_fringe
        *errors, flux = model_errors(sky, model.read(), model.frequency, image.beam, highest)
        rows.append([*np.array([np.sqrt(np.mean(error**2)), np.abs(error).max(), *errors]) / noise, flux])
    figures = np.array(rows)
    return dict(zip(ERRORS, np.sqrt(np.mean(figures[:, :4] ** 2, axis=0)), strict=True)) | {
        "worst": figures[:, 1].max(),
        "flux": figures[:, 4].mean(),
    }


def score_points(made: Made, prefix: Path) -> list[bool]:
    if not (path := after(prefix, "points.ecsv")).exists():
        return []
    table, sky, bands = Table.read(path, format="ascii.ecsv"), made.sky, made.problem.bands
    if "band" not in table.colnames or bands == 1:
        noise = made.noise[MFS if bands > 1 else 0]
        return list(points_within_errors(sky, table, table.meta["reference_frequency"], BRIGHT * noise))
    right = []
    for band in range(bands):
        frequency = Plane.open(image_path(prefix, "model", band, bands)).frequency
        right += list(
            points_within_errors(sky, table[table["band"] == band], frequency, BRIGHT * made.noise[band])
        )
    return right


def run_problem(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    made = make(PROBLEMS[name], arguments.folder.absolute(), arguments.seed, arguments.threads)
    prefix = made.stem.parent / f"{name}-{arguments.label or arguments.algorithm}" / "run"
    shutil.rmtree(prefix.parent, ignore_errors=True)
    prefix.parent.mkdir()
    start = time.perf_counter()
    iterations, bands = (run_wsclean if arguments.algorithm == "wsclean" else run_ours)(
        made, prefix, arguments
    )
    costs = {"iterations": iterations, "seconds": time.perf_counter() - start}
    return score_images(made, prefix, bands) | costs | {"points": score_points(made, prefix)}


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def print_result(name: str, label: str, result: dict[str, Any]) -> None:
    points = f"{sum(result['points'])} of {len(result['points'])}" if result["points"] else ""
    errors = [figure(result[key]) for key in ERRORS]
    print_row(
        [
            name,
            label,
            *errors,
            f"{result['flux']:.3f}",
            points,
            f"{result['iterations']:.0f}",
            f"{result['seconds']:.1f}",
        ]
    )


def print_summary(results: list[dict[str, Any]]) -> None:
    columns = {key: np.array([result[key] for result in results]) for key in results[0] if key != "points"}
    medians = {key: np.median(values) for key, values in columns.items()}
    print_result(
        "**Median**", "", medians | {"points": [right for result in results for right in result["points"]]}
    )
    means = ", ".join(f"{key} {figure(np.exp(np.log(columns[key]).mean()))}" for key in ERRORS)
    print(
        f"\nGeometric means: {means}. {(columns['restored'] <= 1.1).sum()} of {len(results)} restored images "
        f"are within 10% of the thermal noise. Imaging took {columns['seconds'].sum():.0f} s."
    )


def setting(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    return name.replace("-", "_"), {"true": True, "false": False}.get(value, value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--only", nargs="+", choices=PROBLEMS, default=PROBLEMS, metavar="NAME", help=" ".join(PROBLEMS)
    )
    parser.add_argument("--algorithm", choices=("airi", "usara", "wsclean"), default="airi")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seed", type=int, default=0, help="another draws other skies, arrays and noise")
    parser.add_argument(
        "--set", nargs="+", type=setting, default=[], metavar="OPTION=VALUE", help="of `image`"
    )
    parser.add_argument("--program", help="the command of another installation of pfb-airi, to image with")
    parser.add_argument("--label", help="images go to FOLDER/seed0/NAME-LABEL; the algorithm by default")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print_heading(["", "Problem", *map(str.title, ERRORS), "Flux", "Points", "Iterations", "Seconds"])
    results = []
    for name in arguments.only:
        try:
            results.append(run_problem(name, arguments))
        except (DivergenceError, subprocess.CalledProcessError) as error:
            print_row([name, f"failed: {error}"])
        else:
            print_result(name, PROBLEMS[name].label, results[-1])
    if results:
        print_summary(results)
    if failed := len(arguments.only) - len(results):
        raise SystemExit(f"Problems that failed, and are left out of the summary: {failed}")


if __name__ == "__main__":
    main()
