"""What a solver is asked to do, and the files that it is given besides the grid store."""

import hashlib
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import torch

from pfb_airi.algorithms import Algorithm, choose_algorithm
from pfb_airi.core import Array, Geometry
from pfb_airi.errors import InputError
from pfb_airi.io.fits import Plane, sky_header
from pfb_airi.io.names import MFS, after
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.devices import choose_devices
from pfb_airi.options.imaging import AiriOptions, Solving, UsaraOptions
from pfb_airi.priors.shelf import Member
from pfb_airi.products.starting_model import open_starting_model
from pfb_airi.runs.resuming import Checkpoint
from pfb_airi.version import VERSION

# The options whose values cannot change the result. Those that name files count by the files' contents.
_INERT = {"prefix", "overwrite", "grid", "threads", "workers", "scheduler", "device", "facet_size", "memory"}
_FILES = {"mask", "initial_model", "denoiser"}
REGION_SUFFIXES = (".reg", ".ds9", ".crtf", ".crt", ".rgn", ".txt")  # of a mask that is not an image
STAGES = ("", "continuum", "smooth", "line", "Q", "U", "V")  # of a band's solution, each with a checkpoint


def read_mask(path: Path | None, geometry: Geometry) -> Array | None:
    if path is None:
        return None
    if path.suffix.lower() in REGION_SUFFIXES:
        from pfb_airi.io.region_files import RegionSelection  # it loads astropy.wcs, which is slow

        header = sky_header(geometry)
        header.update(NAXIS=2, NAXIS1=geometry.width, NAXIS2=geometry.height)
        if not (mask := RegionSelection(path, Plane(Path("the image"), header)).pixels).any():
            raise InputError(f"no region of the mask {path} holds a pixel of the image")
        return mask
    (plane := Plane.open(path)).require_grid(geometry)
    if not (mask := plane.read() > 0).any():
        raise InputError(f"the mask {path} has no positive pixel")
    return mask


def check_selfcal(options: Solving) -> None:
    if options.selfcal == "none" and options.solution_interval:
        raise InputError("--solution-interval needs --selfcal phase or --selfcal complex")
    if options.selfcal != "none" and options.plain:
        raise InputError("--plain does not self-calibrate: leave out --plain or --selfcal")


def check_lines(options: Solving, bands: int | None, stokes: str) -> None:
    """`bands` is None if their number is not known yet."""
    if not (options.line_free or options.subtract_continuum):
        return
    name = "--line-free" if options.line_free else "--subtract-continuum"
    if options.plain or options.join_bands == "false" or bands == 1:
        raise InputError(
            f"{name} fits the continuum across several bands: give --bands, and leave out --plain and "
            "--join-bands false"
        )
    if bands and (last := max((span[-1] for span in options.line_free or []), default=0)) >= bands:
        raise InputError(f"--line-free names band {last}, but the bands are 0~{bands - 1}")
    if options.subtract_continuum and stokes != "I":
        raise InputError(
            "--subtract-continuum subtracts Stokes I only: for other parameters, image the line-free "
            "channels, and subtract that model with `degrid --residual-column`"
        )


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
    def wants_lines(self) -> bool:
        """Whether the options ask for lines beside the continuum, found or not."""
        return bool(self.options.line_free or self.options.subtract_continuum)

    @property
    def line_free_bands(self) -> list[int]:
        """Those with data that --line-free names."""
        spans = self.options.line_free or []
        return [band for band in self.bands_with_data if any(band in span for span in spans)]

    @property
    def device(self) -> torch.device:
        """The one that holds the image."""
        return choose_devices(self.options.device)[0]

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
        check_lines(self.options, len(self.store.bands), self.store.stokes)
        if self.wants_lines and not self.joins_bands:
            raise InputError(
                f"{self.store.path} has too few bands with visibilities to fit a continuum across"
            )
        if self.options.line_free and not self.line_free_bands:
            raise InputError("none of the bands of --line-free has data")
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

    @property
    def run_id(self) -> str:
        """Marks the files that belong together."""
        return self.fingerprint(0)[:16]

    def checkpoint_path(self, band: int, stage: str = "") -> Path:
        """`stage` is one of `STAGES`."""
        name = "-".join(
            filter(None, ["MFS" if band == MFS else f"{band:04d}", stage, "checkpoint.safetensors"])
        )
        return after(self.options.prefix, name)

    def checkpoint(self, band: int, stage: str = "") -> Checkpoint:
        return Checkpoint(self.checkpoint_path(band, stage), self.fingerprint(band))

    def remove_checkpoints(self) -> None:
        for band, stage in product((*self.bands_with_data, MFS), STAGES):
            self.checkpoint_path(band, stage).unlink(missing_ok=True)
