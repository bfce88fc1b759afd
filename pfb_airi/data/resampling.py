"""Making data that could as well have been observed: a model's visibilities, with its residuals as noise."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from pfb_airi.cluster import Cluster
from pfb_airi.core import Array
from pfb_airi.data.blocks import Samples
from pfb_airi.data.measurement import Measurement, Prediction, release, residual_of
from pfb_airi.io import netcdf, stores
from pfb_airi.io.stores import GridStore, Rows

SIGNS = 2**16 + 1  # drawn for each set; baselines, or rows if there are none, take them in turn


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model of some bands. The `line`, in one band, is added to it."""

    bands: Sequence[int]
    sky: Prediction
    line: Prediction | None = None


def _signs(samples: Samples, rows: Rows, seed: int) -> Array:
    """One for each row. A baseline keeps its sign, so that errors which last keep their effect."""
    signs = np.random.default_rng([seed, rows.set_index]).choice(np.array([-1, 1], np.float32), SIGNS)
    if not samples.has_baselines:
        return signs[np.arange(rows.start, rows.stop) % SIGNS]
    _, first, second = stores.read_baselines(samples.block.path, rows)
    low, high = np.sort([first, second], axis=0).astype(np.int64)
    return signs[(high * (high + 1) // 2 + low) % SIGNS]


def _resampled(fitted: Fitted, seed: int, samples: Samples, threads: int) -> list[tuple[Rows, Array]]:
    sky = fitted.sky
    residual = residual_of(samples, sky, threads)
    if fitted.line:
        residual = residual - fitted.line.of_planes(samples, threads)
    model = samples.data - residual + (samples.correction(sky.calibration) if sky.calibration else 0)
    return [
        (rows, sky_part + noise * _signs(samples, rows, seed)[:, None])
        for rows, (sky_part, noise) in samples.pieces(model, residual)
    ]


def _write(part: h5py.Group, rows: Rows, data: Array) -> None:
    part["real"][rows.span], part["imag"][rows.span] = data.real, data.imag
    if (difference := part.get("hand_difference")) is not None:  # it would still show the old gain errors
        difference[rows.span] = np.zeros((len(data), *difference.shape[1:]), difference.dtype)


def working_copy(store: GridStore, folder: Path) -> GridStore:
    return replace(store, path=Path(shutil.copyfile(store.path, folder / store.path.name)))


def resample(
    store: GridStore, copy: GridStore, models: Iterable[Fitted], cluster: Cluster, seed: int
) -> None:
    """Put new visibilities, and their dirty images, in a `working_copy` of the store."""
    bands: list[int] = []
    with netcdf.writing(copy.path, "r+") as file:
        for fitted in models:
            bands += fitted.bands
            for block in Measurement.of(store, fitted.bands, cluster).map(partial(_resampled, fitted, seed)):
                for rows, data in block:
                    _write(file[rows.part], rows, data)
    for band in bands:
        dirty = Measurement.of(copy, [band], cluster).dirty()
        release()
        with netcdf.writing(copy.path, "r+") as file:
            file[stores.band_group(band)]["dirty"][...] = dirty
