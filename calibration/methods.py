"""The ways to an interval. Each is a run of its own over a design's samples."""

from dataclasses import dataclass, field

DRAWS = 1000
RESAMPLES = 100
BAND_SIMULATIONS = 2048
"""Each is fewer than estimand's default, to save time."""


@dataclass(frozen=True)
class Method:
    intervals: tuple[str, ...]
    """All are read from the first one's answer."""
    fit: dict = field(default_factory=dict)
    draws: int = DRAWS


METHODS = {
    "draws": Method(("equal_tailed", "hdr", "delta")),
    "posterior": Method(("equal_tailed", "hdr"), {"method": "bayes", "draws": DRAWS}),
    "bootstrap": Method(("bootstrap",), draws=RESAMPLES),
}
