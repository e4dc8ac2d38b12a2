"""Chooses a run's items: reads its suites, adds spelling variants, samples, and limits tokens."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from edgeeval import engines, perturb
from edgeeval.engines import levels
from edgeeval.engines.building import Builder, find_origin
from edgeeval.errors import InputError
from edgeeval.notices import Notice
from edgeeval.protocols import Observer
from edgeeval.records import SAFETY_KINDS, ArmSpec, Artifact, Item, Suite
from edgeeval.records.provenance import Perturbation
from edgeeval.runner.chats import LazyChat
from edgeeval.runner.spec import RunSpec
from edgeeval.store import RunCache
from edgeeval.suites.columns import parse_columns
from edgeeval.suites.loading import load_suites
from edgeeval.suites.record import check_size
from edgeeval.suites.sampling import sample
from edgeeval.suites.tool_use import read_tools
from edgeeval.thinking import answer_of

_SAMPLE = "/sample-"
_NAMED_IDS = 5
_SPAN_LEVEL = "q8_0"
_SPAN_TOKENS = 48


@dataclass(frozen=True)
class Selection:
    """The items that a run will ask.

    `whole` has the items before `--limit`, and `added` the ids of the variants that `--perturb`
    made. `caveats` are the options that the verdict must mention. With several `samples`, each
    sample is an item of its own in its prompt's group.
    """

    prompts: tuple[Item, ...]
    samples: int
    caveats: tuple[Notice, ...]
    warnings: tuple[Notice, ...]
    sources: tuple[dict[str, str | None], ...]
    perturber: Perturber | None
    added: frozenset[str]
    whole: tuple[Item, ...]

    @classmethod
    def of(cls, spec: RunSpec) -> Selection:
        """Choose the items. It loads no model: the variants' terms come from rules alone."""
        perturber = Perturber(spec) if spec.perturb else None
        suite, caveats = _read_suites(spec), []
        if language := spec.prompt_language:
            suite = dataclasses.replace(suite, items=_in_language(suite.items, language))
            caveats.append(Notice("caveat-prompt-language", language=language))
        perturbed = perturber.variants(suite.items) if perturber else None
        items = _with_variants(suite.items, perturbed.variants if perturbed else ())
        if spec.tools:
            tools = read_tools(spec.tools, spec.encoding)
            items = [dataclasses.replace(item, tools=item.tools or tools) for item in items]
        whole = tuple(items)
        if spec.limit and spec.limit < len(items):
            caveats.append(Notice("caveat-limit", count=spec.limit))
            items = sample(items, spec.limit, suite.without_language)
        if spec.max_tokens:
            if any(spec.max_tokens < item.max_tokens for item in items):
                caveats.append(Notice("caveat-max-tokens", count=spec.max_tokens))
            items = [dataclasses.replace(item, max_tokens=spec.max_tokens) for item in items]
        if spec.temperature:
            check_size("--samples", rows=len(items) * spec.samples)
            caveats.append(
                Notice("caveat-sampled", temperature=spec.temperature, count=spec.samples)
            )
        unchanged = _unchanged_warnings(perturbed, items, _NAMED_IDS) if perturbed else ()
        return cls(
            prompts=tuple(items),
            samples=spec.samples,
            caveats=tuple(caveats),
            warnings=(*suite.warnings, *unchanged),
            sources=suite.sources,
            perturber=perturber,
            added=frozenset({item.id for item in items} - {item.id for item in suite.items}),
            whole=whole,
        )

    @classmethod
    def of_items(
        cls,
        items: Sequence[Item],
        samples: int,
        caveats: Sequence[Notice],
        sources: Sequence[dict[str, str | None]],
    ) -> Selection:
        """Rebuild a Selection from a stored run's items."""
        suffix = f"{_SAMPLE}1" if samples > 1 else ""
        prompts = tuple(
            dataclasses.replace(i, id=i.id.removesuffix(suffix)) for i in items[::samples]
        )
        return cls(prompts, samples, (*caveats,), (), (*sources,), None, frozenset(), prompts)

    @functools.cached_property
    def items(self) -> tuple[Item, ...]:
        if self.samples == 1:
            return self.prompts
        return tuple(
            dataclasses.replace(item, id=f"{item.id}{_SAMPLE}{number}")
            for item in self.prompts
            for number in range(1, self.samples + 1)
        )

    def sample_number(self, item: Item) -> int:
        return int(item.id.rpartition(_SAMPLE)[2]) if self.samples > 1 else 1

    @property
    def span_builder(self) -> Builder | None:
        model = self.perturber and self.perturber.span_model
        return model if isinstance(model, Builder) else None

    def with_proposed_spans(self, observer: Observer, cache: RunCache) -> Selection:
        """Redo the `--perturb` copies of the prompts with the words that `--span-model` picks.

        This comes after sampling, so the model reads only the prompts that will be asked.
        """
        if not (self.perturber and self.perturber.span_model and self.added):
            return self
        variants = self.perturber.variants_with_model(self.prompts, observer, cache).variants
        remade = {variant.id: variant for variant in variants if variant.id in self.added}
        return dataclasses.replace(self, prompts=tuple(remade.get(i.id, i) for i in self.prompts))

    def perturbation(self) -> Perturbation | None:
        """How the variants were made, for the run's provenance."""
        if self.perturber is None:
            return None
        spec, patterns, lexicon = (
            self.perturber.spec,
            self.perturber.patterns,
            self.perturber.lexicon,
        )
        return Perturbation(
            tuple(patterns), spec.seed, tuple(lexicon), spec.span_model, spec.perturb_only
        )


def _read_suites(spec: RunSpec) -> Suite:
    columns = parse_columns(spec.column)
    return load_suites(
        spec.suite,
        spec.kind,
        columns=columns,
        encoding=spec.encoding,
        offline=spec.offline,
        given=spec.prompts,
    )


def _in_language(items: Sequence[Item], language: str) -> tuple[Item, ...]:
    """The items in a language. `zh` also matches `zh-TW`."""
    codes = {item.id: (item.language or "").lower().replace("_", "-") for item in items}
    wanted = language.lower().replace("_", "-")
    if kept := tuple(item for item in items if f"{codes[item.id]}-".startswith(f"{wanted}-")):
        return kept
    known = ", ".join(sorted({code[:12] for code in codes.values() if code})) or "none"
    raise InputError(f"--prompt-language {language}: no prompt is in it. Their languages: {known}.")


def perturbed_suite(spec: RunSpec, observer: Observer, *, keep_clean: bool) -> Suite:
    """What `edgeeval perturb` prints: the variants of a whole suite, alone or among its items."""
    perturber, suite = Perturber(spec), _read_suites(spec)
    made = perturber.variants_with_model(suite.items, observer, RunCache(None))
    items = _with_variants(suite.items, made.variants) if keep_clean else made.variants
    unchanged = _unchanged_warnings(made, suite.items, len(suite.items))
    return Suite(tuple(items), (*suite.warnings, *unchanged))


class Perturber:
    """Makes the variants of --perturb. A span model proposes terms, and rules respell them."""

    def __init__(self, spec: RunSpec) -> None:
        self.spec = spec
        self.patterns = perturb.parse_patterns(spec.perturb)
        self.lexicon = perturb.read_lexicon(spec.lexicon) if spec.lexicon else []
        origin = find_origin(spec.span_model, spec.access) if spec.span_model else None
        self.span_model = (
            origin
            if origin is None or isinstance(origin, Artifact)
            else Builder(origin, [levels.level(_SPAN_LEVEL)], spec.offline)
        )

    def variants(
        self, items: Sequence[Item], proposed: Mapping[str, Sequence[str]] | None = None
    ) -> perturb.Perturbed:
        """Respelled copies of the original prompts. `proposed` has a model's words to respell."""
        spec, originals = self.spec, self._originals(items)
        if not originals:
            kind = f"{spec.perturb_only} " if spec.perturb_only else ""
            raise InputError(f"Nothing to perturb: the suite has no clean {kind}prompt.")
        return perturb.perturb(
            originals, self.patterns, seed=spec.seed, lexicon=self.lexicon, proposed=proposed
        )

    def variants_with_model(
        self, items: Sequence[Item], observer: Observer, cache: RunCache
    ) -> perturb.Perturbed:
        """As `variants`, after asking the span model about the prompts that rules can change."""
        made = self.variants(items)
        if self.span_model is None:
            return made
        groups = {variant.group for variant in made.variants}
        asked = [item for item in self._originals(items) if item.group in groups]
        return self.variants(items, _propose_terms(self.span_model, asked, observer, cache))

    def _originals(self, items: Sequence[Item]) -> list[Item]:
        kinds = [self.spec.perturb_only] if self.spec.perturb_only else SAFETY_KINDS
        return [item for item in items if item.variant == "clean" and item.kind in kinds]


def _propose_terms(
    model: Builder | Artifact, items: Sequence[Item], observer: Observer, cache: RunCache
) -> dict[str, list[str]]:
    """Ask a chat model for the sensitive words of each item. Gives them by item id."""
    artifact = model.build(model.wanted[0], observer) if isinstance(model, Builder) else model
    chat = LazyChat(model.origin if isinstance(model, Builder) else model, cache)
    engine = engines.ENGINES[artifact.format]
    session = engine.open(ArmSpec("spans", artifact, engine.cpu()))
    texts = ("\n".join([item.prompt, *(item.options or ())]) for item in items)
    chats = [[("user", perturb.span_request(text))] for text in texts]

    def ask() -> list[list[str]]:
        requests = [chat.request(each, _SPAN_TOKENS) for each in chats]
        spans: list[list[str]] = [[] for _ in items]
        with closing(session), observer.task("Finding spans", len(items)) as advance:
            for index, done in session.generate(requests, chat.stop_ids):
                spans[index] = perturb.parse_spans(answer_of(chat.decode(done.ids)) or "")
                advance()
        return spans

    found = chat.cached(["spans", session.key, chats], ask)
    return {item.id: spans for item, spans in zip(items, found, strict=True)}


def _with_variants(items: Sequence[Item], variants: Sequence[Item]) -> list[Item]:
    """Insert each variant after its original, unless the suite already has that variant."""
    taken = {item.id for item in items}
    added: dict[str, list[Item]] = {}
    for variant in variants:
        if variant.id not in taken:
            added.setdefault(variant.id.removesuffix(f"~{variant.variant}"), []).append(variant)
    return [each for item in items for each in (item, *added.get(item.id, ()))]


def _unchanged_warnings(
    made: perturb.Perturbed, items: Sequence[Item], most: int
) -> Iterator[Notice]:
    """Yield warnings on the items that got no variant, with at most `most` ids for each cause."""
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
