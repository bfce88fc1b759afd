"""`usara`: forward-backward with the SARA prior."""

from typing import Any

from pfb_airi.options.imaging import UsaraOptions
from pfb_airi.runs.solving import solve


def run(options: UsaraOptions) -> dict[str, Any]:
    return solve(options, [])
