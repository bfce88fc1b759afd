"""What a solver is asked to do, and the files that it is given besides the grid store."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pfb_airi.algorithms import Algorithm, choose_algorithm
from pfb_airi.core import Array, Geometry
from pfb_airi.errors import InputError
from pfb_airi.io.finding import find_bands
from pfb_airi.io.fits import Plane
from pfb_airi.io.names import after
from pfb_airi.io.stores import GridStore
from pfb_airi.options.imaging import AiriOptions, UsaraOptions
from pfb_airi.priors.shelf import Member
from pfb_airi.version import VERSION

# The options whose values cannot change the result. Those that name files count by the files' contents.
_INERT = {"prefix", "overwrite", "grid", "threads", "workers", "scheduler", "device", "facet_size"}
_FILES = {"mask", "initial_model", "denoiser"}


def read_mask(path: Path | None, geometry: Geometry) -> Array | None:
    if path is None:
        return None
    (plane := Plane.open(path)).require_grid(geometry)
    if not (mask := plane.read() > 0).any():
        raise InputError(f"the mask {path} has no positive pixel")
    return mask


def read_start(source: Path | None, geometry: Geometry, bands: int, band: int) -> Array | None:
    if source is None:
        return None
    planes = [Plane.open(source)] if source.is_file() else find_bands(source, "model")
    if len(planes) not in (1, bands):
        raise InputError(f"the starting model {source} has {len(planes)} bands, not 1 or {bands}")
    (plane := planes[band % len(planes)]).require_grid(geometry)
    if plane.per_beam or not np.isfinite(start := plane.read()).all():
        raise InputError(f"the starting model {plane.path} must be finite and in Jy/pixel")
    return start


@dataclass(frozen=True)
class Job:
    store: GridStore
    options: UsaraOptions
    shelf: list[Member]  # empty for uSARA

    @property
    def algorithm(self) -> Algorithm:
        return choose_algorithm(
            "airi" if isinstance(self.options, AiriOptions) else "usara", self.options.plain
        )

    @property
    def bands_with_data(self) -> list[int]:
        return [index for index, band in enumerate(self.store.bands) if band.samples]

    def mask(self) -> Array | None:
        return read_mask(self.options.mask, self.store.geometry)

    def start(self, band: int) -> Array | None:
        return read_start(self.options.initial_model, self.store.geometry, len(self.store.bands), band)

    def fingerprint(self, band: int) -> str:
        """Changes with anything that changes this band's result."""
        settings = {name: value for name, value in vars(self.options).items() if name not in _INERT | _FILES}
        shelf = [(member.noise_level, member.checksum) for member in self.shelf]
        digest = hashlib.sha256(repr([VERSION, self.store.fingerprint, settings, shelf]).encode())
        for image in (self.mask(), self.start(band)):
            digest.update(b"none" if image is None else np.ascontiguousarray(image).data)
        return digest.hexdigest()

    def checkpoint_path(self, band: int) -> Path:
        return after(self.options.prefix, f"{band:04d}-checkpoint.safetensors")
