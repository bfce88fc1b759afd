"""Weighing antennas and baselines by their own residuals and gains."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pfb_airi.calibration.residual_power import BaselinePowers
from pfb_airi.core import Array
from pfb_airi.operators.gains import GainTable

# An antenna or a baseline loses weight once its squared residuals are this many times those of its peers,
NOISY_ANTENNA, NOISY_BASELINE = 2.0, 10.0
EARLY_ANTENNA = 8.0  # or this many while the model is incomplete,
SIGNIFICANT = 5.0  # and this many standard errors above them.
# A baseline's peers are the nearest in length, up to this ratio, among those of other antennas.
FEWEST_PEERS, MOST_PEERS, PEER_LENGTH = 3, 24, 1.4
# An antenna is left out if its gain is this far from 1, and this many times as far as the others'.
WRONG_GAIN, TIMES_THE_OTHERS = 0.25, 6.0
NEGLIGIBLE = 1e-2  # a factor under this becomes zero


def _median(values: Array, fewest: Array | float) -> Array:
    """Along the last axis, of what is not NaN; NaN where there are too few values."""
    count = np.isfinite(values).sum(axis=-1)
    middle = np.take_along_axis(np.sort(values, axis=-1), count[..., None] // 2, axis=-1)[..., 0]
    return np.where(count >= fewest, middle, np.nan)


def _over_peers(powers: BaselinePowers, values: Array, lowest: float) -> Array:
    """Each baseline's value over that of its peers, or over `lowest`; NaN if that is not known."""
    ratios, (first, second) = np.full(powers.count.shape, np.nan), np.nonzero(np.triu(powers.count))
    if not len(first):
        return ratios
    length = powers.log_length[first, second] / powers.count[first, second]
    table = np.stack([length, values[first, second], first, second])[:, np.argsort(length, kind="stable")]
    padded = np.pad(table, [(0, 0), (MOST_PEERS // 2,) * 2], constant_values=np.nan)
    near, own = sliding_window_view(padded, MOST_PEERS + 1, axis=1), table[..., None]
    peers = (np.abs(near[0] - own[0]) < np.log(PEER_LENGTH)) & (near[2:, None] != own[2:]).all(axis=(0, 1))
    typical = _median(np.where(peers, near[1], np.nan), FEWEST_PEERS).clip(lowest)
    first, second = table[2:].astype(int)
    ratios[first, second] = ratios[second, first] = table[1] / typical
    return ratios


def _excess(powers: BaselinePowers) -> Array:
    """How many times worse each baseline fits than its peers.

    Emission that the model lacks is alike in Jy on baselines of one length, and noise is alike in units of
    each baseline's own. So a baseline must stand out by both measures.
    """
    in_noise = _over_peers(powers, powers.power, min(1, powers.overall))
    return np.minimum(in_noise, _over_peers(powers, powers.squared_residual, 0))


def _inverse_if_above(ratio: Array, limit: float, samples: Array) -> Array:
    # The logarithm of a Gaussian residual's power has a standard deviation of pi / sqrt(6).
    chance = np.exp(SIGNIFICANT * np.pi / np.sqrt(6 * samples.clip(1)))
    return 1 / np.where(ratio > np.maximum(limit, chance), ratio, 1)


def wrong_antennas(gains: GainTable) -> Array:
    """Which have gains far from 1. On a faint sky that spoils the image, but hardly their residuals."""
    errors = _median(np.where(gains.solved, np.abs(gains.values[0] - 1).mean(axis=(1, 2)), np.nan).T, 1)
    return errors > max(WRONG_GAIN, TIMES_THE_OTHERS * float(_median(errors, 1)))


def baseline_factors(powers: BaselinePowers, complete: bool) -> Array:
    """The factor on each weight, [antenna, antenna]. The diagonal has the antennas' own.

    Single baselines are judged only once the model is `complete`. Before that, one that alone sees some
    structure would lose its weight, and the structure would never be fitted.
    """
    ratios, baselines = _excess(powers), np.count_nonzero(powers.count, axis=1)
    typical = _median(ratios, np.maximum(baselines / 2, FEWEST_PEERS))
    antennas = _inverse_if_above(
        typical, NOISY_ANTENNA if complete else EARLY_ANTENNA, powers.count.sum(axis=1)
    )
    factors = np.minimum.outer(antennas, antennas)
    if complete:
        factors *= _inverse_if_above(ratios * factors, NOISY_BASELINE, powers.count)
    return np.where(factors < NEGLIGIBLE, 0, factors).astype(np.float32)
