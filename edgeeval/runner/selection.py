"""The items that a run asks: its suites, their variants, the sample, and the token limits."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from edgeeval.engines.building import Builder
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import Item
from edgeeval.runner.perturbing import Perturber, unchanged_warnings, with_variants
from edgeeval.runner.spec import RunSpec
from edgeeval.store import RunCache
from edgeeval.suites.columns import parse_columns
from edgeeval.suites.loading import load_suites
from edgeeval.suites.sampling import sample

_NAMED_IDS = 5


@dataclass(frozen=True)
class Selection:
    """`caveats` are what the verdict must own up to; `made` holds the ids of new variants."""

    items: tuple[Item, ...]
    caveats: tuple[Notice, ...]
    warnings: tuple[Notice, ...]
    sources: tuple[dict[str, str | None], ...]
    perturber: Perturber | None
    made: frozenset[str]

    @classmethod
    def of(cls, options: RunSpec) -> Selection:
        perturber = (
            Perturber.of(options.perturb, options.access) if options.perturb.patterns else None
        )
        suite = load_suites(
            options.suite,
            options.kind,
            columns=parse_columns(options.column),
            encoding=options.encoding,
            offline=options.access.offline,
        )
        perturbed = perturber.variants(suite.items) if perturber else None
        items = with_variants(suite.items, perturbed.variants if perturbed else ())
        caveats = []
        if options.limit and options.limit < len(items):
            caveats.append(Notice("caveat-limit", count=options.limit))
            items = sample(items, options.limit)
        if options.max_tokens:
            if any(options.max_tokens < item.max_tokens for item in items):
                caveats.append(Notice("caveat-max-tokens", count=options.max_tokens))
            items = [dataclasses.replace(item, max_tokens=options.max_tokens) for item in items]
        unchanged = unchanged_warnings(perturbed, items, _NAMED_IDS) if perturbed else ()
        return cls(
            items=tuple(items),
            caveats=tuple(caveats),
            warnings=(*suite.warnings, *unchanged),
            sources=suite.sources,
            perturber=perturber,
            made=frozenset({item.id for item in items} - {item.id for item in suite.items}),
        )

    @property
    def span_builder(self) -> Builder | None:
        model = self.perturber.span_model if self.perturber else None
        return model.origin if model and isinstance(model.origin, Builder) else None

    def with_proposed_spans(self, observer: Observer, cache: RunCache) -> Selection:
        """Remake the new variants with the span model, which thus sees only the sample."""
        if not (self.perturber and self.perturber.span_model and self.made):
            return self
        variants = self.perturber.variants_with_model(self.items, observer, cache).variants
        remade = {variant.id: variant for variant in variants if variant.id in self.made}
        return dataclasses.replace(self, items=tuple(remade.get(i.id, i) for i in self.items))

    def perturb_record(self) -> dict[str, Any] | None:
        if self.perturber is None:
            return None
        options = self.perturber.options
        return {
            "patterns": self.perturber.patterns,
            "seed": options.seed,
            "lexicon": self.perturber.lexicon,
            "span_model": options.span_model,
            "only": options.only,
        }
