"""Choosing how much to smooth and shrink the gains, by cross-validation between baselines.

Each antenna's gain is estimated twice, from two halves of its baselines. A real gain shows in both halves.
Noise does not, and neither does emission that the model lacks, since that differs from baseline to baseline.
The smoothing is the one with which each half best predicts the other.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from pfb_airi.core import Array

FALSE_ALARM = 1e-4  # the chance that noise passes for gains, at one smoothing
EMPTY = 1e-10  # of the highest precision: an interval with less has no data
OUTSTANDING = 9.0  # times its variance: a squared estimate beyond this is not taken for noise


def _summed(values: Array, width: float, axis: int) -> Array:
    """Sums over triangular windows, whose weight is 1 in the middle and reaches 0 at a distance `width`."""
    if width == 1:
        return values
    if width >= values.shape[axis]:
        return values.sum(axis=axis, keepdims=True)
    if width < 3:
        return ndimage.convolve1d(values, [1 - 1 / width, 1, 1 - 1 / width], axis, mode="constant")
    box = int(width) | 1
    for _ in range(2):
        values = ndimage.uniform_filter1d(values, box, axis, mode="constant")
    return values * box


def _widths(count: int) -> list[float]:
    """The smoothings that are tried along an axis, from none to one value for all of it."""
    ladder = [1, 1.25, 2, *(2**power + 1 for power in range(1, count.bit_length()))]
    return [width for width in ladder if width < count] + [count]


@dataclass(frozen=True)
class Smoothing:
    """For estimates [time, frequency, antenna], each with a precision, which is its inverse variance."""

    time: float = 1  # widths, in intervals
    frequency: float = 1
    noise: float = 1.0  # the true variance of a smoothed estimate, times its precision
    variance: float = 0.0  # of the true gains about 1; zero if none were detected

    def summed(self, values: Array) -> Array:
        return _summed(_summed(values, self.frequency, -2), self.time, -3)

    def shrunk(self, weighted: Array, precision: Array, extra_variance: Array | float = 0.0) -> Array:
        """The Wiener estimate, from sums of the precisions and of the estimates times those."""
        return weighted / (precision + self.noise / (self.variance + extra_variance))

    def __call__(self, estimates: Array, precisions: Array) -> Array:
        """The gains, from the estimates of both halves."""
        if not self.variance:
            return np.zeros(estimates.shape[1:])
        weighted, precision = self.summed(estimates * precisions), self.summed(precisions)
        # A running sum leaves rounding errors where there are no data.
        weighted, precision = weighted * (precision > EMPTY * precision.max()), precision.clip(1e-30)
        # A gain that stands far out in both halves is not shrunk as if it were like the others.
        outstanding = ((weighted / precision) ** 2 - OUTSTANDING * self.noise / precision).clip(0).min(axis=0)
        smooth = self.shrunk(weighted.sum(0), precision.sum(0), outstanding * (weighted.prod(axis=0) > 0))
        return np.broadcast_to(smooth, estimates.shape[1:])


def _tried(estimates: Array, precisions: Array, time: float, frequency: float) -> tuple[float, Smoothing]:
    """The best shrinkage at these widths, and by how much it lowers the misfit of the withheld halves."""
    weighted, widths = estimates * precisions, Smoothing(time, frequency)
    sums, precision = widths.summed(weighted), widths.summed(precisions)
    both = (precision > EMPTY * precision.max()).all(axis=0)
    # A width that covers its axis leaves one value there. Otherwise, neighbouring values are alike.
    independent = both.sum() / (time if both.shape[0] > 1 else 1) / (frequency if both.shape[1] > 1 else 1)
    if independent < 3:
        return 0.0, Smoothing()
    (first, second), (one, other) = sums[:, both], precision[:, both]
    signal = np.mean((first + second) ** 2 / (one + other))
    noise = max(np.mean((first / one - second / other) ** 2 * one * other / (one + other)), 1e-12 * signal)
    if not signal or special.fdtrc(independent, independent, signal / noise) > FALSE_ALARM:
        return 0.0, Smoothing()
    smoothing = Smoothing(time, frequency, noise, (signal - noise) / np.mean(one + other))
    predicted = smoothing.shrunk(sums, precision)[::-1]
    return float((predicted * (2 * weighted - predicted * precisions)).sum()), smoothing


def choose_smoothing(estimates: Array, precisions: Array, smooth: bool) -> Smoothing:
    """The arrays are [half, time, frequency, antenna]. Unless `smooth`, the gains are only shrunk."""
    _, times, frequencies, _ = estimates.shape
    if not smooth:
        return _tried(estimates, precisions, 1, 1)[1]

    def best(widths: list[tuple[float, float]]) -> Smoothing:
        tried = [(0.0, Smoothing()), *(_tried(estimates, precisions, *pair) for pair in widths)]
        return max(tried, key=lambda item: item[0])[1]

    # Gains that are the same at all frequencies, and a bandpass that is the same at all times.
    chosen = best([(time, frequencies) for time in _widths(times)] + [(times, 1)])
    if not chosen.variance or frequencies == 1:
        return chosen
    longer = [time for time in _widths(times) if time >= chosen.time][:2]
    return best([(time, frequency) for time in longer for frequency in _widths(frequencies)])
