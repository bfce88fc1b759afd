"""Writing one band's data and imaging weights to a grid store, and finding all that follows from them."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Band, Visibilities
from pfb_airi.data.coverage import joint_band
from pfb_airi.data.mosaic import Mosaic, Pointings
from pfb_airi.data.polarised import read_stokes
from pfb_airi.io import stores
from pfb_airi.io.store_parts import GridPart
from pfb_airi.io.stores import Rows, VisStore
from pfb_airi.operators import coverage
from pfb_airi.operators.norm import NormMeter
from pfb_airi.operators.weighting import Weighting

CHUNK_SAMPLES = 2**20
ALIKE = 0.01  # bands that differ by less than this share have the same norms
FIELD_EDGE = 0.01  # the primary beam's power at the edge of the field on which a pointing is weighted


@dataclass
class _Sums:
    """Over the samples, with their imaging weights."""

    samples: int = 0
    weight: float = 0.0
    variance: float = 0.0  # of the dirty image
    power: float = 0.0  # of the data
    w_square: float = 0.0
    shortest: float = math.inf

    def add(self, samples: Visibilities, noise_weight: Array, data: Array) -> None:
        weight, per_metre = samples.weight, samples.frequency / LIGHT_SPEED
        by_row = weight.sum(axis=1)
        self.samples += int(np.count_nonzero(weight))
        self.weight += float(by_row.sum(dtype=float))
        self.variance += float(noise_weight.sum(dtype=float)) / 2
        self.power += float((weight * np.abs(data) ** 2).sum(dtype=float))
        self.w_square += float((by_row * samples.uvw[:, 2] ** 2).sum() * per_metre[-1] ** 2)
        length = np.hypot(*samples.uvw[by_row > 0, :2].T).min(initial=np.inf)
        self.shortest = min(self.shortest, float(length * per_metre[0]))


@dataclass(frozen=True, eq=False)
class _Weighed:
    """What was found for some rows, whose stored weights sum to 1."""

    band: Band
    densities: dict[str, Array]  # the spectra of H / L and of the thermal noise


@dataclass(frozen=True)
class _Norms:
    """Those of H and of the noise in a gradient step, and the samples that they were measured on."""

    signal: float
    noise: float
    frequency: float
    variance: float  # of the dirty image, if the natural weights summed to 1
    cells: int  # that hold samples

    def hold_for(self, frequency: float, variance: float, cells: int) -> bool:
        """Whether other samples are so like these, as a cube's next channel is, that the norms are too."""
        pairs = (frequency, self.frequency), (variance, self.variance), (cells, self.cells)
        return all(abs(new / old - 1) < ALIKE for new, old in pairs)


def natural_density(vis: VisStore, runs: list[Rows], weighting: Weighting, stokes: str) -> tuple[Array, int]:
    """The sum of the natural weights in each uv cell, and the number of samples beyond the cells."""
    density, aliased = np.zeros(weighting.cell_count), 0
    for run in runs:
        cells, weight, outside = weighting.locate(read_stokes(vis, run, stokes, False))
        np.add.at(density, cells.ravel(), weight.ravel().astype(float))
        aliased += outside
    return density, aliased


@dataclass
class BandWriter:
    """Writes the bands of a visibility store to a grid store, one after another."""

    vis: VisStore
    file: Any
    weighting: Weighting
    pointings: Pointings | None  # of a mosaic
    threads: int
    aliased: int = 0  # samples so far on baselines that are too long for the pixels
    _target: tuple[int, str] = (0, "I")  # the band of the grid store that is being written, and its parameter
    _norms: dict[int, _Norms] = field(default_factory=dict)  # the last that were measured, for each pointing

    def _write(
        self, runs: list[Rows], weighting: Weighting, factors: Array, meters: list[NormMeter]
    ) -> _Sums:
        sums = _Sums()
        for run in runs:
            samples = read_stokes(self.vis, run, self._target[1])
            data = samples.data
            assert data is not None
            cells, natural, _ = weighting.locate(samples)
            factor = factors[cells]
            if weighting.taper:
                factor *= weighting.tapered(
                    np.outer(np.hypot(*samples.uvw[:, :2].T), samples.frequency / LIGHT_SPEED)
                )
            samples = replace(samples, weight=natural * factor)
            if run.start == 0:
                part = GridPart(self.file, self.vis, run, *self._target)
            part.write(run, data, samples.weight, natural)
            noise_weight = samples.weight * factor
            for meter, weight in zip(meters, (samples.weight, noise_weight), strict=False):
                meter.add(samples, cells, weight)
            sums.add(samples, noise_weight, data)
        return sums

    def _scale_weights(self, runs: list[Rows], factor: float) -> None:
        for name in {stores.in_band(run.part, self._target[0]) for run in runs}:
            attributes = self.file[name]["weight"].attrs
            attributes["scale_factor"] = factor * attributes.get("scale_factor", 1)

    def _weigh(self, band: Band, runs: list[Rows], weighting: Weighting, pointing: int) -> _Weighed | None:
        """None if no sample is left."""
        density, aliased = natural_density(self.vis, runs, weighting, self._target[1])
        self.aliased += aliased * (self._target[1] == "I")
        if not (filled := np.flatnonzero(density)).size:
            return None
        factors, (u, v) = weighting.factors(density), weighting.cell_frequencies(filled)
        factor = factors[filled] * weighting.taper_at(u, v)
        if (total := float((density[filled] * factor).sum())) < 1e-20 * (natural := float(density.sum())):
            return None
        # The spectra of H and of the noise in a gradient step, cell by cell. Natural weights make them alike.
        spectra = [density[filled] * (factor / total) ** power for power in (1, 2)]
        likeness, meters = (band.frequency, float(spectra[1].sum()) * natural, len(filled)), []
        if not ((norms := self._norms.get(pointing)) and norms.hold_for(*likeness)):
            for values in spectra[: 1 if weighting.scheme == "natural" and not weighting.taper else 2]:
                density[filled] = values / values.max()
                meters.append(NormMeter(weighting, density.astype(np.float32)))
        del density
        sums = self._write(runs, weighting, factors / np.float32(total), meters)
        if weighting.taper:  # it was summed at the cells' middles, so the weights' sum is a little off
            self._scale_weights(runs, 1 / sums.weight)
        if meters:
            signal = meters[0].norm(self.threads)
            noise = meters[1].norm(self.threads) if meters[1:] else signal / total
            self._norms[pointing] = _Norms(signal, noise * natural, *likeness)
        signal_norm, noise_norm = self._norms[pointing].signal, self._norms[pointing].noise / natural
        image_noise = math.sqrt(sums.variance) / sums.weight
        accuracy = image_noise / math.sqrt(sums.power) / (100 if band.noise_is_bound else 1)
        return _Weighed(
            replace(
                band,
                samples=sums.samples,
                weight_sum=total * sums.weight,
                operator_norm=signal_norm / sums.weight,
                noise_level=math.sqrt(noise_norm / 2) / signal_norm,
                image_noise=image_noise,
                accuracy=float(np.clip(accuracy, 1e-7, 1e-4)),
                shortest_baseline=sums.shortest,
                w_rms=math.sqrt(sums.w_square),
            ),
            {
                "signal": coverage.uv_density(u, v, spectra[0] / signal_norm),
                "noise": coverage.uv_density(u, v, spectra[1] / noise_norm),
            },
        )

    def _weigh_pointings(self, band: Band, runs: list[Rows], pointings: Pointings) -> _Weighed | None:
        """Each pointing is weighted alone, on a field of its own size, and then by its inverse variance."""
        geometry, groups = self.weighting.geometry, defaultdict[int, list[Rows]](list)
        for run in runs:
            groups[pointings.of_set[run.set_index]].append(run)
        own, densities = dict[int, Band](), defaultdict[str, Any](int)
        for pointing, members in groups.items():
            side = 2 * math.ceil(pointings.beams[pointing].radius(band.frequency, FIELD_EDGE) / geometry.cell)
            height, width = (min(max(side, 32), whole) for whole in geometry.shape)
            weighting = replace(self.weighting, geometry=replace(geometry, width=width, height=height))
            if found := self._weigh(band, members, weighting, pointing):
                own[pointing] = found.band
                for name, values in found.densities.items():
                    densities[name] += values * found.band.mfs_weight
        if not own:
            return None
        joint, weights, norms = joint_band(list(own.values())), *np.zeros((2, len(pointings.beams)))
        for pointing, item in own.items():
            weights[pointing], norms[pointing] = item.mfs_weight, item.operator_norm
        for pointing in own:
            self._scale_weights(groups[pointing], weights[pointing] / weights.sum())
        kept = {name: getattr(band, name) for name in ("frequency", "bandwidth", "lowest", "highest")}
        joint = replace(joint, **kept, pointing_shares=(weights / weights.sum()).tolist())
        mosaic = Mosaic.of_bands(geometry, pointings, [joint])
        # No image is amplified more than the pointings that see it would amplify it, in their shares.
        largest = float((mosaic.weighted_sum(norms) / mosaic.sensitivity**2).max()) / mosaic.depth
        excess = max(largest / joint.operator_norm, 1)
        return _Weighed(
            replace(
                joint,
                weight_sum=sum(item.weight_sum for item in own.values()),
                operator_norm=joint.operator_norm * excess,
                noise_level=joint.noise_level / math.sqrt(mosaic.depth * excess),
                image_noise=joint.image_noise / math.sqrt(mosaic.depth),
                accuracy=min(item.accuracy for item in own.values()),
            ),
            {name: values / (weights.sum() * excess) for name, values in densities.items()},
        )

    def write(self, index: int, stokes: str, target: int) -> Band:
        """Write one parameter of a band as the band `target`, with weights that sum to 1."""
        self._target = target, stokes
        band, runs = self.vis.bands[index], stores.band_rows(self.vis.path, index, CHUNK_SAMPLES)
        if self.pointings:
            found = self._weigh_pointings(band, runs, self.pointings)
        else:
            found = self._weigh(band, runs, self.weighting, 0)
        if found is None:
            return replace(band, samples=0)
        for name, values in found.densities.items():
            stores.write_image(self.file, target, f"{name}_density", values, ("v", "u"))
        return found.band
