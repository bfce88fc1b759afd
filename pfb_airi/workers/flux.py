"""`flux`: integrated flux densities in regions."""

import csv
import io
import logging
import math
import re
import sys
from pathlib import Path
from typing import Any

from astropy.table import Table

from pfb_airi.errors import InputError
from pfb_airi.io import images
from pfb_airi.io.atomic import staged
from pfb_airi.io.fits import Plane
from pfb_airi.options.science import FluxOptions
from pfb_airi.products.photometry import Photometry
from pfb_airi.products.run_images import Measured, measured, measured_bands, run_stokes

log = logging.getLogger(__name__)
UNITS = {"frequency": "Hz", "flux": "Jy", "error": "Jy"}
LINE_UNITS = {"velocity": "km/s", "line_flux": "Jy km/s", "line_error": "Jy km/s"}
MOST_SHOWN = 200  # rows that are printed


def _heading(name: str) -> str:
    unit = (UNITS | LINE_UNITS).get(name)
    return re.sub("[ /]", "_", f"{name} {unit.lower()}") if unit else name


def _images_to_measure(options: FluxOptions) -> list[list[Measured]]:
    """The bands of each Stokes parameter of a prefix, or the channels of each file."""
    if options.prefix:
        letters = options.stokes or run_stokes(options.prefix)
        return [measured_bands(options.prefix, options.source, True, letter) for letter in letters]
    found = []
    for index, path in enumerate(options.image):
        held = Plane.open(path).polarisations
        for letter in options.stokes or (held[0] if held in (("Q",), ("U",), ("V",)) else "I"):
            planes = Plane.open(path, letter).channels
            found.append(measured(dict(enumerate(planes, 0 if planes[0].cube else index))))
    return found


def _not_a_formula(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value


def _write(table: Table, path: Path) -> None:
    text = io.StringIO()
    if path.suffix.lower() == ".csv":
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(_heading, table.colnames))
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
    photometry = Photometry(
        options.regions,
        options.primary_beam,
        options.beam_cutoff,
        options.scale_error,
        add_residual=bool(options.prefix) and options.source == "auto",
    )
    groups = _images_to_measure(options)
    by_image = [rows for group in groups for rows in photometry.of_bands(group)]
    if not by_image:
        raise InputError("none of the images has any data")
    rows = [row for same in zip(*by_image, strict=True) for row in same]
    # The band comes first, since a row that started with a name such as #1 would be a comment.
    names = list(dict.fromkeys(["band", "region", *(name for row in rows for name in row)]))
    if all(row["stokes"] == "I" for row in rows):
        names.remove("stokes")
    units = {name: unit for name, unit in (UNITS | LINE_UNITS).items() if name in names}
    table = Table({name: [row.get(name, math.nan) for row in rows] for name in names}, units=units)
    _write(table, output)
    for name in {*units, "alpha", "alpha_error"} & set(names):
        table[name].format = ".6g"
    if len(table) > MOST_SHOWN and len(totals := table[[not band.isdigit() for band in table["band"]]]):
        log.info("the %d rows of single bands are only in %s", len(table) - len(totals), output)
        table = totals
    if any(row["error_source"] == "noise" for row in rows):
        log.info("errors from `noise` are thermal only: run `uncertainty` to include those of the imaging")
    shown, encoding = "\n".join(table.pformat(max_lines=-1, max_width=-1)), sys.stdout.encoding or "utf-8"
    print(shown.encode(encoding, "backslashreplace").decode(encoding))  # a label may not fit the locale
    return {"rows": rows}
