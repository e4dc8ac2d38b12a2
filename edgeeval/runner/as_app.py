"""Adds an `app` arm for a file that an app would prompt differently from its baseline.

Every other arm gets the original model's token ids and end tokens, which tests the weights alone.
An app has only the file, with whatever template, tokenizer and end tokens are in it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from edgeeval.engines import server
from edgeeval.errors import InputError
from edgeeval.models.chat import Chat
from edgeeval.models.vocabulary import Vocabulary, same_tokens
from edgeeval.notices import Notice
from edgeeval.protocols import Session
from edgeeval.records import Arm, ArmSpec, Artifact, OllamaModel, Reply, Request, digest
from edgeeval.runner.chats import Feed, LazyChat
from edgeeval.store import RunCache
from edgeeval.store.codec import decode, encode


@dataclass(frozen=True)
class Loading:
    """How a file's own template and end tokens differ from the original model's.

    With the defaults, nothing differs. `prompts` holds the prompts that the file encodes otherwise,
    by their index in the suite: the token ids, and how many of those other prompts share for
    prefill. `stop_ids` are the file's end tokens if they differ, and `missed_ends` are the model's
    that it lacks. `opened_thinking` is a tag such as `<think>`, if the template starts each reply
    with one.
    """

    faults: tuple[Notice, ...] = ()
    untested: Notice | None = None
    prompts: dict[int, tuple[tuple[int, ...], int]] = field(default_factory=dict)
    stop_ids: frozenset[int] | None = None
    missed_ends: frozenset[int] = frozenset()
    opened_thinking: str = ""

    @property
    def needs_arm(self) -> bool:
        return not self.faults and (bool(self.prompts) or self.stop_ids is not None)


@dataclass(frozen=True)
class App:
    """An `app` arm: the candidate's Session, given the prompts that the file's own template makes.

    Where its ids and end tokens equal the candidate's, the two share one stored reply.
    """

    session: Session
    feed: Feed
    missed_ends: frozenset[int]

    @functools.cached_property
    def key(self) -> str:
        return digest("app", self.session.key, self.feed.keys)

    def checked(self, reply: Reply) -> Reply:
        """The reply, marked `ran_on` if it continues past an end token that the file lacks."""
        ran_on = not self.missed_ends.isdisjoint(reply.ids)
        return dataclasses.replace(reply, finish="ran_on") if ran_on else reply


def loading_of(
    file: Artifact, chat: LazyChat, requests: Sequence[Request], *, thinking: bool
) -> Loading:
    """Compare a file's template, tokenizer and end tokens with those of the model's `chat`."""
    own = LazyChat(file, RunCache(None), thinking=thinking)

    def compare() -> str:
        if own.identity == chat.identity:
            return encode(_compared(chat.loaded, chat.vocabulary, ()))
        highest = max(max(request.ids) for request in requests)
        if highest >= own.vocabulary.size or not same_tokens(chat.vocabulary, own.vocabulary):
            raise InputError(
                f"{file.path} has another vocabulary than {chat.name}, so it is not the same "
                "model. Evaluate it in a run of its own."
            )
        return encode(_compared(chat.loaded, own.vocabulary, requests))

    inputs = ["loading", own.identity, [request.messages for request in requests]]
    return decode(chat.cached(inputs, compare), Loading)


def _compared(model: Chat, own: Vocabulary, requests: Sequence[Request]) -> Loading:
    try:
        chat = model.with_vocabulary(own)
        faults = tuple(own.faults(chat.sample_text))
        # A prompt's samples ask the same chat.
        ask = functools.cache(chat.request)
        asked = [ask(request.messages, request.max_tokens) for request in requests]
    except InputError:
        return Loading(tuple(own.faults("")), Notice("untested-no-template"))
    missed = frozenset(each for each in model.turn_ends - own.stop_ids if each < own.size)
    stops_differ = missed or own.named_stop_ids - model.stop_ids
    return Loading(
        faults=faults,
        prompts={
            position: (theirs.ids, theirs.shared)
            for position, (ours, theirs) in enumerate(zip(requests, asked, strict=True))
            if theirs.ids != ours.ids
        },
        stop_ids=own.stop_ids if stops_differ else None,
        missed_ends=missed,
        opened_thinking=chat.opened_thinking,
    )


def with_apps(
    described: Mapping[ArmSpec, tuple[Arm, Session]],
    loadings: Mapping[str, Loading],
    from_ollama: Mapping[str, OllamaModel],
    chat: LazyChat,
    feed: Feed,
) -> Iterator[tuple[Arm, Session | App]]:
    """Yield each arm with its file's faults, and after it its `app` arm if it needs one."""
    # A baseline's faults count only if its tokenizer and template made the prompts' ids.
    origins = {spec.label for spec in described if chat.is_read_from(spec.artifact)}
    is_sound = not any(each.faults for label, each in loadings.items() if label in origins)
    for spec, (arm, session) in described.items():
        loading = loadings.get(spec.label, Loading())
        if arm.part == "candidate" or spec.label in origins:
            arm = dataclasses.replace(arm, faults=loading.faults)
        if arm.part != "candidate" or server.is_server(spec.device):
            yield arm, session
        elif spec.label in from_ollama:
            # Ollama has a template of its own, and pays no heed to the file's.
            yield dataclasses.replace(arm, ollama=from_ollama[spec.label]), session
        else:
            yield dataclasses.replace(arm, untested=loading.untested), session
            if loading.needs_arm and is_sound:
                own = App(session, _feed(loading, chat, feed), loading.missed_ends)
                yield _app_arm(arm, loading, len(feed.requests)), own


def _feed(loading: Loading, chat: LazyChat, usual: Feed) -> Feed:
    requests = list(usual.requests)
    for position, (ids, shared) in loading.prompts.items():
        requests[position] = dataclasses.replace(requests[position], ids=ids, shared=shared)

    def text_of(ids: Sequence[int]) -> str:
        return loading.opened_thinking + chat.decode(ids).removeprefix(chat.loaded.opened_thinking)

    stop_ids = usual.stop_ids if loading.stop_ids is None else loading.stop_ids
    return Feed(requests, stop_ids, text_of)


def _app_arm(candidate: Arm, loading: Loading, total: int) -> Arm:
    name, differences = f"{candidate.name}@app", []
    if loading.prompts:
        differences.append(Notice("app-other-ids", count=len(loading.prompts), total=total))
    if loading.stop_ids is not None:
        differences.append(Notice("app-other-stops"))
    warning = Notice("app-arm-added", arm=name, file=candidate.label, differences=differences)
    return dataclasses.replace(
        candidate, name=name, part="app", warnings=(warning,), searched=False, fits=None
    )
