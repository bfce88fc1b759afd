"""How large the noise really is, from combinations of visibilities in which the sky cancels.

Weights give relative noise at best. For a combination z of nominal inverse variance w, the true
variance over the nominal one is median(w |z|^2) / ln 2.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from pfb_airi.core import Array

KEPT = 2**17  # the most values of each combination that are kept for its median
KEPT_BY_ALL = 2**23  # the same limit, for all the bands of a window together
FEWEST_KEPT = 2**12  # but at least this many are kept, which gives the noise to about 1%
HIGHEST_SIGNAL_TO_NOISE = 1e5  # of one sample: a smaller scatter is taken to be rounding error
# Windows whose variances differ by less than this share get one scale, so that errors in measuring it do not
# scatter their weights.
SAME_WITHIN = 0.15
SMOOTHED_CHANNELS = 7.0  # Hanning smoothing lowers the variance of differences in frequency by up to this
IN_TIME, IN_FREQUENCY = "differences in time", "differences in frequency"


@dataclass(frozen=True)
class NoiseScale:
    variance: float  # the true variance over the one that the weights state
    error: float  # the standard error of that ratio's logarithm
    method: str
    is_bound: bool = False  # the sky may have raised it


def _second_differences(data: Array, weight: Array) -> Array:
    """w |z|^2 for z = a - 2b + c along the first axis; zero or NaN where a sample is unused."""
    variance = 1 / weight
    return np.abs(data[:-2] - 2 * data[1:-1] + data[2:]) ** 2 / (
        variance[:-2] + 4 * variance[1:-1] + variance[2:]
    )


def null_powers(nulls: dict[str, Array], data: Array, weight: Array) -> dict[str, Array]:
    """w |z|^2 of each null, and of the data as `signal`; zero or NaN where a sample is unused."""
    with np.errstate(all="ignore"):
        return {name: weight.astype(float) * np.abs(z) ** 2 for name, z in (nulls | {"signal": data}).items()}


def difference_powers(data: Array, weight: Array, baseline: Array, time: Array) -> tuple[Array, Array]:
    """Of second differences in time, [row, channel], and in frequency, [channel - 2, row]."""
    # A subset of the data is enough. It is chosen by baseline, so that samples keep their neighbours in time.
    pairs = np.unique(baseline)
    rows = np.flatnonzero(np.isin(baseline, pairs[:: math.ceil(data.size / KEPT)]))
    rows = rows[np.lexsort((time[rows], baseline[rows]))]
    data, weight, baseline = data[rows].astype(complex), weight[rows].astype(float), baseline[rows]
    with np.errstate(all="ignore"):
        in_time = _second_differences(data, weight)[baseline[:-2] == baseline[2:]]
        return in_time, _second_differences(data.T, weight.T)


def best_scale(medians: dict[str, tuple[float, int]]) -> NoiseScale | None:
    """From the median power of each combination and its number of samples; None if there are no data."""
    found = {
        name: NoiseScale(median / math.log(2), 1.45 / math.sqrt(count), name, "hands" not in name)
        for name, (median, count) in medians.items()
        if count
    }
    if "signal" not in found:
        return None
    signal = found.pop("signal")
    floor = signal.variance / HIGHEST_SIGNAL_TO_NOISE**2
    hands = [scale for scale in found.values() if not scale.is_bound and scale.variance > floor]
    # Smoothed channels make differences in frequency too small, so they are the last resort.
    others = [found[name] for name in (IN_TIME, IN_FREQUENCY) if name in found]
    candidates = hands + [scale for scale in others if not hands or "time" in scale.method][:1]
    if not candidates:
        return NoiseScale(signal.variance, signal.error, "the scatter of the data", True)
    # Sky that is left in a combination can only raise it.
    best = min(
        candidates, key=lambda scale: math.log(scale.variance) + 3 * scale.error + 0.05 * scale.is_bound
    )
    # A strongly polarised sky is left in the hands' differences too.
    lowest = min(scale.variance for scale in found.values())
    is_bound = (best.is_bound and not hands) or best.variance > SMOOTHED_CHANNELS * max(lowest, floor)
    return NoiseScale(max(best.variance, floor), best.error, best.method, is_bound)


class NoiseMeter:
    """Measures the noise of one window's channels in one band, from one chunk of rows after another."""

    def __init__(self, meters: int = 1) -> None:
        """`meters` is how many are filled at the same time, which share a fixed amount of memory."""
        self.kept = min(KEPT, max(FEWEST_KEPT, KEPT_BY_ALL // meters))
        self.values: dict[str, list[Array]] = defaultdict(list)
        self.rng = np.random.default_rng(0)

    def _keep(self, name: str, values: Array, share: float) -> None:
        values = values[np.isfinite(values) & (values > 0)]
        if len(values) > (count := math.ceil(self.kept * share)):
            values = values[self.rng.integers(len(values), size=count)]
        self.values[name].append(values)

    def add_nulls(self, nulls: dict[str, Array], data: Array, weight: Array, share: float) -> None:
        """Add `nulls`, the combinations of correlations in which Stokes I cancels.

        `share` is the fraction of the window's rows that this chunk holds.
        """
        for name, power in null_powers(nulls, data, weight).items():
            self._keep(name, power, share)

    def add_differences(self, data: Array, weight: Array, baseline: Array, time: Array, share: float) -> None:
        in_time, in_frequency = difference_powers(data, weight, baseline, time)
        self._keep(IN_TIME, in_time, share)
        self._keep(IN_FREQUENCY, in_frequency, share)

    def finish(self) -> list[NoiseScale | None]:
        """The scale of its one band, which is None if that has no usable sample."""
        gathered = {name: np.concatenate(parts) for name, parts in self.values.items()}
        return [
            best_scale(
                {name: (float(np.median(own)), len(own)) for name, own in gathered.items() if len(own)}
            )
        ]


def _agreeing(logs: Array, errors: Array, reference: int) -> Array:
    return np.abs(logs - logs[reference]) < np.maximum(SAME_WITHIN, 4 * np.hypot(errors, errors[reference]))


def _logs_and_errors(scales: list[NoiseScale]) -> tuple[Array, Array]:
    return np.log([scale.variance for scale in scales]), np.array([scale.error for scale in scales])


def pool(scales: list[NoiseScale]) -> list[float]:
    """The variance scale for each window of a band: a common one, unless its own is clearly different."""
    logs, errors = _logs_and_errors(scales)
    agree = _agreeing(logs, errors, int(np.argmin(errors)))
    return np.exp(np.where(agree, np.average(logs[agree], weights=errors[agree] ** -2), logs)).tolist()


def near_the_median(scales: list[NoiseScale]) -> Array:
    """Which of many scales are not clearly different from the typical one."""
    logs, errors = _logs_and_errors(scales)
    order = np.argsort(logs)
    below = np.cumsum(errors[order] ** -2)
    return _agreeing(logs, errors, int(order[np.searchsorted(below, below[-1] / 2)]))


def pool_pointings(scales: list[NoiseScale]) -> list[NoiseScale]:
    """One scale for the pointings of a window, except for those that are clearly different."""
    (logs, errors), agree = _logs_and_errors(scales), near_the_median(scales)
    weights = errors[agree] ** -2
    variance, error = math.exp(np.average(logs[agree], weights=weights)), float(weights.sum()) ** -0.5
    return [
        replace(scale, variance=variance, error=error) if alike else scale
        for scale, alike in zip(scales, agree, strict=True)
    ]


def thinned(image: Array) -> Array:
    """Evenly spaced pixels of an image, enough for its statistics."""
    stride = max(1, round(math.sqrt(image.size / 2**18)))
    return image[::stride, ::stride]


def robust_rms(image: Array, centre: float | None = None) -> float:
    """The standard deviation of an image's noise, from the median deviation from `centre` or the median."""
    values = thinned(image) if image.ndim == 2 else image
    values = values[np.isfinite(values) & (values != 0)]
    if not values.size:
        return 0.0
    return 1.4826 * float(np.median(np.abs(values - (np.median(values) if centre is None else centre))))
