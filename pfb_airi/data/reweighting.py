"""Changes to the imaging weights of a grid store, which sum to 1 in each band."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Visibilities
from pfb_airi.data.blocks import Samples
from pfb_airi.interfaces import Saved
from pfb_airi.io import stores
from pfb_airi.io.stores import Rows

RINGS_PER_OCTAVE, RINGS = 4, 160  # of the uv plane, from a radius of one wavelength outwards


def band_of(part: str) -> str:
    """The name of the band's group that a part of a store is in."""
    return part.split("/")[1]


def ring_of(wavelengths: Array) -> Array:
    return (np.log2(wavelengths.clip(1)) * RINGS_PER_OCTAVE).astype(np.uint8)


@dataclass(frozen=True)
class Reweighting:
    """Bands are named by their groups."""

    shares: Mapping[str, float]  # of each band in the total weight
    dropped: Mapping[str, Array] = field(default_factory=dict)  # flat indices of outliers, for each part
    lost: Mapping[str, float] = field(default_factory=dict)  # the weight that they had, for each band
    # These factors are at most 1, so they can only shorten the solver's steps, which keeps it stable.
    baselines: Mapping[int, Array] = field(default_factory=dict)  # [antenna, antenna], for each set
    rings: Array | None = None  # for each ring of the uv plane

    @property
    def changes_psf(self) -> bool:
        """Outliers are too few to change it much."""
        return bool(self.baselines) or self.rings is not None

    def for_bands(self, shares: Mapping[str, float]) -> Reweighting:
        """The same changes, for other bands. The rings are left out: they suit only the sky that set them."""
        dropped = {part: indices for part, indices in self.dropped.items() if band_of(part) in shares}
        lost = {band: weight for band, weight in self.lost.items() if band in shares}
        return Reweighting(shares, dropped, lost, self.baselines)

    def moved_to(self, band: int) -> Reweighting:
        """Those of one band, for another that has the same samples, as its Stokes Q has."""
        name, dropped = stores.band_group(band), self.dropped.items()
        moved = {stores.in_band(part, band): indices for part, indices in dropped}
        return Reweighting(
            {name: 1.0}, moved, dict.fromkeys([name] * bool(moved), sum(self.lost.values())), self.baselines
        )

    def dropped_in(self, rows: Rows) -> Array:
        """As flat indices into these rows."""
        indices = self.dropped.get(rows.part, np.zeros(0, int)) - rows.start * rows.channels
        return indices[(indices >= 0) & (indices < rows.samples)]

    def of(self, samples: Samples) -> Visibilities:
        weighted = samples.weighted
        if not self.dropped and not self.changes_psf and set(self.shares.values()) == {1}:
            return weighted
        weight = weighted.weight.copy()
        for rows, values in samples.split(weight):
            band = band_of(rows.part)
            values *= np.float32(self.shares[band] / max(1 - self.lost.get(band, 0), 1e-6))
            values.flat[self.dropped_in(rows)] = 0
            if rows.set_index in self.baselines:
                _, first, second = stores.read_baselines(samples.block.path, rows)
                values *= self.baselines[rows.set_index][first, second, None]
        if self.rings is not None:
            metres, per_metre = np.hypot(*weighted.uvw[:, :2].T), weighted.frequency / LIGHT_SPEED
            weight *= self.rings[ring_of(np.outer(metres.astype("f4"), per_metre.astype("f4")))]
        return replace(weighted, weight=weight)

    def saved(self) -> Saved:
        return vars(self) | {"baselines": {str(index): item for index, item in self.baselines.items()}}

    @staticmethod
    def restored(saved: Saved) -> Reweighting:
        baselines = {int(index): item for index, item in saved["baselines"].items()}
        return replace(Reweighting(**saved), baselines=baselines)
