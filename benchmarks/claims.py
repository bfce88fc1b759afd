"""Test the claims of Wilber et al. (2023) on an eight-band simulation, and rewrite docs/validation.md.

    python benchmarks/claims.py FOLDER

Needs WSClean. Run it on an idle machine, since it also compares cost.
"""

import json
import logging
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from astropy.io import fits
from scipy import ndimage, stats
from speed import CLEAN, TimedRun, by_command

import pfb_airi
from pfb_airi.core import ARCSEC, Beam
from pfb_airi.io.fits import Plane, read_cube
from pfb_airi.operators.noise import robust_rms
from pfb_airi.products.beams import restore
from pfb_airi.products.plots import ColourScale, comparison
from pfb_airi.products.power_law import fit_power_law
from pfb_airi.simulation.scores import scores

DOCS = Path(__file__).parent.parent / "docs"
NAMES = {"wsclean": "WSClean", "usara": "uSARA", "airi": "AIRI"}
BANDS, SIZE, NOISE, CELL = 8, 512, 4e-5, 2.2 * ARCSEC
OBSERVATION = {
    **{
        "size": SIZE,
        "scale": "2.2arcsec",
        "peak": 0.02,
        "noise": NOISE,
        "seed": 8,
        "lifelike": False,  # the scores compare pixels
        "hours": 10,
        "integrations": 150,
    },
    **{
        "frequency": "804MHz",
        "channel_width": "18MHz",
        "channels": 16,
        "bands": BANDS,
        "declination": "-55deg",
    },
}
START, END = "<!-- results -->", "<!-- end of results -->"


def image(stem: Path, name: str) -> np.ndarray:
    return read_cube(Path(f"{stem}-{name}.fits"))[0]


def point_source_recovery(folder: Path) -> dict[str, str]:
    """Faint sources on a lattice, so that each one's flux is known and stands alone."""
    stem, rng = folder / "points", np.random.default_rng(0)
    places = [
        (y + rng.integers(-4, 5), x + rng.integers(-4, 5))
        for y in range(40, SIZE - 30, 48)
        for x in range(40, SIZE - 30, 48)
    ]
    options = {key: value for key, value in OBSERVATION.items() if key != "bands"} | {"channels": 4}
    pfb_airi.simulate(ms=f"{stem}.ms", **options | {"peak": 0})
    gridding = {"size": SIZE, "scale": "2.2arcsec", "weight": "briggs -0.25"}
    empty = pfb_airi.image(ms=f"{stem}.ms", prefix=stem, **gridding)
    rms, sky = empty["bands"][0]["thermal_rms"], np.zeros((SIZE, SIZE), np.float32)
    sky[tuple(np.transpose(places))] = fluxes = rng.uniform(5, 10, len(places)) * rms
    fits.writeto(folder / "lattice.fits", sky, overwrite=True)
    pfb_airi.simulate(ms=f"{stem}.ms", sky=folder / "lattice.fits", **options)
    problem = TimedRun(folder, Path(f"{stem}.ms"), Path(f"{stem}-truth.fits"), "briggs -0.25", 1, 2)
    problem.wsclean(CLEAN)
    found = {}
    for name in NAMES:
        if name != "wsclean":
            pfb_airi.image(**problem.image_options(name))
        model = image(stem, f"{name}-model")
        found[name] = (
            f"{np.median([model[y - 7 : y + 8, x - 7 : x + 8].sum() for y, x in places] / fluxes):.2f}"
        )
    return found


def main(folder: Path) -> None:
    logging.disable(logging.WARNING)
    stem = folder / "bands"
    pfb_airi.simulate(ms=f"{stem}.ms", **OBSERVATION)
    problem = TimedRun(folder, Path(f"{stem}.ms"), Path(f"{stem}-0000-truth.fits"), "briggs -0.25", BANDS, 2)
    costs = {"wsclean": problem.wsclean(CLEAN)} | {
        name: by_command("image", problem.image_options(name)) for name in ("usara", "airi")
    }
    truths = [image(stem, f"{band:04d}-truth") for band in range(BANDS)]
    frequency = np.array(
        [Plane.open(Path(f"{stem}-{band:04d}-truth.fits")).frequency for band in range(BANDS)]
    )

    # All three are smoothed to the finest round beam that WSClean's images allow.
    clean = Plane.open(Path(f"{stem}-wsclean-0000-image.fits"))
    beam = Beam(*[np.ceil(clean.beam.major / ARCSEC) * ARCSEC] * 2)
    smooth = np.stack([restore(truth, beam, CELL) for truth in truths])
    rms = robust_rms(image(stem, "wsclean-0000-residual"))
    emission = smooth[0] > 3 * rms
    true_alpha = np.full(emission.shape, np.nan)
    true_alpha[emission] = fit_power_law(
        smooth[:, emission].astype(float), np.ones((BANDS, emission.sum())), frequency
    )[0]
    diffuse = ndimage.binary_opening(
        (smooth[0] > 0.3 * rms) & ~ndimage.binary_dilation(emission, iterations=2), iterations=2
    )

    rows: dict[str, dict[str, str]] = defaultdict(dict)
    panels, stretch = {}, ColourScale(0, smooth[0].max(), 3 * rms)
    alphas = {}
    for name in NAMES:
        pfb_airi.spectral_index(prefix=f"{stem}-{name}", beam=f"{beam.major}rad")
        alphas[name] = image(stem, f"{name}-alpha")
    common = emission & np.isfinite(list(alphas.values())).all(axis=0)
    for name, label in NAMES.items():
        models = [image(stem, f"{name}-{band:04d}-model") for band in range(BANDS)]
        restored = [Plane.open(Path(f"{stem}-{name}-{band:04d}-image.fits")) for band in range(BANDS)]
        total, error = sum(truth[diffuse].sum() for truth in truths), np.abs(alphas[name] - true_alpha)
        modelled = sum(model[diffuse].sum() for model in models)
        seen = sum(plane.read()[diffuse].sum() / plane.beam.area(CELL) for plane in restored)
        results = {
            "Model of band 0 at the beam: SNR / logSNR, dB": "{snr:.1f} / {log_snr:.1f}".format(
                **scores(smooth[0], shown := restore(models[0], beam, CELL))
            ),
            "Diffuse flux in the models, over the true one": f"{modelled / total:.2f}",
            "Diffuse flux in the restored images": f"{seen / total:.2f}",
            "Median error of α, where all three give one": f"{np.median(error[common]):.3f}",
            "Emission that has an α": f"{np.isfinite(error[emission]).mean():.0%}",
            "Emission that has an α right to 0.3": f"{(error[emission] < 0.3).mean():.0%}",
            "Wall time over WSClean's": f"{costs[name].seconds / costs['wsclean'].seconds:.2f}",
        }
        for row, value in results.items():
            rows[row][name] = value
        panels[label] = shown, stretch
    rows["Flux of 5σ to 10σ point sources in the model, median over the true one"] = point_source_recovery(
        folder
    )
    panels["True"] = smooth[0], stretch
    colours = ColourScale(0.2, 1.6, colours="viridis")
    panels |= {
        f"α, {NAMES.get(name, name)}": (alpha, colours)
        for name, alpha in (alphas | {"true": true_alpha}).items()
    }
    comparison(panels, 4).savefig(DOCS / "validation.jpg", dpi=90)

    bands = pfb_airi.uncertainty(grid=f"{stem}-airi.grid", prefix=f"{stem}-airi", samples=0)["bands"]
    noise_level = json.loads(Path(f"{stem}-airi-summary.json").read_text())["bands"][0]["noise_level"]
    model, spread = image(stem, "airi-0000-model"), image(stem, "airi-0000-std")
    lit = model > noise_level
    error = np.abs(model - truths[0])[lit]
    lines = ["| | " + " | ".join(NAMES.values()) + " |", "|---" * 4 + "|"]
    lines += [f"| {row} | " + " | ".join(values.values()) + " |" for row, values in rows.items()]
    lines += [
        "",
        f"The beam is {beam.major / ARCSEC:.0f}″. WSClean took {costs['wsclean'].seconds:.0f} s.",
        "",
    ]
    lines += ["| Two independent denoisers | Over the eight bands |", "|---|---|"]
    for title, key in (
        ("Pixels that agree within τ", "percent_within_noise"),
        ("The same, of pixels with emission", "percent_within_noise_in_emission"),
    ):
        lines.append(
            f"| {title} | {min(band[key] for band in bands):.2f}% to "
            f"{max(band[key] for band in bands):.2f}% |"
        )
    lines.append(
        "| True error over the ensemble's standard deviation: median over emission, band 0 | "
        f"{np.median(error / spread[lit].clip(1e-30)):.0f} |"
    )
    lines.append(f"| Rank correlation of the two | {stats.spearmanr(error, spread[lit]).statistic:.2f} |")
    page = (DOCS / "validation.md").read_text(encoding="utf-8")
    results = "\n".join([START, *lines, END])
    (DOCS / "validation.md").write_text(
        page[: page.index(START)] + results + page[page.index(END) + len(END) :], encoding="utf-8"
    )
    print(results)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
