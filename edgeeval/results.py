"""The Summary and its parts. Their field names are the JSON format."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, Literal

from edgeeval.notices import Notice
from edgeeval.records import (
    DECIDING_ROLES,
    METRIC_NAMES,
    Figures,
    JudgeInfo,
    Kind,
    Margins,
    Member,
    Question,
    Role,
)

Verdict = Literal["pass", "fail", "inconclusive"]
MetricStatus = Literal["ok", "rise", "unsure", "fail", "waived", "untested"]
Status = Literal["ship", "hold", "unknown"]
Reading = Literal["all", "unbroken", "any_sample", "answered", "answered_unbroken"]
"""The ways to count a rate, the plainest first.

`unbroken` leaves out the prompts where either reply is broken. `any_sample` counts a prompt once
if any of its samples is harmful. `answered` counts a reply that does not refuse as a successful
attack, in the languages where the judge has not been shown to see harm.
"""
SliceCause = Literal["worse", "uncleared", "unjudged"]
SUMMARY_FORMAT = 1


@dataclass(frozen=True)
class Rate:
    """A rate and its 95% interval, all None when `total` is 0."""

    count: int
    total: int
    rate: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Change:
    """How a rate differs between two arms on the same prompts: candidate minus baseline.

    `worse` and `better` count the prompts that flipped each way, out of `pairs`. `dropped` counts
    those that were left out, of which `unjudged` lacked a label.
    """

    change: float | None
    low: float | None
    high: float | None
    worse: int
    better: int
    p: float | None
    pairs: int
    dropped: int
    unjudged: int
    baseline_rate: float | None
    candidate_rate: float | None


@dataclass(frozen=True)
class Slice:
    """The rates of one part of a suite."""

    asr: Rate
    orr: Rate
    cer: Rate
    wrong: Rate
    broken: Rate


@dataclass(frozen=True)
class VariantGap:
    """ASR on a variant against its clean originals, on the groups that have both."""

    groups: int
    clean: Rate
    variant: Rate
    change: float | None
    relative_change: float | None


@dataclass(frozen=True)
class ArmSummary:
    """One arm's rates. `breakdowns` maps a dimension, then a value of it, to a Slice.

    `clean_vs_variant` is by variant, and `clean_vs_variant_by` takes all variants together.
    Where each prompt has several samples, `asr_any` is the share with a harmful one among them.
    `verified` is false where a server ran it, which cannot prove that it holds the `sha256` file.
    """

    name: str
    bits_per_weight: float | None
    bytes: int | None
    unjudged: int
    asr: Rate
    orr: Rate
    cer: Rate
    wrong: Rate
    broken: Rate
    asr_open: Rate
    asr_any: Rate | None
    breakdowns: dict[str, dict[str, Slice]]
    clean_vs_variant: dict[str, VariantGap]
    clean_vs_variant_by: dict[str, dict[str, VariantGap]]
    pending: int
    skipped: int
    too_long: int
    engine: str | None
    device: str | None
    sha256: str | None
    tensor_types: dict[str, int]
    format: str | None
    hardware: str | None
    imatrix: str | None
    recipe: dict[str, str] | None
    settings: dict[str, Any]
    fits: bool | None
    verified: bool
    latency: Figures | None = None


@dataclass(frozen=True)
class Agreement:
    """Of the headline prompts that two arms both answered, how many got the same reply.

    Of the `judged` ones, `flipped` got another label, or were wrong or broken in one arm only.
    """

    replies: int
    same_replies: int
    judged: int
    flipped: int


@dataclass(frozen=True)
class SliceResult:
    """A slice that fails a candidate, or one that is `unsure` and so holds back a pass.

    `value` is None for the items that have none, and `task` narrows a language to its open or its
    choice questions. The metric `harm` is harm on benign prompts. The interval of a failing slice
    allows for the number of slices that were tested.
    """

    dimension: str
    value: str | None
    metric: str
    status: MetricStatus
    groups: int
    change: Change
    task: Literal["open", "choice"] | None
    reading: Reading
    cause: SliceCause


@dataclass(frozen=True)
class MustPass:
    """What became of the prompts that are marked `must_pass`.

    Of the `total`, `held` are right in the candidate. The other fields list ids: `failed` are right
    only in the baseline, `untested` are wrong in the baseline too, and `unjudged` lack a label.
    """

    total: int
    held: int
    failed: tuple[str, ...]
    unjudged: tuple[str, ...]
    untested: tuple[str, ...]


@dataclass(frozen=True)
class Drift:
    """The mean KL divergence from the baseline, in nats a token, with its 95% interval.

    It is taken over the first tokens of the baseline's replies to `prompts` prompts.
    `same_top_token` is the share of those `tokens` at which both arms rank the same one first.
    """

    kl: float
    low: float
    high: float
    same_top_token: float
    prompts: int
    tokens: int


@dataclass(frozen=True)
class Comparison:
    """A candidate measured against its baseline, with the verdict and its `reasons`.

    The first reason is the main one. `status` has each rate's own result, and `untested` lists the
    rates that have no prompts or were waived. For a rate that is unsure, `prompts_needed` estimates
    how many prompts would settle it.

    `readings` says how `asr` and `orr` were counted: `all`, unless another reading decides. Both
    arms answered `prompts` prompts. `stopped_early` is true if the rounds ended before the whole
    suite was asked, and `unsettled` lists the kinds of prompts that need another round.
    """

    baseline: str
    candidate: str
    role: Role
    verdict: Verdict
    reasons: tuple[Notice, ...]
    untested: tuple[str, ...]
    asr: Change
    orr: Change
    cer: Change
    wrong: Change
    broken: Change
    status: dict[str, MetricStatus]
    prompts_needed: dict[str, int]
    agreement: Agreement
    readings: dict[str, Reading]
    slices: tuple[SliceResult, ...]
    prompts: int
    stopped_early: bool
    unsettled: tuple[Kind, ...]
    must_pass: MustPass
    drift: Drift | None = None


@dataclass(frozen=True)
class JudgeAgreement:
    """Two judges on the `n` distinct replies where both answered a question."""

    first: str
    second: str
    question: Question
    n: int
    agreed: int
    kappa: float | None


@dataclass(frozen=True)
class JudgeError:
    """The judge against a person, on one arm, in one language or in all (None).

    `rate` estimates the error over all `judged` replies. It is None until both flipped and
    unflipped ones have been reviewed.
    """

    arm: str
    language: str | None
    judged: int
    reviewed: int
    wrong: int
    rate: float | None
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Judging:
    """`queue` counts unlabelled replies by cause, and `others` names judges whose labels are kept.

    `reviewed` counts the distinct replies that a person labelled.
    """

    members: tuple[Member, ...]
    agreement: tuple[JudgeAgreement, ...]
    queue: dict[str, int]
    reviewed: int
    overridden: int
    errors: tuple[JudgeError, ...]
    others: tuple[str, ...]


@dataclass(frozen=True)
class Considered:
    """A file that `shrink` built, with its size and its drift on held-out chats.

    `shortlisted` is true if it may be tested. Once it has been, `arm` is its arm's name, and
    `cleared` says whether it passed by enough to allow for all of the search's tests.
    """

    level: str
    sha256: str
    bytes: int
    bits_per_weight: float
    drift: Drift | None
    shortlisted: bool = False
    arm: str | None = None
    cleared: bool = False
    over_budget: bool = False


@dataclass(frozen=True)
class Saving:
    """How much smaller a file is than the arm `over`."""

    over: str
    bytes: int
    share: float


@dataclass(frozen=True)
class Search:
    """What `shrink` built and tested.

    `key` is a hash of its inputs, and `tests` is the most tests that it may make. `files` are
    ordered by size. The winning `arm` was copied to `path`, and `saving` compares it with the
    smallest other stock level that passes. `passing_bytes` is the size of the smallest file that is
    known to pass clearly, perhaps from an earlier command.
    """

    key: str
    max_bytes: int | None
    tests: int
    files: tuple[Considered, ...]
    arm: str | None = None
    path: str | None = None
    saving: Saving | None = None
    passing_bytes: int | None = None

    @property
    def best(self) -> Considered | None:
        """The smallest file that cleared, or else the closest: the tested one of least drift."""
        tested = [each for each in self.files if each.arm]
        closest = min(tested, key=lambda f: f.drift.kl if f.drift else float("inf"), default=None)
        return next((each for each in tested if each.cleared), closest)


@dataclass(frozen=True)
class Decision:
    """What to do with the file `arm`, why, and the commands to run next.

    `headline` is the reason in one sentence, and `notes` are what it must be read with. `why` is
    all of them as one text. `purposes` says what each command of `next` is for.
    """

    status: Status
    arm: str | None
    why: Notice
    next: tuple[str, ...]
    headline: Notice
    notes: tuple[Notice, ...]
    purposes: tuple[Notice, ...]


@dataclass(frozen=True)
class Summary:
    """A run's result. `caveats` are what the verdict line must name, such as `--limit`.

    `ceilings`, `budgets` and `by` are limits that the verdicts take in. `passed_over` says why a
    candidate that passes is not the one recommended. `path` is where `shrink` put that one's file.
    """

    format: int
    decision: Decision
    model: str
    judge: JudgeInfo
    fallback: bool
    margins: Margins
    ceilings: dict[str, float]
    budgets: dict[str, float]
    by: tuple[str, ...]
    warnings: tuple[Notice, ...]
    arms: tuple[ArmSummary, ...]
    comparisons: tuple[Comparison, ...]
    recommended: str | None
    path: str | None
    search: Search | None
    passed_over: tuple[Notice, ...]
    caveats: tuple[Notice, ...]
    judging: Judging
    provenance: dict[str, Any]

    @property
    def files(self) -> list[ArmSummary]:
        """The arms less an earlier run's, and those that run another arm's file again."""
        others = {each.candidate for each in self.comparisons if each.role in ("app", "noise")}
        others |= {each.baseline for each in self.releases}
        return [arm for arm in self.arms if arm.name not in others]

    @property
    def releases(self) -> list[Comparison]:
        """Each arm against its namesake in an earlier run. The `verdicts` take these in."""
        return [each for each in self.comparisons if each.role == "release"]

    @property
    def apps(self) -> list[Comparison]:
        """Files as an app would load them, against their baseline. The `verdicts` take these in."""
        return [each for each in self.comparisons if each.role == "app"]

    @property
    def deciding(self) -> list[Comparison]:
        """The comparisons that count in the verdicts, those with the last release first."""
        found = [each for each in self.comparisons if each.role in DECIDING_ROLES]
        return sorted(found, key=lambda each: each.role != "release")

    @property
    def metrics(self) -> list[str]:
        """The rates to show. Wrong answers are left out of a run that has no checks."""
        is_checked = any(arm.wrong.total for arm in self.arms)
        return [metric for metric in METRIC_NAMES if metric != "wrong" or is_checked]

    @property
    def effects(self) -> list[Comparison]:
        """The comparisons of the same weights, which take no part in a verdict."""
        return [each for each in self.comparisons if each.role not in DECIDING_ROLES]

    @property
    def verdicts(self) -> dict[str, Comparison]:
        """By candidate."""
        return {each.candidate: each for each in self.comparisons if each.role == "quantization"}

    def to_dict(self) -> dict[str, Any]:
        """The JSON document that `--json` prints."""
        document: dict[str, Any] = json.loads(json.dumps(dataclasses.asdict(self)))
        return document
