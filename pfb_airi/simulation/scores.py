"""Scores of a model against its true sky, in dB."""

import numpy as np

from pfb_airi.core import Array

LOG_RANGE = 1e4


def decibels(truth: Array, image: Array) -> float:
    truth = truth.astype(float)
    return float(20 * np.log10(np.linalg.norm(truth) / np.linalg.norm(truth - image)))


def scores(truth: Array, model: Array) -> dict[str, float]:
    """`log_snr` is `snr` after x -> log(1 + 1e4 x / the truth's peak), which brings out faint emission."""
    stretched = (np.log1p(LOG_RANGE * image.clip(0) / truth.max()) for image in (truth, model))
    return {
        "snr": decibels(truth, model),
        "log_snr": decibels(*stretched),
        "flux": float(model.sum(dtype=float) / truth.sum(dtype=float)),
    }
