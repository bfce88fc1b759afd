"""WSClean's options: which have a counterpart, which do not matter here, and reading them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pfb_airi.errors import InputError


def _options(*names_by_count: str) -> dict[str, int]:
    """The number of values that each option takes, from the names of those that take none, one and so on."""
    return {name: count for count, names in enumerate(names_by_count) for name in names.split()}


TRANSLATED = _options(
    """predict continue make-psf-only no-update-model-required update-model-required no-negative
    circular-beam apply-primary-beam dry-run save-source-list make-psf""",
    """name data-column model-column channels-out pol intervals-out field spws j mem abs-mem temp-dir weight
    taper-gaussian scale minuvw-m maxuvw-m minuv-l maxuv-l niter mgain fits-mask fit-spectral-pol
    fit-spectral-log-pol beam-size primary-beam-limit""",
    "size channel-range interval shift",
    "beam-shape",
)
# These steer CLEAN, or only how WSClean does its arithmetic and what it logs.
IGNORED = _options(
    """join-channels join-polarizations squared-channel-joining multiscale no-multiscale-fast-subminor
    no-fast-subminor local-rms asp iuwt iuwt-snr-test no-iuwt-snr-test negative stop-negative fit-beam
    elliptical-beam mf-weighting no-mf-weighting no-dirty v quiet log-time reorder no-reorder
    reuse-reordered save-reordered no-work-on-master use-wgridder use-idg small-inversion
    no-small-inversion min-grid-resolution no-min-grid-resolution compound-tasks shared-facet-reads
    reuse-primary-beam""",
    """nmiter gain threshold abs-threshold auto-threshold auto-mask abs-auto-mask local-rms-strength
    local-rms-window local-rms-method multiscale-scale-bias multiscale-max-scales multiscale-scales
    multiscale-shape multiscale-gain multiscale-convolution-padding python-deconvolution moresane-ext
    moresane-arg moresane-sl clean-border horizon-mask link-polarizations deconvolution-channels
    parallel-deconvolution deconvolution-threads beam-fitting-size weighting-rank-filter
    weighting-rank-filter-size padding gridder wgridder-accuracy idg-mode nwlayers nwlayers-factor
    wstack-nwlayers wstack-nwlayers-factor wstack-grid-mode wstack-kernel-size wstack-oversampling
    baseline-averaging parallel-gridding parallel-reordering channel-to-node max-mpi-message-size
    model-storage-manager reuse-psf reuse-dirty pb-grid-size""",
    "spectral-correction dd-psf-grid wstack-nwlayers-for-size",
)
_OPTION = re.compile(r"--?([a-z][\w-]*)")  # and not a negative number or a declination


@dataclass(frozen=True)
class Arguments:
    options: dict[str, list[str]]  # of `TRANSLATED`, with their values
    ignored: list[str]
    refused: list[str]
    sets: list[str]

    @staticmethod
    def read(words: Sequence[str]) -> Arguments:
        found, index = Arguments({}, [], [], []), 0
        while index < len(words):
            word, index = words[index], index + 1
            if not (match := _OPTION.fullmatch(word)):
                found.sets.append(word)
            elif (count := (TRANSLATED | IGNORED).get(name := match[1])) is None:
                found.refused.append(word)
            else:
                count += name == "weight" and "briggs" in words[index : index + 1]
                values, index = list(words[index : index + count]), index + count
                if len(values) < count or any(map(_OPTION.fullmatch, values)):
                    raise InputError(f"{word} needs {count} value(s)")
                if name in IGNORED:
                    found.ignored.append(word)
                else:
                    found.options[name] = values
        return found

    def __contains__(self, name: str) -> bool:
        return name in self.options

    def text(self, name: str) -> str | None:
        """An option's values, with commas between them."""
        return ",".join(self.options[name]) if name in self else None

    def numbers[Number: (int, float)](self, name: str, kind: type[Number], *default: Number) -> list[Number]:
        try:
            return [kind(value) for value in self.options.get(name, default)]
        except ValueError as error:
            raise InputError(f"-{name} {' '.join(self.options[name])}: expected a number") from error
