"""Fitting S = S0 (nu / nu0)^-alpha, pixel by pixel."""

import numpy as np

from pfb_airi.core import Array


def fit_power_law(flux: Array, noise: Array, frequency: Array) -> tuple[Array, Array]:
    """Alpha and its standard error for each column of `flux` and `noise`, which are [band, pixel].

    The fit is to the fluxes themselves: their logarithms would be biased where they are faint. Bands
    that are NaN are left out, and the error grows with any scatter beyond the noise.
    """
    known = np.isfinite(flux) & np.isfinite(noise)
    flux, weight = np.where(known, flux, 0), np.where(known, noise**-2.0, 0)
    x = np.log(frequency / np.exp(np.log(frequency).mean()))[:, None]
    alpha = np.zeros(flux.shape[1])
    with np.errstate(all="ignore"):
        for _ in range(15):  # Gauss-Newton, with the amplitude solved for at each step
            shape = np.exp(-alpha * x)
            model = shape * (weight * shape * flux).sum(0) / (weight * shape**2).sum(0)
            lever = x - (weight * model**2 * x).sum(0) / (weight * model**2).sum(0)
            information = (weight * (model * lever) ** 2).sum(0)
            step = -(weight * model * lever * (flux - model)).sum(0) / information
            alpha = (alpha + step.clip(-2, 2)).clip(-30, 30)
        scatter = (weight * (flux - model) ** 2).sum(0) / np.maximum(known.sum(0) - 2, 1)
        error = np.sqrt(np.maximum(scatter, 1) / information)
    fitted = (known.sum(0) >= 2) & (np.abs(step) < 1e-2) & (model[0] > 0)
    return np.where(fitted, alpha, np.nan), np.where(fitted, error, np.nan)
