"""Time pfb-airi beside multi-scale WSClean, in the same run, with peak memory and image scores.

    python benchmarks/speed.py FOLDER                       the simulated problems `small` and `medium`
    python benchmarks/speed.py FOLDER --problem large
    python benchmarks/speed.py FOLDER --ms a.ms --truth a-truth.fits --weight "briggs -0.25" --bands 1
    python benchmarks/speed.py FOLDER --scaling             growth with pixels, visibilities, bands, threads

Needs WSClean and Stimela on the PATH. Run it on an idle machine. Prints Markdown tables.
"""

import argparse
import io
import json
import math
import os
import shutil
import subprocess
import sys
import time
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import yaml

import pfb_airi
from pfb_airi.commands import COMMANDS
from pfb_airi.core import ARCSEC, Beam
from pfb_airi.io.fits import Plane, read_cube
from pfb_airi.options.declare import as_typed, declared, flag
from pfb_airi.products.beams import restore
from pfb_airi.simulation.scores import decibels, scores

PROBLEMS = {
    "small": {"size": 512, "integrations": 100, "channels": 4, "kind": "galaxies"},
    "medium": {"size": 1024, "integrations": 240, "channels": 8},
    "large": {"size": 2048, "integrations": 480, "channels": 16},
}
CLEAN = "-multiscale -niter 1000000 -mgain 0.8 -auto-mask 2.5 -auto-threshold 1 -no-update-model-required"
PARTS = ("airi", "usara", "steps", "interfaces")
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float = math.nan
    gigabytes: float = math.nan


def measure(*words: object, folder: Path | None = None, **environment: str) -> Cost:
    """Run a program from a small process, since Linux counts a parent's memory in its child's peak."""
    launcher = [sys.executable, "-S", Path(__file__).with_name("launch.py").absolute()]
    result = subprocess.run(
        [*launcher, *map(str, words)], cwd=folder, env=ENVIRONMENT | environment, capture_output=True
    )
    if result.returncode:
        sys.exit(result.stderr.decode()[-3000:])
    return Cost(*map(float, result.stdout.split()))


def by_command(name: str, options: dict) -> Cost:
    return measure("pfb-airi", name, *as_typed(options))


def by_python(name: str, options: dict) -> Cost:
    """The call alone, in a process that has already loaded the libraries."""
    __import__(f"pfb_airi.workers.{name.replace('-', '_')}")
    started = time.perf_counter()
    getattr(pfb_airi, name.replace("-", "_"))(**options)
    return Cost(time.perf_counter() - started)


def by_stimela(name: str, options: dict, folder: Path) -> Cost:
    known = declared(next(command for command in COMMANDS if command.name == name).options)
    values = {key: str(value) if isinstance(value, Path) else value for key, value in options.items()}
    parameters = {
        known[key].cab_name or flag(key)[2:]: [value] if known[key].many else value
        for key, value in values.items()
    }
    recipe = {
        "_include": ["(pfb_airi.cabs)pfb-airi.yml"],
        "opts": {"log": {"dir": str(folder / "logs")}},
        "timed": {"steps": {"step": {"cab": f"pfb-airi.{name}", "params": parameters}}},
    }
    (folder / "timed.yml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    return measure("stimela", "-B", "run", "--native", folder / "timed.yml", folder=folder)


class TimedRun:
    def __init__(self, folder: Path, ms: Path, truth: Path, weight: str, bands: int, threads: int) -> None:
        self.stem, self.ms, self.bands, self.threads = folder / ms.stem, ms, bands, threads
        self.truth, self.geometry = read_cube(truth)[0], Plane.open(truth).geometry
        size, scale = (
            f"{self.geometry.width}x{self.geometry.height}",
            f"{self.geometry.cell / ARCSEC:.9g}asec",
        )
        self.gridding = {"size": size, "scale": scale, "weight": weight}

    def wsclean(self, words: str, ms: Path | None = None, name: str = "wsclean") -> Cost:
        shape = "-size {size} -scale {scale} -weight {weight}".format(**self.gridding).replace("x", " ")
        options = f"-quiet -use-wgridder -j {self.threads} -channels-out {self.bands} {shape} {words}".split()
        return measure(
            "wsclean", *options, "-name", f"{self.stem}-{name}", ms or self.ms, OPENBLAS_NUM_THREADS="1"
        )

    def image_options(self, algorithm: str) -> dict:
        return {
            "ms": self.ms,
            "prefix": f"{self.stem}-{algorithm}",
            "bands": self.bands,
            "algorithm": algorithm,
            "threads": self.threads,
        } | self.gridding

    def quality(self, name: str) -> str:
        """Of the first band's model. CLEAN's is only meant to be read smoothed, as in the last score."""
        model = read_cube(Path(f"{self.stem}-{name}-{'0000-' * (self.bands > 1)}model.fits"))[0]
        smooth = decibels(*(restore(image, Beam(4, 4), 1) for image in (self.truth, model)))
        return "{snr:.2f} | {log_snr:.2f} | {smooth:.1f} | {flux:.3f}".format(
            smooth=smooth, **scores(self.truth, model)
        )

    def whole_runs(self, algorithms: list[str], with_peer: bool) -> None:
        print(
            "\n| Problem | Imager | Wall s | Over WSClean | CPU s | GB | Iterations | SNR | logSNR | "
            "Smoothed SNR | Flux |\n" + "|---" * 11 + "|"
        )
        peer = self.wsclean(CLEAN) if with_peer else Cost(math.nan)
        for name in ["wsclean"] * with_peer + algorithms:
            cost, count = peer, ""
            if name != "wsclean":
                cost = by_command("image", self.image_options(name))
                count = json.loads(Path(f"{self.stem}-{name}-summary.json").read_text())["iterations"]
            ratio = cost.seconds / peer.seconds
            print(
                f"| {self.stem.name} | {name} | {cost.seconds:.1f} | {ratio:.2f} | {cost.cpu:.1f} | "
                f"{cost.gigabytes:.2f} | {count} | {self.quality(name)} |",
                flush=True,
            )

    def steps(self, interfaces: bool) -> None:
        stem, folder = self.stem, self.stem.parent
        copy = shutil.copytree(self.ms, f"{stem}-copy.ms", dirs_exist_ok=True)
        run, threads = {"grid": f"{stem}.grid", "prefix": f"{stem}-airi"}, {"threads": self.threads}
        (regions := folder / "middle.reg").write_text(
            f"image\ncircle({self.geometry.width // 2},{self.geometry.height // 2},50)\n"
        )
        steps = {
            "init": {"ms": self.ms, "vis": f"{stem}.vis", "bands": self.bands} | threads,
            "grid": {"vis": f"{stem}.vis"} | run | self.gridding | threads,
            **(
                {"usara": run | {"prefix": f"{stem}-usara"} | threads, "airi": run | threads}
                if interfaces
                else {}
            ),
            "restore": run | threads,
            "degrid": {"ms": copy, "prefix": run["prefix"]} | threads,
            **({"spectral-index": {"prefix": run["prefix"]} | threads} if self.bands > 1 else {}),
            "flux": {"prefix": run["prefix"], "regions": regions},
            "report": {"prefix": run["prefix"]},
        }
        costs = {}
        print(
            "\n| Problem | Step | Command s | GB |"
            + " Python s | Stimela s |" * interfaces
            + "\n"
            + "|---" * (4 + 2 * interfaces)
            + "|"
        )
        for name, options in steps.items():
            costs[name] = cost = by_command(name, options)
            with redirect_stdout(io.StringIO()):
                others = [by_python(name, options), by_stimela(name, options, folder)] if interfaces else []
            print(
                f"| {stem.name} | {name} | {cost.seconds:.1f} | {cost.gigabytes:.2f} |"
                + "".join(f" {other.seconds:.1f} |" for other in others),
                flush=True,
            )
        dirty, predict = self.wsclean("-make-psf", name="dirty"), self.wsclean("-predict", copy, name="airi")
        both = costs["init"].seconds + costs["grid"].seconds
        print(
            f"\ninit and grid over WSClean's dirty image and PSF ({dirty.seconds:.1f} s): "
            f"{both / dirty.seconds:.2f}"
        )
        print(
            f"degrid over WSClean's predict ({predict.seconds:.1f} s): "
            f"{costs['degrid'].seconds / predict.seconds:.2f}"
        )


def simulated(folder: Path, name: str, threads: int, bands: int = 1, **options: object) -> TimedRun:
    ms = folder / f"{name}.ms"
    if not ms.exists():
        # The scores compare pixels, so the sky must lie on them.
        by_command("simulate", {"ms": ms, "seed": 1, "channel_width": "1MHz", "lifelike": False} | options)
    return TimedRun(folder, ms, folder / f"{name}-truth.fits", "briggs 0", bands, threads)


def scaling(folder: Path, threads: int) -> None:
    """One thing changes at a time, and every run has the same number of iterations."""
    base = {"size": 512, "integrations": 100, "channels": 16}
    cases = {
        "512², 1 M visibilities": (base, threads, 1),
        "4 times the pixels": (base | {"size": 1024}, threads, 1),
        "10 times the rows": (base | {"integrations": 1000}, threads, 1),
        "100 times the rows": (base | {"integrations": 10000}, threads, 1),
        "4 bands": (base, threads, 4),
        "1 thread": (base, 1, 1),
    }
    print("| Case | init s | grid s | airi s | Major cycles | Peak GB |\n" + "|---" * 6 + "|")
    for label, (options, count, bands) in cases.items():
        problem = simulated(
            folder, "scaling-{size}-{integrations}".format(**options), count, bands, **options
        )
        cost = by_command("image", problem.image_options("airi") | {"max_iterations": 96, "tolerance": 0})
        summary = json.loads(Path(f"{problem.stem}-airi-summary.json").read_text())
        seconds = " | ".join(f"{summary['timings'][step]:.1f}" for step in ("init", "grid", "airi"))
        print(
            f"| {label} | {seconds} | {sum(band['exact_products'] for band in summary['bands'])} | "
            f"{cost.gigabytes:.2f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--problem", nargs="+", choices=PROBLEMS, default=["small", "medium"])
    parser.add_argument("--ms", type=Path)
    parser.add_argument("--truth", type=Path, help="FITS sky in Jy/pixel, which also sets the size and scale")
    parser.add_argument("--weight", default="briggs 0")
    parser.add_argument("--bands", type=int, default=1)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--no-wsclean", action="store_true", help="leave out its deconvolution")
    parser.add_argument("--scaling", action="store_true")
    arguments = parser.parse_args()
    if bool(arguments.ms) != bool(arguments.truth):
        parser.error("--ms and --truth go together")
    (folder := arguments.folder.absolute()).mkdir(parents=True, exist_ok=True)
    if arguments.scaling:
        scaling(folder, arguments.threads)
        return
    problems = (
        simulated(folder, name, arguments.threads, arguments.bands, **PROBLEMS[name])
        for name in arguments.problem
    )
    if arguments.ms:
        problems = [
            TimedRun(
                folder,
                arguments.ms.absolute(),
                arguments.truth,
                arguments.weight,
                arguments.bands,
                arguments.threads,
            )
        ]
    for problem in problems:
        if algorithms := [name for name in ("airi", "usara") if name in arguments.parts]:
            problem.whole_runs(algorithms, not arguments.no_wsclean)
        if {"steps", "interfaces"} & set(arguments.parts):
            problem.steps("interfaces" in arguments.parts)


if __name__ == "__main__":
    main()
