"""`PREFIX-points.ecsv`: a run's fitted components, and what its spectra mean."""

import zlib
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io import ecsv
from pfb_airi.io.ecsv import Column
from pfb_airi.sky import Components
from pfb_airi.version import VERSION

ENDING = "points.ecsv"
FORMAT, FORMAT_VERSION = "pfb-airi points", 1
SHAPE_COLUMNS = ("covariance_xx", "covariance_xy", "covariance_yy")


@dataclass(frozen=True)
class Series:
    """The spectra of one fitted model: sums of powers of ln(frequency / reference). Hertz throughout."""

    band: int  # the band that it was fitted to, or MFS for all together
    reference: float
    low: float  # the spectra were fitted between these frequencies
    high: float
    spread: float  # the rms of ln(frequency / reference) in the data, if there are several terms
    terms: int
    mfs_share: float  # its weight in the MFS images

    def at(self, frequency: Array | float) -> Array:
        """The powers, along a new last axis. Beyond the fitted frequencies they keep their last values."""
        held = np.clip(frequency, self.low, self.high)
        return np.log(held / self.reference)[..., None] ** np.arange(self.terms)


@dataclass(frozen=True, eq=False)
class PointTable:
    run_id: str
    series: dict[int, Series]  # by band
    components: dict[int, Components]  # by band, brightest first, with a flux for each power of the series
    sources: dict[int, Components]  # the same without those that only fit calibration errors


def term_columns(terms: int) -> list[str]:
    return ["flux", *(f"flux_term_{power}" for power in range(1, terms))]


def _checksum(rows: list[str]) -> str:
    return f"{zlib.crc32(''.join(rows).encode()):08x}"


def write_points(
    path: Path, columns: dict[str, Column], series: list[Series], run_id: str, **meta: str | float
) -> None:
    rows = ecsv.format_rows(columns)
    known = {"format": FORMAT, "format_version": FORMAT_VERSION, "version": VERSION, "run_id": run_id}
    spectra = {"checksum": _checksum(rows.splitlines()), "spectra": [asdict(item) for item in series]}
    path.write_text(ecsv.format_header(columns, known | meta | spectra) + rows, encoding="ascii")


def read_points(path: Path) -> PointTable:
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines()
    rows = [line for line in lines if not line.startswith("#")]
    try:
        if (meta := ecsv.parse_meta(lines)).get("format") != FORMAT:
            raise ValueError("it is not a table of fitted points")
        if meta["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {meta['format_version']}, which needs a newer pfb-airi"
            )
        if meta["checksum"] != _checksum(rows):
            raise ValueError("it was changed after the run, and no longer matches the model images")
        series = {item["band"]: Series(**item) for item in meta["spectra"]}
        terms = term_columns(max(item.terms for item in series.values()))
        values = ecsv.parse_columns(
            rows, ["x", "y", *SHAPE_COLUMNS, *terms, "artefact", *["band"][: len(series) > 1]]
        )
        components, sources = {}, {}
        for band, item in series.items():
            own = values[values[:, -1] == band] if len(series) > 1 else values
            components[band] = Components(own[:, :2], own[:, 2:5], own[:, 5 : 5 + item.terms])
            sources[band] = components[band][own[:, 5 + len(terms)] == 0]
        return PointTable(meta["run_id"], series, components, sources)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot use {path}: {error}. Move it away to use the model images alone") from error
