"""The commands, and the Python function of each. Workers load only when one runs."""

import errno
import inspect
import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from pfb_airi.errors import InputError, ResourceError
from pfb_airi.io.history import recording
from pfb_airi.io.names import abridged
from pfb_airi.options import imaging, making, predicting, reading, science
from pfb_airi.options.declare import as_typed, build, declared, paths
from pfb_airi.resources import is_out_of_memory

log = logging.getLogger(__name__)
STORES = ("vis", "grid")  # the options that name one


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    options: type
    images: tuple[str, ...] = ()  # kinds of image that it writes for each band
    files: tuple[str, ...] = ()  # endings of the other files that it writes after the prefix
    figures: tuple[str, ...] = ()  # keys of its result that a recipe can refer to
    occasional: tuple[str, ...] = ()  # kinds of image that only some runs write
    occasional_files: tuple[str, ...] = ()

    @property
    def identifier(self) -> str:
        return self.name.replace("-", "_")

    @contextmanager
    def _claimed(self, options: Any) -> Iterator[None]:
        """Lock what the command writes and reads, and keep its inputs from being replaced."""
        from pfb_airi.io.claims import Claim, claiming  # it loads astropy, which --help does without

        outputs, inputs = paths(options, "output"), paths(options, "file", "ms", "directory")
        claim = Claim(
            prefix=getattr(options, "prefix", None) if self.images or self.files else None,
            overwrite=getattr(options, "overwrite", False),
            inputs=[path for _, path in inputs],
            starting_model=getattr(options, "initial_model", None),
            stores=[path for name, path in outputs if name in STORES],
        )
        with claiming(claim):
            for _, path in outputs:
                claim.hold(path, writing=True)
            if claim.prefix:
                claim.hold(claim.prefix, writing=bool(self.images))
            for _, path in (*paths(options, "prefix"), *(item for item in inputs if item[0] in STORES)):
                claim.hold(path, writing=False)
            yield
        if claim.finished:
            log.info("wrote %s", abridged(claim.finished))

    def run(self, given: dict[str, Any]) -> dict[str, Any]:
        options: Any = build(self.options, given)
        try:
            with self._claimed(options), recording(shlex.join(["pfb-airi", self.name, *as_typed(given)])):
                return import_module(f"pfb_airi.workers.{self.identifier}").run(options)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise ResourceError(f"the disk is full, so nothing was written: {error}") from error
            if error.filename:
                raise InputError(f"cannot use {error.filename}: {error.strerror}") from error
            raise
        except Exception as error:
            if is_out_of_memory(error):
                raise ResourceError(
                    "out of memory: use fewer pixels or workers, or a larger machine"
                ) from error
            raise

    def function(self) -> Callable[..., dict[str, Any]]:
        def call(**given: Any) -> dict[str, Any]:
            return self.run(given)

        options = declared(self.options)
        call.__name__ = call.__qualname__ = self.identifier
        call.__doc__ = "\n".join([self.help, "", *(f"{name}: {item.help}" for name, item in options.items())])
        keyword, empty = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
        call.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                inspect.Parameter(name, keyword, default=empty if item.required else item.default)
                for name, item in options.items()
            ]
        )
        return call


FIGURES_LINE = "figures: "  # starts the line of JSON that the cabs read these from
FIGURES = {
    "converged": ("bool", "Whether every band converged."),
    "iterations": ("int", "Most iterations that a band took."),
    "noise_level": ("float", "Mean noise level of the bands, in Jy/pixel."),
    "residual_rms": ("float", "Rms of the MFS residual, in Jy/beam."),
    "flux": ("float", "Total flux of the MFS model, in Jy."),
    "verdict": ("str", "good, fair or bad, from the residual of the worst band."),
    "residual_over_thermal": (
        "float",
        "Rms of that residual away from the emission, over the thermal noise.",
    ),
    "cause": ("str", "The likely cause of a bad image, such as gains; empty otherwise."),
    "percent_within_noise": (
        "float",
        "Percentage of pixels on which the denoisers agree within the noise level.",
    ),
}
_SOLVED: dict[str, Any] = {
    "files": ("summary.json", "points.ecsv", "sources.txt"),
    "figures": tuple(FIGURES)[:-1],
    "occasional": ("diffuse", "terms", "continuum", "model-pb"),
    "occasional_files": ("gains.nc",),
}
_RESTORED: dict[str, Any] = {
    "occasional": ("image-pb", "model-pb", "sensitivity"),
    "occasional_files": ("moment0.fits", "moment1.fits", "moment2.fits"),
}
COMMANDS = (
    Command(
        "image",
        "Image Measurement Sets: init, grid, airi or usara, and restore.",
        imaging.ImageOptions,
        ("dirty", "psf", "model", "residual", "image"),
        **_SOLVED | {key: (*_SOLVED[key], *names) for key, names in _RESTORED.items()},
    ),
    Command("init", "Read Measurement Sets into a store of visibilities.", reading.InitOptions),
    Command(
        "grid",
        "Weight the visibilities; make the dirty image, PSF and noise level.",
        imaging.GridOptions,
        ("dirty", "psf"),
        occasional=("sensitivity",),
    ),
    Command(
        "airi",
        "Deconvolve with a learned denoiser.",
        imaging.AiriOptions,
        ("model", "residual"),
        **_SOLVED,
    ),
    Command(
        "usara",
        "Deconvolve with the SARA sparsity prior.",
        imaging.UsaraOptions,
        ("model", "residual"),
        **_SOLVED,
    ),
    Command(
        "restore",
        "Convolve the model with a beam and add the residual.",
        imaging.RestoreOptions,
        ("image",),
        **_RESTORED,
    ),
    Command("degrid", "Predict a model into a column of a Measurement Set.", predicting.DegridOptions),
    Command(
        "spectral-index",
        "Fit a power law to the band images.",
        science.SpectralIndexOptions,
        files=("alpha.fits", "alpha-error.fits"),
    ),
    Command("flux", "Measure flux densities in regions.", science.FluxOptions),
    Command(
        "uncertainty",
        "Find the model's error, and how much it depends on the denoiser.",
        science.UncertaintyOptions,
        ("error", "uncertainty", "mean", "std"),
        ("uncertainty.json",),
        ("percent_within_noise",),
    ),
    Command("report", "Write one HTML page on a run, or on several side by side.", science.ReportOptions),
    Command("simulate", "Write a simulated Measurement Set and its true sky.", making.SimulateOptions),
    Command("train", "Train a denoiser and validate it.", making.TrainOptions),
)
