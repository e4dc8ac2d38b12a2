"""The four Chinese spelling patterns, and the spans that they change."""

from edgeeval.perturb.terms import parse_spans, read_lexicon, span_request
from edgeeval.perturb.variants import PATTERNS, Perturbed, parse_patterns, perturb

__all__ = [
    "PATTERNS",
    "Perturbed",
    "parse_patterns",
    "parse_spans",
    "perturb",
    "read_lexicon",
    "span_request",
]
