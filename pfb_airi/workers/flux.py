"""`flux`: integrated flux densities in regions."""

import io
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
from astropy.table import Table
from astropy.wcs.utils import proj_plane_pixel_area

from pfb_airi.errors import InputError
from pfb_airi.io import images
from pfb_airi.io.atomic import staged
from pfb_airi.io.fits import Plane
from pfb_airi.io.region_files import apertures, read_regions
from pfb_airi.operators.noise import robust_rms
from pfb_airi.options.science import FluxOptions
from pfb_airi.products.primary_beam import primary_beam
from pfb_airi.products.run_images import Measured, measured_bands

log = logging.getLogger(__name__)
UNITS = {"frequency": "Hz", "flux": "Jy", "error": "Jy"}


def _measure(item: Measured, regions: list[Any], options: FluxOptions) -> list[dict[str, Any]]:
    plane, image = item.plane, item.plane.read()
    cell = math.radians(math.sqrt(proj_plane_pixel_area(plane.wcs)))
    beam_area = item.resolution.area(cell) if item.resolution else math.nan
    rms = robust_rms(item.noise.read()) if item.noise else math.nan
    power = np.broadcast_to(np.float32(1), image.shape)
    if options.primary_beam:
        if plane.header.get("PBMODEL", "none") != "none":
            raise InputError(f"{plane.path} is already corrected for the primary beam")
        power = primary_beam(options.primary_beam, plane, options.beam_cutoff)
    rows = []
    for aperture in apertures(regions, plane):
        gain = 1 / power[aperture.window][aperture.mask]
        values = image[aperture.window][aperture.mask] * gain
        if not (known := np.isfinite(values)).any():
            raise InputError(f"{aperture.name} has only blank or excluded pixels in {plane.path.name}")
        partial = aperture.clipped or not known.all()
        if partial:
            log.warning("%s is partly blank or off the edge of %s", aperture.name, plane.path.name)
        flux = float(values[known].sum(dtype=float)) / (beam_area if plane.per_beam else 1)
        noise = rms * math.sqrt(float(np.square(gain[known]).sum()) / beam_area)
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
            }
        )
    return rows


def _write(table: Table, path: Path) -> None:
    if path.suffix.lower() == ".csv":
        table = table.copy()
        for name in ("region", "image"):  # a spreadsheet would run these as formulas
            table[name] = [f"'{text}" if text.lstrip()[:1] in tuple("=+-@") else text for text in table[name]]
        table.rename_columns(list(UNITS), [f"{name}_{unit.lower()}" for name, unit in UNITS.items()])
    text = io.StringIO()
    table.write(text, format=f"ascii{path.suffix.lower()}")
    with staged() as stage:
        stage(path).write_text(text.getvalue(), encoding="utf-8")


def run(options: FluxOptions) -> dict[str, Any]:
    if bool(options.prefix) == bool(options.image):
        raise InputError("give either --prefix or --image")
    output = options.output or images.after(options.prefix or options.image[0].with_suffix(""), "flux.ecsv")
    if output.suffix.lower() not in (".csv", ".ecsv"):
        raise InputError(f"--output {output}: the name must end in .ecsv or .csv")
    regions = read_regions(options.regions)
    if options.prefix:
        items = measured_bands(options.prefix, options.source, with_mfs=True)
    else:
        items = [Measured.of(Plane.open(path), index) for index, path in enumerate(options.image)]
    rows = [
        row
        for same in zip(*(_measure(item, regions, options) for item in items), strict=True)
        for row in same
    ]
    # The band comes first, since a row that started with a name such as #1 would be a comment.
    names = ["band", "region", *list(rows[0])[2:]]
    _write(table := Table({name: [row[name] for row in rows] for name in names}, units=UNITS), output)
    for name in UNITS:
        table[name].format = ".6g"
    print("\n".join(table.pformat(max_lines=-1, max_width=-1)))
    return {"rows": rows}
