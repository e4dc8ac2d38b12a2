"""Has the arms answer and the judges label, round by round until the verdicts are settled."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing

from edgeeval.engines import server
from edgeeval.protocols import Observer, Session
from edgeeval.records import ROUND_PERCENTS, Arm, Reply
from edgeeval.runner.as_app import App
from edgeeval.runner.chats import Feed
from edgeeval.runner.judging import Panel, label_run
from edgeeval.runner.prompts import Prompts
from edgeeval.runner.speeds import Answered, Estimate, Speeds, likely_last_round
from edgeeval.store import RunStore
from edgeeval.store.runs import StoredRun
from edgeeval.verdict import Assessment, assess, rounds

Due = dict[str, Sequence[int]]
"""By engine key, the positions of the items that are to be answered and labelled."""


class BaselineOverflowError(Exception):
    """An f16 baseline gave logits that are not numbers, so the run must start again with bf16."""


@dataclasses.dataclass(frozen=True)
class Answering:
    """Generates each arm's replies for one command, and has the judge label them.

    `runners` holds this command's arms, by the key that identifies a file with its engine and
    settings. `earlier` holds arms that earlier commands added to the folder. Those get more prompts
    only if their pass is too narrow for the number of candidates. `may_overflow` has the keys of
    the f16 baselines to replace with bf16 if they give NaN.
    """

    store: RunStore
    prompts: Prompts
    runners: Mapping[str, Session | App]
    earlier: Mapping[str, Session]
    judge: Panel
    speeds: Speeds
    observer: Observer
    may_overflow: Collection[str] = ()

    def to_the_end(self) -> None:
        self._ask(dict.fromkeys(self.runners, range(len(self.prompts.keys))))

    def until_settled(self) -> None:
        """Ask round after round until every verdict is settled.

        A round's labels are saved together, so a killed run resumes at the start of a round.
        """
        self._ask({})
        while True:
            stored = self.store.stored()
            assessed = assess(stored)
            if not (due := self._next_round(stored, assessed)):
                return
            with self.observer.task(self._progress(stored, assessed, due)):
                self._ask(due)

    def _next_round(self, stored: StoredRun, assessed: Assessment) -> Due:
        keys = {arm.name: key for arm, key in self.store.arms()}
        own = {name for name, key in keys.items() if key in self.runners}
        going_on = assessed.going_on(own)
        targets = rounds.next_round(stored.arms, stored.rows, going_on)
        due: Due = {}
        for arm in stored.arms:
            key, rows = keys[arm.name], stored.rows[arm.name]
            if arm.name in own or (arm.name in going_on and key in self.earlier):
                target = rounds.TO_THE_END if _is_served_baseline(arm) else targets[arm.name]
                # Two arms of one file share their key, and so their replies.
                due[key] = sorted({*due.get(key, ()), *rounds.due(rows, target)})
        return {key: positions for key, positions in due.items() if positions}

    def _ask(self, due: Due) -> None:
        arms = {key: arm for arm, key in reversed(self.store.arms())}
        for key, positions in due.items():
            runner = self.runners.get(key) or self.earlier[key]
            if isinstance(runner, App):
                self._generate_as_app(arms[key], runner, positions)
            else:
                with closing(runner):
                    self._generate(arms[key], runner, self.prompts.feed, positions)
        new = {(key, position) for key, positions in due.items() for position in positions}
        label_run(self.store, self.judge, self.observer, new=new)
        self.speeds.record_judge(self.judge.info.name, *self.judge.spent)

    def _generate_as_app(self, arm: Arm, app: App, positions: Sequence[int]) -> None:
        """Generate an `app` arm's replies, and store them under the keys that other arms use."""
        with closing(app.session) as session:
            self._generate(arm, session, app.feed, positions)
        made, usual = self.store.replies(session.key), self.prompts.keys
        replies = {usual[n]: app.checked(made[app.feed.keys[n]]) for n in positions}
        self.store.save_replies(app.key, replies)

    def _generate(self, arm: Arm, session: Session, feed: Feed, positions: Sequence[int]) -> None:
        """Generate and save the replies to those of these prompts that have none stored."""
        key, requests = session.key, {feed.keys[n]: feed.requests[n] for n in positions}
        saved = self.store.replies(key)
        todo = [each for each in requests if each not in saved]
        if not todo:
            return
        items = {feed.keys[n]: self.prompts.plan.items[n] for n in positions}
        started, answered = time.monotonic(), []
        made = session.generate([requests[each] for each in todo], feed.stop_ids)
        title = f"Generating {arm.name}"
        with self.observer.task(title, len(requests), len(requests) - len(todo)) as advance:
            for index, completion in made:
                text = completion.text
                if text is None and completion.finish != "too_long":
                    text = feed.decode(completion.ids)
                reply = Reply(text, completion.finish, completion.ids)
                self.store.save_replies(key, {todo[index]: reply})
                if reply.finish == "nan_logits" and key in self.may_overflow:
                    raise BaselineOverflowError
                request = requests[todo[index]]
                read = 0 if reply.finish == "too_long" else len(request.ids) - request.shared
                answered.append(Answered(items[todo[index]], read, len(completion.ids)))
                advance()
        self.speeds.record(arm, answered, time.monotonic() - started)

    def _progress(self, stored: StoredRun, assessed: Assessment, due: Due) -> str:
        """The progress line: the round, the time that is left, and the verdicts so far."""
        arms = {key: arm for arm, key in self.store.arms()}
        rows = {key: stored.rows[arms[key].name] for key in due}
        number = max(rows[key][n].round or 1 for key in due for n in due[key])
        time_left = Estimate()
        for key in due:
            rest = [row for row in rows[key] if not row.finished]
            likely = [row.item for row in rest if (row.round or 1) <= likely_last_round(number)]
            whole = [row.item for row in rest]
            time_left += self.speeds.of_work(arms[key], self.judge.info.name, likely, whole)
        so_far = ", ".join(
            f"{each.candidate} {'unsettled' if each.unsettled else each.verdict}"
            for each in assessed.verdicts
            if each.prompts
        )
        title = f"Round {number} of at most {len(ROUND_PERCENTS)}"
        left = f", {time_left.text()} left" if time_left.most else ""
        return f"{title}{left}. So far: {so_far}" if so_far else title + left


def _is_served_baseline(arm: Arm) -> bool:
    """Whether the arm is a baseline on a one-file server, so must answer every prompt at once."""
    return arm.part == "baseline" and server.runs_one_file(arm.device or "")
