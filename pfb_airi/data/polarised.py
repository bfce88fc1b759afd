"""Stokes Q, U and V of a visibility store, from its correlations."""

from dataclasses import replace

import numpy as np

from pfb_airi.core import Array, Visibilities
from pfb_airi.errors import InputError
from pfb_airi.io import stores
from pfb_airi.io.stores import GridStore, Rows, VisStore
from pfb_airi.operators.stokes import combination

_NEEDED = {"Q": "XX and YY, or RL and LR", "U": "XY and YX, or RL and LR", "V": "XY and YX, or RR and LL"}


def _factors(vis: VisStore, rows: Rows, stokes: str) -> Array:
    """On each correlation. Data that cannot give this parameter are refused."""
    names = stores.read_hand_names(vis.path, rows)
    if not vis.sets:
        raise InputError(f"{vis.path} is from release 0.3, and holds only Stokes I: run `init` again")
    source = vis.sets[rows.set_index]
    if (angle := source.observation.feed_angle) is None and stokes != "V":
        raise InputError(
            f"--stokes {stokes}: the feeds of {source.name} are turned on the sky by an angle that it does "
            "not record, which mixes Q and U: turn them back first, as FixMS does, or image only I and V"
        )
    if (factors := combination(names, stokes, angle or 0)) is None:
        needed = _NEEDED[stokes] if not angle else "XX, XY, YX and YY, since its feeds are turned"
        raise InputError(
            f"--stokes {stokes}: {source.name} gives only {', '.join(names)}, and Stokes {stokes} needs "
            f"{needed}. If the set has them, read it with --keep-correlations all"
        )
    return factors


def check_stokes(vis: VisStore, stokes: str) -> None:
    for band in range(len(vis.bands)) if stokes != "I" else ():
        for rows in stores.band_rows(vis.path, band, 2**62):
            for letter in stokes.removeprefix("I"):
                _factors(vis, rows, letter)


def read_stokes(vis: VisStore, rows: Rows, stokes: str, with_data: bool = True) -> Visibilities:
    """One parameter with its own natural weights, which are zero where it lacks a correlation."""
    samples = stores.read_weights(vis.path, rows)
    if stokes == "I":
        return replace(samples, data=stores.read_data(vis.path, rows)) if with_data else samples
    factors, correlations = _factors(vis, rows, stokes), stores.read_correlations(vis.path, rows)
    with np.errstate(divide="ignore"):
        variance = sum(
            abs(factor) ** 2 / correlations.weight[..., i] for i, factor in enumerate(factors) if factor
        )
    weight = np.asarray(1 / variance, np.float32)
    return replace(
        samples, weight=weight, data=correlations.data @ factors.astype(np.complex64) * (weight > 0)
    )


def to_sensitivity_of_i(store: GridStore, band: int, stokes: str) -> Array:
    """What gives a mosaic's image of one parameter the sensitivity of Stokes I, as its files have."""
    if not store.primary_beam or stokes == "I":
        return np.ones((), np.float32)
    return store.image(band, "sensitivity") / store.whole.image(store.band_of(band, stokes), "sensitivity")
