"""`report`: one self-contained HTML page on one run or several."""

import json
import math
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Template

from pfb_airi.core import ARCSEC, Array
from pfb_airi.errors import InputError
from pfb_airi.io import gains, images, points
from pfb_airi.io.atomic import staged
from pfb_airi.io.fits import MOSAIC, POINTINGS, Plane
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.noise import robust_rms
from pfb_airi.options.science import ReportOptions
from pfb_airi.products import panels, plots
from pfb_airi.products.plots import ColourScale, Cutout
from pfb_airi.products.run_images import run_stokes
from pfb_airi.products.saved_model import POINTS_CARD, open_saved
from pfb_airi.runs.grades import describe
from pfb_airi.version import VERSION

MOST_RUNS = 6  # which keeps the page under 10 MB
LISTED_POINTS = 15
MOST_GAIN_TABLES = 4  # that are plotted; there is one for each set, and for each band that was imaged alone
IMAGES = {"image": "Restored", "model": "Model", "dirty": "Dirty", "residual": "Residual"}
MAPS = {
    "alpha": ("Spectral index", "alpha"),
    "alpha-error": ("Error of the spectral index", "error"),
    "error": ("Error of the model", "Jy/beam"),
    "uncertainty": ("Model uncertainty", "difference of two denoisers / noise level"),
    "std": ("Standard deviation over denoisers", "Jy/pixel"),
    "image-pb": ("Restored, corrected for the primary beam", "Jy/beam"),
    "sensitivity": ("Sensitivity of the mosaic", "relative to the best"),
}


def _json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    except ValueError as error:
        raise InputError(f"cannot read {path}: {error}") from error


def _total_flux(model: Plane) -> float:
    beam_area = model.beam.area(math.sqrt(model.pixel_area)) if model.per_beam else 1
    return float(np.nansum(model.read(), dtype=float)) / beam_area


def _point_facts(row: dict[str, Any]) -> dict[str, str]:
    """A row of the table of points, in words."""
    size = f"{row['major']:.3g} x {row['minor']:.3g} arcsec at {row['angle']:.0f}°"
    return ({"Band": str(row["band"])} if "band" in row else {}) | {
        "RA, Dec (degrees)": f"{row['ra']:.7f}, {row['dec']:.7f}",
        "x, y": f"{row['x']:.2f}, {row['y']:.2f}" + (" (outside the image)" if row["outside"] else ""),
        "Flux (Jy)": f"{row['flux']:.6g} ± {row['flux_error']:.2g}",
        "α": f"{row['alpha']:.3f} ± {row['alpha_error']:.2g}" if math.isfinite(row["alpha"]) else "–",
        "Size": size if row["major"] else "point",
    }


class _Run:
    def __init__(self, prefix: Path) -> None:
        self.prefix, self.summary = prefix, _json(images.after(prefix, "summary.json"))
        self.stokes = run_stokes(prefix)
        # The main panels show Stokes I, or else the first parameter that the run has.
        wanted = {kind: self.stokes[0] if kind in (*IMAGES, "image-pb") else "I" for kind in (*IMAGES, *MAPS)}
        self.planes = {
            kind: plane
            for kind, stokes in wanted.items()
            if (plane := images.find_combined(prefix, kind, stokes))
        }
        if "model" in self.planes and MOSAIC in self.planes["model"].header:
            self.planes["model"] = (
                images.find_combined(prefix, "model-pb", self.stokes[0]) or self.planes["model"]
            )
        if not self.planes.keys() & IMAGES:
            raise InputError(f"found no image such as {images.after(prefix, 'image.fits')}")
        self.first, self.store = next(iter(self.planes.values())), None
        with suppress(InputError):  # the store may have been moved, deleted or made anew
            store = GridStore.open(Path(self.summary.get("options", {}).get("grid", "")))
            self.store = store if store.fingerprint == self.first.header.get("GRIDID") else None
        self.saved = open_saved([self.planes["model"]]) if "model" in self.planes else None
        self.rms = robust_rms(self.planes.get("residual", self.first).read()) or 1e-12

    def from_store(self, name: str) -> Array:
        assert self.store
        store = self.store

        def band_image(band: int) -> Array:
            return store.image(band, name) if store.bands[band].samples else np.zeros(())

        # The last image is the MFS one, or the only band's.
        return deque(images.with_mfs(store, band_image), maxlen=1)[0][1]

    def read(self, kind: str) -> Array | None:
        if kind == "model" and self.saved:
            return self.saved.without_ringing(self.planes[kind])
        if kind in self.planes:
            return self.planes[kind].read()
        return self.from_store(kind) if kind == "dirty" and self.store and self.stokes[0] == "I" else None

    def brightest_points(self) -> list[dict[str, str]]:
        if not self.saved:
            return []
        from astropy.table import Table

        path = images.after(self.saved.prefix, points.ENDING)
        table = Table.read(path, format="ascii.ecsv", data_end=1 + LISTED_POINTS)
        return [_point_facts(dict(row)) for row in table if not row["artefact"]]

    def gain_plots(self) -> dict[str, str]:
        """By title: the field's gains, as their mean over the band."""
        if self.summary.get("options", {}).get("selfcal", "none") == "none" or "model" not in self.planes:
            return {}
        saved = gains.read_gains(
            images.after(self.prefix, gains.ENDING), self.planes["model"].header.get("RUNID")
        )
        pictures = {}
        for number, item in enumerate(saved[:MOST_GAIN_TABLES], 1):
            table, hands = item.table, item.table.values.shape[3]
            for hand in range(hands):
                mean = np.where(table.solved, table.values[0, :, :, hand].mean(axis=1), np.nan)
                title = f"{item.source.name}, table {number}, " * (len(saved) > 1) + f"hand {hand + 1}, " * (
                    hands > 1
                )
                for label, values, middle in (
                    ("amplitude", np.abs(mean), 1),
                    ("phase (degrees)", np.angle(mean, deg=True), 0),
                ):
                    picture = plots.gains(values, table.times[:, 0], item.source.antennas, label, middle)
                    pictures[f"Gains: {title}{label}"] = picture
        return pictures

    def facts(self) -> dict[str, Any]:
        plane, summary = self.planes.get("image", self.first), self.summary
        header, beam, (height, width) = plane.header, plane.beam_if_any, plane.shape
        agreement = (
            _json(images.after(self.prefix, "uncertainty.json")) if "uncertainty" in self.planes else {}
        )
        return {
            "Imager": summary.get("algorithm", header.get("ORIGIN")),
            "Target": " with ".join(filter(None, (header.get("OBJECT"), header.get("TELESCOP")))),
            "Stokes parameters": self.stokes != "I" and ", ".join(self.stokes),
            "Mosaic": MOSAIC in header and f"{header[POINTINGS]} pointings, primary beam {header[MOSAIC]}",
            "Pixels": f"{width} x {height} of {math.sqrt(plane.pixel_area) / ARCSEC:.4g} arcsec",
            "Frequency": plane.frequency and f"{plane.frequency / 1e6:.6g} MHz",
            "Beam": beam and f"{beam.major / ARCSEC:.3g} x {beam.minor / ARCSEC:.3g} arcsec",
            "Residual noise": "residual" in self.planes and f"{self.rms:.3g} Jy/beam",
            "Model flux": "model" in self.planes and f"{_total_flux(self.planes['model']):.5g} Jy",
            "Fitted points": self.saved and self.planes["model"].header[POINTS_CARD],
            "Stopped": summary and f"{summary['status']}, {summary['iterations']} iterations",
            "Verdict": "verdict" in summary and describe(summary),
            "Noise level": summary and f"{summary['noise_level']:.3g} Jy/pixel",
            "Denoiser": summary.get("denoiser"),
            "Denoisers agree within the noise level": agreement
            and f"{agreement['percent_within_noise']:.2f}% of pixels",
            "Timings": ", ".join(
                f"{step} {seconds:.1f} s" for step, seconds in summary.get("timings", {}).items()
            ),
        }


def _colour_scale(kind: str, image: Array, run: _Run) -> ColourScale:
    peak = float(np.fmax.reduce(image, axis=None, initial=run.rms / 100))
    if kind == "residual":
        return ColourScale(-5 * run.rms, 5 * run.rms, colours="RdBu_r")
    if kind == "alpha":
        values = image[np.isfinite(image)]
        low, high = np.percentile(values, [2, 98]) if values.size else (0, 2)
        return ColourScale(low - 0.05, high + 0.05, colours="viridis")
    if kind == "sensitivity":
        return ColourScale(0, 1, colours="viridis")
    if run.stokes[0] != "I" and kind in (*IMAGES, "image-pb"):
        return panels.signed_scale(image, run.rms / (10 if kind == "model" else 1))
    if kind == "error":
        return ColourScale(0, min(peak, 3 * run.rms), colours="viridis")
    if kind in ("alpha-error", "uncertainty"):
        return ColourScale(0, 0.5 if kind == "alpha-error" else 2, colours="viridis")
    if kind in ("model", "std"):
        return ColourScale(
            0,
            peak,
            max(run.summary.get("noise_level", run.rms / 10) / (2 if kind == "model" else 10), peak * 1e-6),
        )
    noise = max(robust_rms(image) if kind == "dirty" else run.rms, peak * 1e-6)
    return ColourScale(-2 * noise, max(peak, 3 * noise), 3 * noise)


def _same_place(cutout: Cutout, source: Plane, target: Plane) -> Cutout | None:
    """The cutout on another run's pixel grid."""
    corners = source.wcs.pixel_to_world([cutout[1].start, cutout[1].stop], [cutout[0].start, cutout[0].stop])
    x, y = (
        np.sort(np.nan_to_num(values).round().clip(0, side)).astype(int)
        for values, side in zip(target.wcs.world_to_pixel(corners), target.shape[::-1], strict=True)
    )
    return (slice(*y), slice(*x)) if y[1] > y[0] and x[1] > x[0] else None


def _sections(runs: list[_Run]) -> dict[str, dict[str, list[str | None]]]:
    sections: dict[str, dict[str, list[str | None]]] = {
        name: defaultdict(lambda: [None] * len(runs))
        for name in ("Images", "Zooms", "Polarisation", "Spectral line", "Diagnostics", "Gains", "Maps")
    }
    cutouts, scales = plots.zoom_cutouts(runs[0].first.read(), runs[0].rms), dict[str, ColourScale]()
    for column, run in enumerate(runs):
        for kind in (*IMAGES, *MAPS):
            if (image := run.read(kind)) is None:
                continue
            plane = run.planes.get(kind, run.first)
            title, unit = MAPS.get(kind) or (IMAGES[kind], "Jy/pixel" if kind == "model" else "Jy/beam")
            scale = scales.get(kind) or scales.setdefault(kind, _colour_scale(kind, image, run))
            sections["Maps" if kind in MAPS else "Images"][title][column] = plots.sky_panel(
                image, plane, scale, unit
            )
            for name, cutout in cutouts.items() if kind in ("image", "model") else ():
                if place := _same_place(cutout, runs[0].first, plane):
                    sections["Zooms"][f"{name}, {title.lower()}"][column] = plots.sky_panel(
                        image, plane, scale, unit, place
                    )
            if kind == "residual":
                sections["Diagnostics"]["Residual histogram"][column] = plots.histogram(image, run.rms)
        for title, picture in panels.significance(run.prefix):
            sections["Images"][title][column] = picture
        for title, picture in panels.polarisation(run.prefix, run.stokes, scales):
            sections["Polarisation"][title][column] = picture
        for title, picture in panels.line(run.prefix, run.stokes[0], scales):
            sections["Spectral line"][title][column] = picture
        if histories := [band["history"] for band in run.summary.get("bands", []) if band.get("history")]:
            sections["Diagnostics"]["Convergence"][column] = plots.convergence(histories)
        for title, picture in run.gain_plots().items():
            sections["Gains"][title][column] = picture
        if run.store:
            sections["Diagnostics"]["uv coverage"][column] = plots.uv_coverage(
                run.from_store("signal_density"), run.store.geometry.cell
            )
    return {name: rows for name, rows in sections.items() if rows}


def run(options: ReportOptions) -> dict[str, Any]:
    output = options.output or images.after(options.prefix[0], "report.html")
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output {output}: the name must end in .html")
    if len(options.prefix) > MOST_RUNS:
        raise InputError(f"a report compares at most {MOST_RUNS} runs")
    runs = [_Run(prefix) for prefix in options.prefix]
    names = [prefix.name for prefix in options.prefix]
    if len(set(names)) < len(names):
        names = [f"{prefix.parent.name}/{prefix.name}" for prefix in options.prefix]
    columns = [item.facts() for item in runs]
    facts = {label: values for label in columns[0] if any(values := [column[label] for column in columns])}
    template = Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"), autoescape=True)
    brightest = {
        name: rows for name, item in zip(names, runs, strict=True) if (rows := item.brightest_points())
    }
    page = template.render(
        names=names, facts=facts, points=brightest, sections=_sections(runs), version=VERSION
    )
    with staged() as stage:
        stage(output).write_text(page, encoding="utf-8")
    return {"output": str(output)}
