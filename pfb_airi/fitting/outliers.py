"""Taking the weight from outliers, such as interference that was not flagged.

A sample is judged by its residual, against the typical residual of its own baseline in its own band.
So emission that the model has not fitted yet, or a spectral line, is not taken for interference. The
judgement is renewed at every major cycle, and a sample can get its weight back.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from pfb_airi.core import Array
from pfb_airi.data.blocks import Samples
from pfb_airi.data.measurement import Measurement, Prediction, residual_of
from pfb_airi.data.reweighting import Reweighting, band_of
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.interfaces import DataTerm, Fit
from pfb_airi.io import stores
from pfb_airi.io.stores import Rows
from pfb_airi.sky import Sky

DROPPED = 5.0  # times the typical rms. Noise alone reaches this once in 70 billion samples.
RESTORED = 4.0  # a dropped sample comes back under this, so that none flickers at the threshold
LENGTH_STEP = 1.2  # the ratio of lengths within which baselines are compared with each other
FEWEST_COMPARED = 5  # samples that a median needs


def _typical_power(power: Array, used: Array, labels: Array, rows: Array) -> Array:
    """For each of `rows`, the mean power that the median of all rows with its label implies."""
    wanted = np.isin(labels, labels[rows])
    values, owners = power[wanted][used[wanted]], np.repeat(labels[wanted], used[wanted].sum(axis=1))
    # The bits of positive floats sort as they do, so one sort orders by label and then by power.
    keys = np.sort(owners.astype(np.int64) << 32 | values.view(np.int32))
    start, stop = (np.searchsorted(keys, (labels[rows].astype(np.int64) + side) << 32) for side in (0, 1))
    medians = keys[(start + stop - 1) // 2].astype(np.int32).view(np.float32)
    return np.where(stop - start >= FEWEST_COMPARED, medians / math.log(2), 0)


def _outliers(samples: Samples, rows: Rows, residual: Array, weight: Array, before: Array) -> Array:
    """Which samples of a run of rows are outliers. `before` says which were."""
    path, used = samples.block.path, weight > 0
    power = (np.square(residual.real) + np.square(residual.imag)) * stores.read_natural_weights(path, rows)
    if not used.any():
        return used
    probe = slice(None, None, 1 + power.size // 2**16)
    overall = max(1, float(np.median(power.ravel()[probe][used.ravel()[probe]].tolist() or 0)) / math.log(2))
    limit = np.where(before, np.float32(RESTORED**2), np.float32(DROPPED**2))
    suspects = np.flatnonzero((used & (power > limit * overall)).any(axis=1))
    outlying = np.zeros_like(used)
    if suspects.size:
        # A baseline sees far more of an extended source while it is foreshortened, but so do the others
        # of that length.
        length = np.hypot(*stores.read_uvw(path, rows)[:, :2].T)
        groups = [(np.log(length.clip(1e-3) * 1e3) / math.log(LENGTH_STEP)).astype(int)]
        if samples.has_baselines:
            _, first, second = stores.read_baselines(path, rows)
            groups.append(np.minimum(first, second).astype(int) << 15 | np.maximum(first, second))
        typical = np.max([_typical_power(power, used, labels, suspects) for labels in groups], axis=0)
        outlying[suspects] = used[suspects] & (
            power[suspects] > limit[suspects] * typical.clip(overall)[:, None]
        )
    return outlying


def _find(
    sky: Prediction, weights: Reweighting, samples: Samples, threads: int
) -> list[tuple[str, Array, float]]:
    """For each run of rows: its part, the flat indices of its outliers in that, and their weight."""
    found, residuals = [], samples.split(residual_of(samples, sky, threads))
    for (rows, residual), (_, weight) in zip(residuals, samples.split(samples.weighted.weight), strict=True):
        before = np.zeros(weight.shape, bool)
        before.flat[weights.dropped_in(rows)] = True
        if (outlying := _outliers(samples, rows, residual, weight, before)).any():
            indices = np.flatnonzero(outlying) + rows.start * rows.channels
            found.append((rows.part, indices, float(weight[outlying].sum(dtype=float))))
    return found


def with_outliers_dropped(measurement: Measurement, sky: Prediction) -> Measurement:
    """The same object if the outliers are those that it had."""
    old, dropped, lost = measurement.weights, dict[str, Array](), dict[str, float]()
    for block in measurement.map(partial(_find, sky, old)):
        for part, indices, weight in block:
            dropped[part] = np.union1d(dropped.get(part, indices), indices)
            lost[band_of(part)] = lost.get(band_of(part), 0) + weight
    same = dropped.keys() == old.dropped.keys()
    if same and all(np.array_equal(indices, old.dropped[part]) for part, indices in dropped.items()):
        return measurement
    return replace(measurement, weights=replace(old, dropped=dropped, lost=lost))


class Outliers:
    """A `Refiner`."""

    def refine(self, fit: Fit) -> tuple[Sky[Tensor], DataTerm] | None:
        assert isinstance(data := fit.data, VisibilityTerm)
        measurement = with_outliers_dropped(data.measurement, data.prediction(fit.sky))
        return None if measurement is data.measurement else (fit.sky, replace(data, measurement=measurement))
