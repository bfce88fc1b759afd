"""Bringing a chunk of rows to the image's spectral frame, centre and flux scale."""

from dataclasses import replace

import numpy as np

from pfb_airi.core import Array
from pfb_airi.data.channel_grids import StoredWindow
from pfb_airi.io.ms_read import Chunk
from pfb_airi.operators import rephase
from pfb_airi.operators.resampling import Resampler


def resampled(chunk: Chunk, stored: StoredWindow, parts: list[slice], hands: tuple[int, ...]) -> Chunk:
    """The chunk on the store's channels. `parts` are those of each band, and `hands` make Stokes I."""
    if not stored.grid:
        return chunk
    low, high = stored.grid.edges
    limits = [(low[part.start], high[part.stop - 1]) for part in parts]
    bands = np.repeat(limits, [part.stop - part.start for part in parts], axis=0).T
    factor = stored.track.at(chunk.time)
    resample = Resampler(stored.own, stored.grid, bands, factor)
    data, weight = resample(chunk.data[..., None], chunk.weight[..., None])
    each = chunk.correlation_weight
    usable = ~chunk.flag & np.isfinite(chunk.correlations) & (each > 0) & (each < np.inf)
    usable &= chunk.correlations.any(axis=2, keepdims=True)  # an unwritten cell reads as zeros
    if usable.size:
        # The hands take the same channels as Stokes I, so that it is still their mean.
        usable[..., hands] = chunk.weight[..., None] > 0
    correlations, each = resample(chunk.correlations, np.where(usable, each, 0))
    return replace(
        chunk,
        uvw=chunk.uvw / factor[:, None],  # a baseline must keep its length in wavelengths
        data=data[..., 0],
        weight=weight[..., 0],
        correlations=correlations,
        correlation_weight=each,
        flag=each == 0,
    )


def for_the_image(chunk: Chunk, frequency: Array, rotation: Array | None, convention: str) -> Chunk:
    """Move a chunk to the image's centre, and scale it so that Stokes I is the mean of the hands."""
    if rotation is not None:
        uvw, phase = rephase.rephase(chunk.uvw, frequency, rotation)
        with np.errstate(all="ignore"):  # flagged cells may hold anything
            correlations = chunk.correlations * phase[..., None]
        chunk = replace(chunk, uvw=uvw, data=chunk.data * phase, correlations=correlations)
    if convention == "sum":
        with np.errstate(all="ignore"):
            correlations = chunk.correlations * 2
        chunk = replace(
            chunk,
            data=chunk.data * 2,
            weight=chunk.weight / 4,
            correlations=correlations,
            correlation_weight=chunk.correlation_weight / 4,
        )
    return chunk
