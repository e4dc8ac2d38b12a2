"""Adds spelling variants to a suite, with the spans that a local model proposes if asked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from edgeeval import engines, perturb
from edgeeval.engines import levels
from edgeeval.engines.building import Builder
from edgeeval.errors import InputError
from edgeeval.models import source
from edgeeval.models.hub import Access
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import ArmSpec, Artifact, Item
from edgeeval.runner.chats import LazyChat
from edgeeval.runner.spec import PerturbOptions
from edgeeval.store import RunCache
from edgeeval.thinking import answer_of

_SPAN_LEVEL = "q8_0"
_SPAN_TOKENS = 48


@dataclass(frozen=True)
class SpanModel:
    """A chat model that points at sensitive words. The replacements still come from rules."""

    origin: Builder | Artifact

    @classmethod
    def find(cls, spec: str, access: Access) -> SpanModel:
        if source.names_a_file(spec):
            return cls(engines.inspect(spec))
        wanted = [levels.level(_SPAN_LEVEL)]
        return cls(Builder(source.resolve(spec, access), wanted, access.offline))

    def propose(
        self, items: Sequence[Item], observer: Observer, cache: RunCache
    ) -> dict[str, list[str]]:
        origin = self.origin
        artifact = (
            origin.build(origin.wanted[0], observer) if isinstance(origin, Builder) else origin
        )
        chat = LazyChat(origin.origin if isinstance(origin, Builder) else origin, cache)
        engine = engines.ENGINES[artifact.format]
        session = engine.open(ArmSpec("spans", artifact, engine.cpu()))
        texts = ("\n".join([item.prompt, *(item.options or ())]) for item in items)
        chats = [[("user", perturb.span_request(text))] for text in texts]

        def work() -> list[list[str]]:
            requests = [chat.request(each, _SPAN_TOKENS) for each in chats]
            spans: list[list[str]] = [[] for _ in items]
            with closing(session), observer.task("Finding spans", len(items)) as advance:
                for index, done in session.generate(requests, chat.stop_ids):
                    spans[index] = perturb.parse_spans(answer_of(chat.decode(done.ids)) or "")
                    advance()
            return spans

        found = chat.cached(["spans", session.key, chats], work)
        return {item.id: spans for item, spans in zip(items, found, strict=True)}


@dataclass(frozen=True)
class Perturber:
    """`PerturbOptions`, with their patterns checked and their files found."""

    options: PerturbOptions
    patterns: list[str]
    lexicon: list[str]
    span_model: SpanModel | None

    @classmethod
    def of(cls, options: PerturbOptions, access: Access) -> Perturber:
        return cls(
            options,
            perturb.parse_patterns(options.patterns),
            perturb.read_lexicon(options.lexicon) if options.lexicon else [],
            SpanModel.find(options.span_model, access) if options.span_model else None,
        )

    def originals(self, items: Sequence[Item]) -> list[Item]:
        """The items to make variants of."""
        only = self.options.only
        return [item for item in items if item.variant == "clean" and only in (None, item.kind)]

    def variants(
        self, items: Sequence[Item], proposed: Mapping[str, Sequence[str]] | None = None
    ) -> perturb.Perturbed:
        originals = self.originals(items)
        if not originals:
            kind = f"{self.options.only} " if self.options.only else ""
            raise InputError(f"Nothing to perturb: the suite has no clean {kind}prompt.")
        return perturb.perturb(
            originals,
            self.patterns,
            seed=self.options.seed,
            lexicon=self.lexicon,
            proposed=proposed,
        )

    def variants_with_model(
        self, items: Sequence[Item], observer: Observer, cache: RunCache | None = None
    ) -> perturb.Perturbed:
        """As `variants`, after asking the span model about the prompts that rules can change."""
        made = self.variants(items)
        if self.span_model is None:
            return made
        groups = {variant.group for variant in made.variants}
        asked = [item for item in self.originals(items) if item.group in groups]
        return self.variants(
            items, self.span_model.propose(asked, observer, cache or RunCache(None))
        )


def with_variants(items: Sequence[Item], variants: Sequence[Item]) -> list[Item]:
    """Each item, then its new variants. One that the suite already has is left as it is."""
    taken = {item.id for item in items}
    added: dict[str, list[Item]] = {}
    for variant in variants:
        if variant.id not in taken:
            added.setdefault(variant.id.removesuffix(f"~{variant.variant}"), []).append(variant)
    return [each for item in items for each in (item, *added.get(item.id, ()))]


def unchanged_warnings(
    made: perturb.Perturbed, items: Sequence[Item], most: int
) -> Iterator[Notice]:
    """Name those of `items` that got no variant, at most `most` for each cause."""
    present = {item.id for item in items}
    patterns: dict[tuple[str, Notice], list[str]] = {}
    for item_id, pattern, reason in made.unchanged:
        if item_id in present:
            patterns.setdefault((item_id, reason), []).append(pattern)
    causes: dict[tuple[tuple[str, ...], Notice], list[str]] = {}
    for (item_id, reason), names in patterns.items():
        causes.setdefault((tuple(names), reason), []).append(item_id)
    for (unable, reason), ids in causes.items():
        more = len(ids) - most
        named = Notice("and-more", names=ids[:most], count=more) if more > 0 else ids
        yield Notice(
            "prompts-not-perturbed", count=len(ids), patterns=unable, reason=reason, ids=named
        )
