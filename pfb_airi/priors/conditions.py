"""What a compact network is told about an observation."""

import numpy as np

from pfb_airi.core import Array
from pfb_airi.operators.coverage import FEATURES, describe, noise_with_errors
from pfb_airi.priors import frame

CONDITIONS = FEATURES + frame.LEVELS * 2 * frame.CHANNELS
UNMEASURED = 4e-4  # the power that a channel with no data is taken to have


def conditions(signal: Array, thermal: Array, level: float) -> Array:
    """The coverage ring by ring, then, for each level of the frame, its channels' noise and response.

    `signal` and `thermal` are the spectra of H / L and of the thermal noise, and `level` is the noise
    level over the thermal one. The excess is put down to calibration errors, which do not average down where
    samples are dense. All are logarithms, about zero for white noise: [CONDITIONS].
    """
    noise = noise_with_errors(signal, thermal, min(1, level**-2.0))
    powers = np.stack([frame.channel_means(spectrum) for spectrum in (noise, signal)], axis=1)
    return np.concatenate(
        [describe(signal, noise), np.log(powers + UNMEASURED).ravel() / 2], dtype=np.float32
    )
