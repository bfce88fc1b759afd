"""Self-calibration of a real set, judged on visibilities that neither the image nor the gains were fitted to.

    python benchmarks/selfcal.py FOLDER OBS.ms --size 384 --scale 2.5arcsec [--casa PYTHON]

Squares of the uv plane are flagged in a copy of the set. Each method images that copy, and its model times
its gains is then compared with the flagged samples. Prints a Markdown table, and draws FOLDER/selfcal.jpg.
With --casa, a Python that has casatasks, it also runs rounds of WSClean and gaincal.
"""

import argparse
import logging
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from casacore.tables import table
from suite import print_heading, print_row

import pfb_airi
from pfb_airi.core import ARCSEC, LIGHT_SPEED
from pfb_airi.io.fits import Plane
from pfb_airi.operators.noise import robust_rms
from pfb_airi.options.parsers import angle
from pfb_airi.products.plots import ColourScale, comparison

WITHHELD, SQUARE = 0.15, 1.5  # a share of the squares, and their side times the image's width
ROUNDS = (("p", "inf"), ("p", "60s"), ("ap", "300s"))  # gaincal's mode and interval
CASA = """
import sys
from casatasks import applycal, gaincal
ms, target, table, mode, interval, *earlier = sys.argv[1:]
if mode != "none":
    gaincal(vis=ms, caltable=table, calmode=mode, solint=interval, gaintable=earlier, solnorm=mode == "ap",
            minsnr=0)
applycal(vis=target, gaintable=[*earlier, table], applymode="calonly", calwt=False, flagbackup=False)
"""


def windows(ms: Path, width: float) -> Iterator[tuple[table, np.ndarray]]:
    """Each window's rows, and which of its samples [row, channel] are withheld."""
    spws = table(f"{ms}/DATA_DESCRIPTION", ack=False).getcol("SPECTRAL_WINDOW_ID")
    with table(str(ms), readonly=False, ack=False) as main:
        for rows in main.iter("DATA_DESC_ID"):
            spw = int(spws[rows.getcell("DATA_DESC_ID", 0)])
            frequency = table(f"{ms}/SPECTRAL_WINDOW", ack=False).getcell("CHAN_FREQ", spw)
            uv = rows.getcol("UVW")[:, :2, None] * frequency / LIGHT_SPEED * width / SQUARE
            u, v = np.moveaxis(np.floor(uv * np.sign(uv[:, :1])).astype(int), 1, 0)
            yield rows, (np.random.default_rng(1).random((509, 509)) < WITHHELD)[u % 509, v % 509]


def copy(ms: Path, target: Path) -> Path:
    shutil.rmtree(target, ignore_errors=True)
    return shutil.copytree(ms, target)


def misfit(ms: Path, width: float, corrected: bool = False) -> float:
    """The weighted mean square of DATA less MODEL_DATA. With `corrected`, the model takes CASA's gains."""
    total = count = 0.0
    for rows, withheld in windows(ms, width):
        data, model, flag = (rows.getcol(name)[..., [0, -1]] for name in ("DATA", "MODEL_DATA", "FLAG"))
        with np.errstate(all="ignore"):
            model = model * data / rows.getcol("CORRECTED_DATA")[..., [0, -1]] if corrected else model
        square = np.abs((data - model).mean(axis=2)) ** 2 * rows.getcol("WEIGHT")[:, :1]
        used = withheld & ~flag.any(axis=2) & np.isfinite(square)
        total, count = total + square[used].sum(), count + used.sum()
    return total / count


def wsclean(ms: Path, prefix: Path, column: str, arguments: argparse.Namespace) -> None:
    size, scale = arguments.size, angle(arguments.scale) / ARCSEC
    options = (
        f"-use-wgridder -multiscale -niter 100000 -mgain 0.8 -auto-mask 4 -auto-threshold 1 -size {size}"
    )
    options += f" {size} -scale {scale}asec -weight briggs 0 -data-column {column} -j {arguments.threads}"
    command = ["wsclean", *options.split(), "-name", str(prefix), str(ms)]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})


def run_peers(
    training: Path, whole: Path, arguments: argparse.Namespace
) -> Iterator[tuple[str, Path, float]]:
    """WSClean alone, and then after the rounds. Each leaves its prediction in `whole`."""

    def casa(*words: object) -> None:
        command = [arguments.casa, "-c", CASA, *map(str, words)]
        subprocess.run(command, check=True, capture_output=True, cwd=arguments.folder)

    started, first, last = time.perf_counter(), arguments.folder / "wsclean", arguments.folder / "rounds"
    wsclean(training, first, "DATA", arguments)
    seconds = time.perf_counter() - started
    pfb_airi.degrid(ms=whole, prefix=first)
    yield "WSClean", first, seconds

    started, tables = time.perf_counter(), [arguments.folder / f"round{i}.cal" for i in range(len(ROUNDS))]
    for index, (mode, interval) in enumerate(ROUNDS):
        shutil.rmtree(tables[index], ignore_errors=True)
        # Phases are solved afresh in each round, and amplitudes on top of the last phases.
        earlier = [tables[index - 1]] if mode == "ap" else []
        casa(training, training, tables[index], mode, interval, *earlier)
        wsclean(training, last, "CORRECTED_DATA", arguments)
    seconds += time.perf_counter() - started
    casa(training, whole, tables[-1], "none", "", *earlier)
    pfb_airi.degrid(ms=whole, prefix=last)
    yield f"WSClean and gaincal, {len(ROUNDS)} rounds", last, seconds


def run_ours(training: Path, whole: Path, arguments: argparse.Namespace) -> Iterator[tuple[str, Path, float]]:
    for selfcal in ("none", "phase", "complex"):
        prefix, started = arguments.folder / selfcal, time.perf_counter()
        options = {name: getattr(arguments, name) for name in ("size", "scale", "threads")}
        words = [f"--{name}={value}" for name, value in (options | {"selfcal": selfcal}).items()]
        command = [
            sys.executable,
            "-m",
            "pfb_airi",
            "image",
            f"--ms={training}",
            f"--prefix={prefix}",
            *words,
        ]
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.perf_counter() - started
        pfb_airi.degrid(ms=whole, prefix=prefix, apply_gains=selfcal != "none")
        yield f"AIRI, --selfcal {selfcal}", prefix, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).absolute())
    parser.add_argument("ms", type=Path, help="of one field, with its data in DATA")
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--scale", required=True)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--casa")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    width = arguments.size * angle(arguments.scale)
    training, whole = (copy(arguments.ms, arguments.folder / name) for name in ("training.ms", "whole.ms"))
    for rows, withheld in windows(training, width):
        rows.putcol("FLAG", rows.getcol("FLAG") | withheld[..., None])
    print_heading(["Method", "Withheld misfit", "Residual rms, mJy/beam", "Flux, Jy", "Seconds"])
    images, noise = {}, []
    for runs in (run_ours, run_peers)[: 1 + bool(arguments.casa)]:
        for name, prefix, seconds in runs(training, whole, arguments):
            images[name], residual, model = (
                Plane.open(Path(f"{prefix}-{kind}.fits")).read() for kind in ("image", "residual", "model")
            )
            noise.append(robust_rms(residual))
            figures = misfit(whole, width, "gaincal" in name), 1e3 * noise[-1], model.sum(), seconds
            print_row([name, *(f"{value:.4g}" for value in figures)])
    scale = ColourScale(-4 * min(noise), 300 * min(noise), 3 * min(noise))
    panels = {name: (image, scale) for name, image in images.items() if "phase" not in name}
    comparison(panels, len(panels)).savefig(arguments.folder / "selfcal.jpg", dpi=90)


if __name__ == "__main__":
    main()
