"""The wide-field Fourier operator A and its adjoint. Only this module knows ducc0's axes and signs.

V(u, v, w) = sum of S exp(+2 pi i (ul + vm + w (n - 1))), with S in Jy/pixel.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import ducc0
import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Geometry, Visibilities
from pfb_airi.errors import InputError

SINGLE_PRECISION = 2e-6  # for a finer accuracy than this, the gridder works in float64


def w_turns(geometry: Geometry, w: float) -> float:
    """Turns of phase that the w-term gives the image's corner, for w in wavelengths."""
    square = min(geometry.radius, 1) ** 2
    return w * square / (1 + math.sqrt(1 - square))


@dataclass(frozen=True)
class Gridder:
    geometry: Geometry
    accuracy: float = 1e-5
    threads: int = 1
    offset: tuple[float, float] = (0.0, 0.0)  # of the middle pixel from the phase centre, in pixels

    @property
    def _real(self) -> type[np.floating[Any]]:
        return np.float32 if self.accuracy >= SINGLE_PRECISION else np.float64

    def _call(self, function: Any, samples: Visibilities, **arguments: Any) -> Array:
        if ducc0.misc.thread_pool_size() < self.threads:  # dask starts its workers with a pool of one
            ducc0.misc.resize_thread_pool(self.threads)
        geometry, cell = self.geometry, self.geometry.cell
        reach = replace(geometry, width=geometry.width + 2 * math.ceil(math.hypot(*self.offset)))
        w_max = np.abs(samples.uvw[:, 2]).max(initial=0) * samples.frequency[-1] / LIGHT_SPEED
        try:
            return function(
                uvw=samples.uvw,
                freq=samples.frequency,
                mask=(samples.weight > 0).view(np.uint8),
                pixsize_x=cell,
                pixsize_y=cell,
                center_x=self.offset[0] * cell,
                center_y=-self.offset[1] * cell,
                epsilon=self.accuracy,
                # On tiny fields ducc's w-gridding gives NaN, and there is nothing for it to correct.
                do_wgridding=bool(
                    math.tau * w_turns(reach, w_max) > self.accuracy / 2 and reach.radius > 3e-8
                ),
                flip_v=True,
                divide_by_n=False,
                nthreads=self.threads,
                **arguments,
            )
        except RuntimeError as error:
            if "too many w planes" in str(error):
                raise InputError(
                    f"w reaches {w_max:.3g} wavelengths, too far for this field: flag the bad rows"
                ) from error
            raise

    def _inside_horizon(self, image: Array) -> Array:
        if self.geometry.radius < 1:
            return image
        east, north = self.geometry.cosines()
        return np.where(east**2 + north**2 < 1, image, 0)

    def predict(self, image: Array, samples: Visibilities) -> Array:
        """A image, [row, channel]; zero where the weight is."""
        # ducc needs even sides; one more pixel at the start keeps the middle pixel in the middle.
        padded = np.pad(self._inside_horizon(image), [(side % 2, 0) for side in image.shape]).T
        return self._call(ducc0.wgridder.dirty2vis, samples, dirty=np.ascontiguousarray(padded, self._real))

    def adjoint(self, data: Array, samples: Visibilities, long_sums: bool = False) -> Array:
        """Re A' (weight * data), [y, x]. `long_sums` adds in double precision, as a PSF's peak needs."""
        height, width = self.geometry.shape
        image = self._call(
            ducc0.wgridder.vis2dirty,
            samples,
            vis=data.astype(np.result_type(self._real, np.complex64), copy=False),
            wgt=samples.weight.astype(self._real, copy=False),
            npix_x=width + width % 2,
            npix_y=height + height % 2,
            double_precision_accumulation=long_sums,
        )
        return self._inside_horizon(np.ascontiguousarray(image.T[height % 2 :, width % 2 :], np.float32))

    def normal(self, image: Array, samples: Visibilities) -> Array:
        """Re A' (weight * A image)."""
        return self.adjoint(self.predict(image, samples), samples)
