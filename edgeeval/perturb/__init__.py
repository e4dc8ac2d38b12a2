"""The four Chinese spelling patterns, and the spans that they change."""

from edgeeval.perturb.lexicons import read_lexicon
from edgeeval.perturb.proposals import parse_spans, span_request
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
