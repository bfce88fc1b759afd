"""What a solver is asked to do, and the files that it is given besides the grid store."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pfb_airi.algorithms import Algorithm, choose_algorithm
from pfb_airi.core import Array, Geometry
from pfb_airi.errors import InputError
from pfb_airi.io.fits import Plane
from pfb_airi.io.names import MFS, after
from pfb_airi.io.stores import GridStore
from pfb_airi.options.imaging import AiriOptions, Solving, UsaraOptions
from pfb_airi.priors.shelf import Member
from pfb_airi.products.starting_model import open_starting_model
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


def check_selfcal(options: Solving) -> None:
    if options.selfcal == "none" and options.solution_interval:
        raise InputError("--solution-interval needs --selfcal phase or --selfcal complex")
    if options.selfcal != "none" and options.plain:
        raise InputError("--plain does not self-calibrate: leave out --plain or --selfcal")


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

    @property
    def _as_in_the_papers(self) -> bool:
        """Whether each band must be alone, with a flat spectrum: with --plain, or a store of version 1."""
        return self.algorithm.published or not self.store.has_data

    @property
    def spectral_terms(self) -> int | None:
        """How many terms the spectrum has; None if the solver is to add them as the data need."""
        return 1 if self._as_in_the_papers else self.options.spectral_terms

    @property
    def joins_bands(self) -> bool:
        return (
            len(self.bands_with_data) > 1
            and self.options.join_bands != "false"
            and not self._as_in_the_papers
        )

    def check(self) -> None:
        """Refuse now what would fail later."""
        if self._as_in_the_papers and (
            self.options.join_bands == "true" or (self.options.spectral_terms or 1) > 1
        ):
            cause = (
                "--plain images"
                if self.algorithm.published
                else f"{self.store.path}, of version 1, can only image"
            )
            remedy = "leave out --join-bands and --spectral-terms" + ", or run `grid` again" * (
                not self.store.has_data
            )
            raise InputError(f"{cause} each band alone, with a flat spectrum: {remedy}")
        check_selfcal(self.options)
        if self.options.selfcal != "none" and not self.store.has_baselines:
            raise InputError(
                f"--selfcal needs times and antennas, which {self.store.path} does not have, since its "
                "data were read by release 0.3: run `init` and `grid` again"
            )
        self.fingerprint(MFS)  # reads the mask and the starting model

    def mask(self) -> Array | None:
        return read_mask(self.options.mask, self.store.geometry)

    def _starting_images(self, band: int) -> list[Array]:
        if not (source := self.options.initial_model):
            return []
        planes = open_starting_model(source, self.store.geometry, len(self.store.bands))
        own = band != MFS and len(planes) == len(self.store.bands)
        return [plane.read() for plane in ([planes[band]] if own else planes)]

    def fingerprint(self, band: int) -> str:
        """Changes with anything that changes this band's result."""
        settings = {name: value for name, value in vars(self.options).items() if name not in _INERT | _FILES}
        shelf = [(member.noise_level, member.checksum) for member in self.shelf]
        digest = hashlib.sha256(repr([VERSION, self.store.fingerprint, settings, shelf]).encode())
        for image in (self.mask(), *self._starting_images(band)):
            digest.update(b"none" if image is None else np.ascontiguousarray(image).data)
        return digest.hexdigest()

    def checkpoint_path(self, band: int) -> Path:
        return after(self.options.prefix, f"{'MFS' if band == MFS else f'{band:04d}'}-checkpoint.safetensors")
