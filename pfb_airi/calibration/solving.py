"""The gains of one direction, from the correlation of the data with its model.

The unknowns are the logarithms of the gains, in four parts: the amplitude and the phase that the hands share,
and half their differences. Each antenna takes a Gauss-Newton step as if the others were right, as in StEFCal,
and each part is then smoothed and shrunk towards zero.

Some changes of the gains are also changes of the sky, such as scaling it or moving it. The data cannot tell
which happened, so those *degenerate* modes are fitted freely and then left out. The sky keeps the flux scale,
spectrum, position and polarisation that the data's own calibration gives it.
"""

import enum
from dataclasses import dataclass

import numpy as np

from pfb_airi.calibration.correlation import Correlation
from pfb_airi.calibration.intervals import Intervals
from pfb_airi.calibration.smoothing import Smoothing, choose_smoothing
from pfb_airi.core import Array

MOST_STEPS = 60
CHOOSING_STEPS = (5, 15, 35)  # at which the smoothing is chosen, unless the gains have settled before
FIRST_SCATTER = 0.05  # of the gains, as it is assumed until then
LONGEST_STEP = 0.5  # in radians or nepers
SETTLED = 0.003  # the mean square of a step, over the variance of a gain
PLAIN = 5.0  # standard errors
LOWEST_AMPLITUDE = 0.03
STRAY = (
    5.0  # times the scatter of the antennas: one this far from the rest does not set the sky's scale or place
)


class Part(enum.Enum):
    """Each is what it adds to the logarithms of the two hands' gains."""

    PHASE = 1j, 1j
    AMPLITUDE = 1, 1
    PHASE_DIFFERENCE = 1j, -1j
    AMPLITUDE_DIFFERENCE = 1, -1

    @property
    def is_difference(self) -> bool:
        return self.value[0] != self.value[1]

    @property
    def is_phase(self) -> bool:
        return self.value[0] == 1j

    def pattern(self, hands: int) -> Array:
        return np.array(self.value[:hands], np.complex64)[:, None]

    def of(self, logarithms: Array) -> Array:
        """From [..., hand, antenna] to [..., antenna]."""
        return (logarithms * self.pattern(logarithms.shape[-2]).conj()).real.mean(axis=-2)


def _mean(values: Array, weight: Array, axis: int | tuple[int, ...]) -> Array:
    return (values * weight).sum(axis, keepdims=True) / weight.sum(axis, keepdims=True).clip(1e-30)


def _fitted(modes: list[Array], values: Array, weight: Array) -> Array:
    """The weighted least-squares fit of some modes to the values."""
    rows = np.stack([mode.ravel() / (np.abs(mode).max() + 1e-30) for mode in modes])
    weighted = rows * weight.ravel()
    amounts = np.linalg.lstsq(weighted @ rows.T, weighted @ values.ravel(), rcond=1e-8)[0]
    return (amounts @ rows).reshape(values.shape)


def _degenerate(part: Part, values: Array, weight: Array, intervals: Intervals, sizes: bool) -> Array:
    """The fit of the degenerate modes to a part's values [time, frequency, antenna].

    With `sizes`, they include the amplitudes that would make every source wider or narrower.
    """
    if part is Part.AMPLITUDE_DIFFERENCE:
        return np.broadcast_to(_mean(values, weight, 2), values.shape)
    if part is Part.PHASE_DIFFERENCE:
        return np.zeros_like(values)
    u, v = np.moveaxis(intervals.places, 2, 0)[:, :, None] * np.ones_like(values)
    if part is Part.PHASE:
        frequency = intervals.frequencies.mean(axis=1)[:, None]
        return _fitted(
            [slope - _mean(slope, weight, 2) for slope in (u * frequency, v * frequency)], values, weight
        )
    scale = np.broadcast_to(_mean(values, weight, (0, 2)), values.shape)
    if not sizes:
        return scale
    distance = np.log(np.hypot(u, v) + 0.3 * np.hypot(u, v).mean() + 1e-9)
    modes = [mode - _mean(mode, weight, (0, 2)) for mode in (u * u, u * v, v * v, distance, distance**2)]
    return scale + _fitted(modes, values, weight)


def _voters(part: Part, values: Array, precision: Array) -> Array:
    """The weight of each gain in the scale and position of the sky: the same for all that are measured."""
    weight = (precision > 0).astype(float)
    if not part.is_difference and weight.any():
        means, present = _mean(values, weight, (0, 1)).ravel(), weight.any(axis=(0, 1))
        apart = np.abs(means - np.median(means[present]))
        weight *= apart <= STRAY * 1.4826 * np.median(apart[present])
    return weight


def _newton_steps(correlation: Correlation, gains: Array) -> tuple[Array, Array]:
    """The step in each gain's logarithm, and its precision, as [half, time, frequency, hand, antenna].

    One half of an antenna's baselines goes to the even antennas, and the other to the odd ones.
    """
    halves = gains[..., None] * (np.arange(gains.shape[-1])[:, None] % 2 == [0, 1])
    measured = np.moveaxis(correlation.product @ halves, -1, 0) * gains.conj()
    expected = np.moveaxis(correlation.power @ np.abs(halves) ** 2, -1, 0) * np.abs(gains) ** 2
    return (measured - expected) / expected.clip(1e-30), 2 * expected.astype(float)


@dataclass(frozen=True, eq=False)
class GainSolution:
    gains: Array  # [time, frequency, hand, antenna]
    smoothings: dict[Part, Smoothing]
    explained: float  # the misfit of Stokes I that they take away, in the units of a `Correlation`
    precision: float  # of a typical antenna's gain, from all the data

    @property
    def is_detected(self) -> bool:
        return any(smoothing.variance for smoothing in self.smoothings.values())


def _first_gains(correlation: Correlation, unit: Array) -> Array:
    """Gains of 1, but for an antenna whose phase is plainly far off. Small steps would not find that."""
    measured, expected = (sums.sum(axis=(0, 1, 4)) for sums in (correlation.product, correlation.power))
    plain = (measured.real < np.abs(measured.imag)) & (np.abs(measured) ** 2 > PLAIN**2 * expected)
    return unit * np.exp(1j * np.angle(measured) * plain)


def solve_gains(
    correlation: Correlation,
    start: Array,
    intervals: Intervals,
    parts: list[Part],
    smooth: bool,
    hold_sizes: bool,
) -> GainSolution:
    """`start` are the gains so far. Only their `parts` are solved for.

    A young model's sources are too wide, and gains that fitted that would keep them so: hence `hold_sizes`.
    """
    hands, afresh = start.shape[2], bool((start == 1).all())
    start = _first_gains(correlation, start) if afresh else start
    # Phases are counted from each antenna's mean one, so that they do not wrap if it is near a half turn.
    turned = 1j * np.angle(start.mean(axis=(0, 1, 2)))
    own = {part: part.of(np.log(start * np.exp(-turned)) + turned).astype(float) for part in parts}
    free = {part: np.zeros_like(values) for part, values in own.items()}
    # An antenna's estimates hold its partners' errors until those are fitted, so choices must wait.
    first = Smoothing(1, start.shape[1] if smooth else 1, variance=FIRST_SCATTER**2)
    smoothings = dict.fromkeys(parts, first)

    def as_gains(*terms: dict[Part, Array]) -> Array:
        logarithms = np.zeros(start.shape, np.complex64)
        for part in parts:
            logarithms += np.sum([term[part] for term in terms], axis=0)[:, :, None] * part.pattern(hands)
        logarithms.real = logarithms.real.clip(np.log(LOWEST_AMPLITUDE), -np.log(LOWEST_AMPLITUDE))
        return np.exp(logarithms)

    settled = not afresh  # gains from an earlier cycle need no first steps
    for count in range(MOST_STEPS):
        steps, precisions = _newton_steps(correlation, as_gains(own, free))
        precisions, largest = precisions.sum(axis=3), 0.0
        precision = precisions.sum(axis=0)
        # Where the data far exceed the model, the misfit curves more than the precision says.
        damping = 1 / np.abs(1 + _mean(steps, precisions[:, :, :, None], 0)[0]).max(axis=2).clip(1)
        choosing = count in CHOOSING_STEPS or settled
        for part in parts:
            estimates = own[part] + part.of(steps)
            estimate = _mean(estimates, precisions, 0)[0]
            shared = _degenerate(part, estimate - own[part], precision, intervals, hold_sizes)
            if choosing:
                # A model whose sources are too wide gives amplitudes too, but they are no sign of real ones.
                tested = estimates - shared
                if part is Part.AMPLITUDE:
                    tested -= _degenerate(part, estimate - shared, precision, intervals, sizes=True)
                smoothings[part] = choose_smoothing(tested, precisions, smooth)
            # Both antennas of a baseline take a step, so each goes half of the way.
            step = (smoothings[part](estimates - shared, precisions) - own[part]) / 2
            own[part] += (step * damping).clip(-LONGEST_STEP, LONGEST_STEP)
            drift = _degenerate(part, own[part], _voters(part, own[part], precision), intervals, hold_sizes)
            own[part] -= drift
            if part is not Part.AMPLITUDE_DIFFERENCE:  # its mode is too noisy to follow, and small
                free[part] += drift + (shared / 2).clip(-LONGEST_STEP, LONGEST_STEP)
                step = step + shared / 2
            largest = max(largest, float(np.mean(precision * step**2)))
        if largest < SETTLED and choosing:
            break
        settled = largest < SETTLED
    own = {part: values * bool(smoothings[part].variance) for part, values in own.items()}
    differences = {part: values * part.is_difference for part, values in own.items()}
    explained = correlation.improvement(as_gains(differences, free), as_gains(own, free))
    totals = precision.sum(axis=(0, 1))
    return GainSolution(
        as_gains(own), smoothings, explained, float(np.median(totals[totals > 0].tolist() or 0))
    )
