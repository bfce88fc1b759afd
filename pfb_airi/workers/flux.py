"""`flux`: integrated flux densities in regions."""

import csv
import io
import logging
import math
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io import images
from pfb_airi.io.atomic import staged
from pfb_airi.io.finding import beside
from pfb_airi.io.fits import NOISE_AREA, Plane
from pfb_airi.io.region_files import apertures
from pfb_airi.operators.noise import robust_rms
from pfb_airi.options.science import FluxOptions
from pfb_airi.products.primary_beam import primary_beam
from pfb_airi.products.run_images import Measured, measured_bands

log = logging.getLogger(__name__)
UNITS = {"frequency": "Hz", "flux": "Jy", "error": "Jy"}


def _residual_flux(model: Plane) -> Array:
    """The residual in Jy/pixel, on the model's pixels. It holds what is too faint to enter the model."""
    if (residual := beside(model, "residual")) is None or not residual.per_beam:
        raise InputError(
            f"{model.path} has no residual in Jy/beam beside it, which holds its faint flux: "
            "choose --source image, or --source model"
        )
    (residual := residual.as_stored()).require_grid(model)
    return residual.read() / np.float32(residual.beam.area(math.sqrt(model.pixel_area)))


def _measure(item: Measured, options: FluxOptions) -> list[dict[str, Any]]:
    plane = item.plane.as_stored()
    image = item.saved.without_ringing(plane) if item.saved else plane.read()
    source = "image" if plane.per_beam else "model"
    if options.prefix and options.source == "auto" and plane.ours and not plane.per_beam:
        image, source = image + _residual_flux(plane), "model+residual"
    beam_area, correlated, rms = math.nan, math.nan, math.nan
    if item.noise and item.resolution:
        beam_area, rms = item.resolution.area(math.sqrt(plane.pixel_area)), robust_rms(item.noise.read())
        correlated = beam_area * item.noise.header.get(NOISE_AREA, 1)  # pixels that share their noise
    power = np.broadcast_to(np.float32(1), image.shape)
    if options.primary_beam:
        power = primary_beam(options.primary_beam, plane, options.beam_cutoff)
    rows = []
    for aperture in apertures(options.regions, plane):
        gain = 1 / power[aperture.cutout][aperture.mask]
        values = image[aperture.cutout][aperture.mask] * gain
        if not (known := np.isfinite(values)).any():
            raise InputError(f"{aperture.name} has only blank or excluded pixels in {plane.path.name}")
        partial = aperture.clipped or not known.all()
        if partial:
            log.warning("%s is partly blank or off the edge of %s", aperture.name, plane.path.name)
        flux = float(values[known].sum(dtype=float)) / (beam_area if plane.per_beam else 1)
        # In a region smaller than a beam, the noise is correlated over the region's area only.
        variance = float(np.square(gain[known]).sum()) * min(correlated, int(known.sum()))
        noise = rms * math.sqrt(variance) / beam_area
        rows.append(
            {
                "region": aperture.name,
                "band": "MFS" if item.band == images.MFS else str(item.band),
                "frequency": plane.frequency or math.nan,
                "flux": flux,
                "error": math.hypot(noise, options.scale_error * flux),
                "pixels": int(known.sum()),
                "partial": bool(partial),
                "image": plane.path.name,
                "part": aperture.part,
                "source": source,
            }
        )
    return rows


def _not_a_formula(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value


def _write(table: Table, path: Path) -> None:
    text = io.StringIO()
    if path.suffix.lower() == ".csv":
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(f"{name}_{UNITS[name].lower()}" if name in UNITS else name for name in table.colnames)
        writer.writerows(map(_not_a_formula, row) for row in table.as_array().tolist())
    else:
        table.write(text, format="ascii.ecsv")
    with staged() as stage:
        stage(path).write_text(text.getvalue(), encoding="utf-8")


def run(options: FluxOptions) -> dict[str, Any]:
    if bool(options.prefix) == bool(options.image):
        raise InputError("give either --prefix or --image")
    stem = options.prefix or Path(re.sub(r"\.(gz|bz2|fz)$", "", str(options.image[0]))).with_suffix("")
    output = options.output or images.after(stem, "flux.ecsv")
    if output.suffix.lower() not in (".csv", ".ecsv"):
        raise InputError(f"--output {output}: the name must end in .ecsv or .csv")
    if options.prefix:
        items = measured_bands(options.prefix, options.source, with_mfs=True)
    else:
        items = [Measured.of(Plane.open(path), index) for index, path in enumerate(options.image)]
    rows = [row for same in zip(*(_measure(item, options) for item in items), strict=True) for row in same]
    # The band comes first, since a row that started with a name such as #1 would be a comment.
    names = ["band", "region", *list(rows[0])[2:]]
    _write(table := Table({name: [row[name] for row in rows] for name in names}, units=UNITS), output)
    for name in UNITS:
        table[name].format = ".6g"
    shown, encoding = "\n".join(table.pformat(max_lines=-1, max_width=-1)), sys.stdout.encoding or "utf-8"
    print(shown.encode(encoding, "backslashreplace").decode(encoding))  # a label may not fit the locale
    return {"rows": rows}
