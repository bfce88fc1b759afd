"""The verdict on a run, as its summary holds it and as it is put into words."""

from dataclasses import dataclass
from typing import Any

GRADES = ("good", "fair", "bad")
EMPTY_CAUSES = ("absorption", "empty model")
ADVICE = {
    "iteration cap": "the run was stopped early: raise --max-iterations",
    "absorption": "the sky is negative, as an absorption line is without its continuum, but the model was "
    "held positive: try --positivity false",
    "empty model": "the model is empty, though a source is clearly detected: check the calibration and the "
    "uv coverage, or try uSARA",
    "one antenna": "the likely cause is the gain of antenna {antenna}: flag it, or try --selfcal complex",
    "gains": "the likely cause is errors in the antennas' gains: try --selfcal complex",
    "source outside": "the likely cause is a source outside the image: try a larger --size",
    "line": "the likely cause is a spectral line or interference in some channels: try more --bands, or "
    "leave those channels out",
    "unknown": "the likely cause is errors that no antenna's gain explains, such as those of the primary "
    "beam, or noise that the weights understate: check the calibration, or try a larger --size",
}
# What is left to try once `--selfcal complex` has been.
ADVICE_AFTER_SELFCAL = ADVICE | {
    "one antenna": "the likely cause is the gain of antenna {antenna}: flag it",
    "gains": "the likely cause is errors in the antennas' gains that self-calibration did not follow: try a "
    "shorter --solution-interval",
}


@dataclass(frozen=True)
class Verdict:
    """Its fields are keys of the summary."""

    verdict: str
    residual_over_thermal: float
    cause: str = ""
    advice: str = ""

    def severity(self) -> tuple[int, float]:
        return GRADES.index(self.verdict), self.residual_over_thermal


def describe(summary: dict[str, Any]) -> str:
    residual = f"a residual of {summary['residual_over_thermal']:.3g} times the thermal noise"
    return f"{summary['verdict']}, with {residual}" + (summary["advice"] and f"; {summary['advice']}")
