"""`airi`: forward-backward with a learned denoiser."""

from typing import Any

from pfb_airi.options.imaging import AiriOptions
from pfb_airi.priors.shelf import open_shelf
from pfb_airi.runs.solving import solve


def run(options: AiriOptions) -> dict[str, Any]:
    return solve(options, open_shelf(options.denoiser))
