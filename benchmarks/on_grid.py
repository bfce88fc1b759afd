"""AIRI beside uSARA on 42 seeded problems whose skies lie on the pixels, and that training never sees.

    python benchmarks/on_grid.py FOLDER [--long] [--denoiser PATH]

Problems and uSARA's results are kept in FOLDER and reused. With --long, AIRI is also run for 3000
iterations with no tolerance, to show any drift. Prints a Markdown table.
"""

import argparse
import json
import logging
from pathlib import Path

import numpy as np
from lifelike_problems import pixel_scale
from suite import print_heading, print_row

import pfb_airi
from pfb_airi.defaults import LAYOUTS
from pfb_airi.io.fits import read_cube
from pfb_airi.simulation.scores import scores

COUNT, SIZE, FREQUENCY = 42, 192, 1e9
KINDS = ("mixed", "galaxies", "points", "mixed", "galaxies", "points", "filled")
WEIGHTS = ("briggs 0", "natural", "briggs -0.5", "uniform", "briggs 0.5")
HOURS = (8, 4, 0.2, 6, 10, 1.5)
# The last problems are larger, or like real data from a small array before self-calibration.
SMALL_ARRAY = {"antenna_count": 14, "gain_error": 0.05, "phase_error": "5deg", "noise": 0.02}
SPECIAL = {
    32: {"kind": "clouds", "size": 384},
    33: {"kind": "mixed", "size": 768, "integrations": 160},
    34: {"kind": "clouds", "size": 384, "antenna_count": 64},
    35: {"kind": "clouds"},
    36: {"kind": "points", "size": 512, "integrations": 160},
    37: {"kind": "clouds"},
    38: {"kind": "galaxies", **SMALL_ARRAY},
    39: {"kind": "galaxies", **SMALL_ARRAY},
    40: {"kind": "mixed", **SMALL_ARRAY},
    41: {"kind": "clouds", **SMALL_ARRAY},
}


def describe(index: int) -> tuple[dict, dict]:
    """The options of `simulate` and of `grid`."""
    rng = np.random.default_rng([2027, index])
    pixels_per_fringe, dynamic_range = rng.uniform(2.1, 5), 10 ** rng.uniform(2, 5)
    hours = HOURS[index % len(HOURS)]
    scale = pixel_scale(FREQUENCY, pixels_per_fringe)
    observation = {
        "seed": 1000 + index,
        "lifelike": False,
        "kind": KINDS[index % len(KINDS)],
        "layout": LAYOUTS[index % len(LAYOUTS)],
        "antenna_count": int(rng.integers(24, 50)),
        "hours": hours,
        "integrations": int(6 + 6 * hours),
        "channels": 2,
        "channel_width": "10MHz",
        "declination": f"{rng.uniform(-75, -15):.0f}deg",
        "peak": 1.0,
        "noise": 6 / dynamic_range,  # the noise level per pixel is about a sixth of the image's noise
        "size": SIZE,
        "scale": scale,
    }
    if index % 5 == 3:
        observation |= {"gain_error": 0.003, "phase_error": "0.2deg"}
    observation |= SPECIAL.get(index, {})
    gridding = {
        "size": observation["size"],
        "scale": scale,
        "weight": WEIGHTS[(index + index // 5) % len(WEIGHTS)],
    }
    return observation, gridding | ({"min_uv": "150m"} if index % 7 == 4 else {})


def solve(algorithm: str, stem: Path, label: str, threads: int | None, **options: object) -> dict:
    summary = getattr(pfb_airi, algorithm)(
        grid=f"{stem}.grid", prefix=f"{stem}-{label}", threads=threads, **options
    )
    truth, model = (read_cube(Path(f"{stem}-{name}.fits"))[0] for name in ("truth", f"{label}-model"))
    band = summary["bands"][0]
    raised = band["noise_level"] / band["thermal_noise_level"]
    return scores(truth, model) | {
        "iterations": band["iterations"],
        "raised": raised,
        "range": 1 / band["thermal_noise_level"],
    }


def run_problem(index: int, arguments: argparse.Namespace) -> dict:
    stem, threads = arguments.folder / f"p{index:02d}", arguments.threads
    observation, gridding = describe(index)
    if not (kept := Path(f"{stem}-usara.json")).exists():
        pfb_airi.simulate(ms=f"{stem}.ms", threads=threads, **observation)
        pfb_airi.init(ms=f"{stem}.ms", vis=f"{stem}.vis", threads=threads)
        pfb_airi.grid(vis=f"{stem}.vis", grid=f"{stem}.grid", prefix=stem, threads=threads, **gridding)
        kept.write_text(json.dumps(solve("usara", stem, "usara", threads)))
    result = {
        "usara": json.loads(kept.read_text()),
        "airi": solve("airi", stem, "airi", threads, denoiser=arguments.denoiser),
    }
    if arguments.long:
        result["long"] = solve(
            "airi", stem, "long", threads, denoiser=arguments.denoiser, tolerance=0, max_iterations=3000
        )
    faults = [f"{error:.1%} gain errors"] if (error := observation.get("gain_error")) else []
    faults += ["no short baselines"] * ("min_uv" in gridding)
    words = [
        observation["kind"],
        f"{observation['size']}²",
        observation["layout"],
        f"{observation['hours']} h",
        gridding["weight"],
        *faults,
    ]
    return result | {"label": ", ".join(words)}


def difference(result: dict, first: str, second: str) -> np.ndarray:
    return np.array([result[first][key] - result[second][key] for key in ("snr", "log_snr")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--denoiser", default="shelf")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", type=int, nargs="+", default=range(COUNT))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    pair = "{:.1f} / {:.1f}".format
    titles = ["", "Problem", "Peak / τ", "uSARA", "AIRI", "AIRI's flux", "Iterations", "τ raised by"]
    print_heading(titles + ["After 3000"] * arguments.long)
    results = []
    for index in arguments.only:
        results.append(result := run_problem(index, arguments))
        airi = result["airi"]
        cells = [index, result["label"], f"{airi['range']:.0e}"]
        cells += [pair(result[name]["snr"], result[name]["log_snr"]) for name in ("usara", "airi")]
        cells += [f"{airi['flux']:.3f}", airi["iterations"], f"{airi['raised']:.1f}"]
        cells += ["{:+.2f} / {:+.2f}".format(*difference(result, "long", "airi"))] if arguments.long else []
        print_row(cells)
    comparisons = {"AIRI over uSARA": ("airi", "usara")} | (
        {"3000 iterations over the default stop": ("long", "airi")} if arguments.long else {}
    )
    for title, names in comparisons.items():
        gains = np.array([difference(result, *names) for result in results])
        figures = (
            f"{name} {{:+.2f}} / {{:+.2f}}".format(*how(gains, axis=0))
            for name, how in (("mean", np.mean), ("median", np.median), ("worst", np.min))
        )
        print(
            f"\n{title}, SNR / logSNR in dB: {', '.join(figures)}; lower on "
            f"{' / '.join(map(str, (gains < 0).sum(axis=0)))} problems."
        )


if __name__ == "__main__":
    main()
