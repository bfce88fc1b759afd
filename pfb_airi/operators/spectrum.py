"""Smooth spectra: polynomials in the logarithm of frequency."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import polynomial

from pfb_airi.core import Array

TYPICAL_INDEX = 0.7  # alpha of synchrotron emission, in S ~ frequency^-alpha


@dataclass(frozen=True, eq=False)
class SpectralBasis:
    """Polynomials in x = ln(frequency / reference), of degree 0, 1, 2 and so on. The first is 1.

    They are orthogonal under the data's weights. So the first term of a sky is its weighted mean over
    the band, and for a point source the terms are measured independently.
    """

    reference: float
    spread: float  # the rms of x
    coefficients: Array  # [power of x / spread, term]
    scales: Array  # the rms of each polynomial

    @staticmethod
    def orthonormal(frequency: Array, weight: Array, terms: int) -> SpectralBasis:
        """As many of `terms` as the channels can tell apart."""
        share = weight / weight.sum()
        reference = float(share @ frequency)
        x = np.log(frequency / reference)
        # Channels that differ only by a hertz of jitter are one channel.
        if (spread := float(np.sqrt(share @ x**2))) < 1e-8 or terms == 1:
            return SpectralBasis(reference, 1.0, np.ones((1, 1)), np.ones(1))
        triangle = np.linalg.qr(np.sqrt(share)[:, None] * polynomial.polyvander(x / spread, terms - 1)).R
        # A power of x that is nearly a sum of the lower ones would be fitted to almost no data.
        count = int(np.cumprod(np.abs(np.diag(triangle)) > 0.05).sum())
        triangle = triangle[:count, :count] * np.sign(np.diag(triangle)[:count, None])
        return SpectralBasis(reference, spread, np.linalg.inv(triangle), np.ones(count))

    def scaled(self, factors: Array) -> SpectralBasis:
        return replace(self, coefficients=self.coefficients * factors, scales=self.scales * factors)

    def per_power(self, term: int) -> float:
        """How much of this polynomial there is in x to the same power."""
        return float(self.spread**term / self.coefficients[term, term])

    def __len__(self) -> int:
        return len(self.coefficients)

    def power(self, exponent: Array | int, frequency: Array) -> Array:
        return (np.log(frequency / self.reference) / self.spread) ** exponent

    def at(self, frequency: Array | float) -> Array:
        """The value of each polynomial, along a new last axis."""
        return self.power(np.arange(len(self)), np.asarray(frequency, float)[..., None]) @ self.coefficients

    def product(self, first: int, second: int) -> Array:
        """The product of two of the polynomials, as the factor on each `power`."""
        return np.convolve(self.coefficients[: first + 1, first], self.coefficients[: second + 1, second])
