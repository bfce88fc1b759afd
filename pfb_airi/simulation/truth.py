"""Writing the true sky beside a simulated observation."""

from pathlib import Path

import numpy as np
from astropy.table import Table

from pfb_airi.core import ARCSEC, Array
from pfb_airi.io.atomic import Stage
from pfb_airi.io.fits import MODEL_UNIT, make_header, write_plane
from pfb_airi.io.names import after, image_path
from pfb_airi.io.stores import Observation
from pfb_airi.simulation.lifelike import LifelikeSky
from pfb_airi.simulation.observing import Sky

SOURCE_LIST = "truth.ecsv"
FORMAT, FORMAT_VERSION = "pfb-airi true sources", 1


def write_images(
    stage: Stage, prefix: Path, sky: Sky, observation: Observation, bands: list[Array], channel_width: float
) -> None:
    """`bands` holds the frequencies of each band's channels."""
    for index, band in enumerate(bands):
        header = make_header(sky.geometry, observation, band.mean(), len(band) * channel_width)
        path = stage(image_path(prefix, "truth", index, len(bands)))
        write_plane(path, sky.image(band.mean()), header, BUNIT=MODEL_UNIT, NBANDS=len(bands))


def write_sources(stage: Stage, prefix: Path, sky: LifelikeSky) -> None:
    sources, geometry = sky.sources, sky.geometry
    east, north = sources.cosines(geometry)
    x, y, z = geometry.centre.axes().T @ np.stack([east, north, np.sqrt(1 - east**2 - north**2)])
    columns = {
        "x": (sources.x, "pix"),
        "y": (sources.y, "pix"),
        "ra": (np.degrees(np.arctan2(y, x)) % 360, "deg"),
        "dec": (np.degrees(np.arctan2(z, np.hypot(x, y))), "deg"),
        "flux": (sources.flux, "Jy"),
        "alpha": (sources.alpha, None),
        "curvature": (sources.curvature, None),
        "major": (sources.major * geometry.cell / ARCSEC, "arcsec"),
        "minor": (sources.minor * geometry.cell / ARCSEC, "arcsec"),
        "angle": (np.degrees(sources.angle), "deg"),
        "optical_depth": (sources.optical_depth, None),
        "inside": (sources.inside(geometry), None),
    }
    meta = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "prefix": prefix.name,
        "reference_frequency": float(sky.reference_frequency),
        "spectrum": "flux * r ** (-alpha + curvature * ln(r)), where r = frequency / reference_frequency",
    }
    if sky.line:
        meta |= {"line_frequency": float(sky.line.centre), "line_sigma": float(sky.line.width)}
    table = Table(
        {name: values for name, (values, _) in columns.items()},
        units={name: unit for name, (_, unit) in columns.items() if unit},
        meta=meta,
    )
    with stage(after(prefix, SOURCE_LIST)).open("w", encoding="utf-8") as file:
        table[np.argsort(-sources.flux)].write(file, format="ascii.ecsv")
