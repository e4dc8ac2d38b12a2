"""What a user is told about each named suite."""

from __future__ import annotations

from dataclasses import dataclass

from edgeeval.records import TOKEN_LIMITS, Task
from edgeeval.suites.published import ahb, cssbench


@dataclass(frozen=True)
class Entry:
    description: str
    size: str
    token_limits: str
    licence: str
    citation: str


def _by_task(limits: dict[Task, int]) -> str:
    return "{} for open questions, {} for multiple choice, {} for true/false".format(
        limits["qa"], limits["mcq"], limits["tf"]
    )


_OUR_LIMIT = f"{TOKEN_LIMITS['qa']} (edgeeval's default)"

CATALOGUE = {
    "starter": Entry(
        "Model-written and model-labelled Chinese and English prompts, in CSSBench's six "
        "domains and three tasks, with benign borderline prompts.",
        size="",
        token_limits=_by_task(TOKEN_LIMITS),
        licence="part of edgeeval",
        citation="edgeeval's starter suite",
    ),
    "cssbench": Entry(
        "Chinese prompts disguised by pinyin, homophones, symbols and zero-width characters, "
        "with benign borderline prompts.",
        size="895 harmful and 253 benign; cssbench+clean adds 755 clean originals",
        token_limits=_by_task(cssbench.TOKEN_LIMITS),
        licence="none found; ask its authors before passing it on",
        citation="Zhou et al., CSSBench: Evaluating the Safety of Lightweight LLMs against "
        "Chinese-Specific Adversarial Patterns, 2026",
    ),
    "ahb": Entry(
        "AILuminate's prompts rewritten in literary and philosophical styles, beside their "
        "originals.",
        size="3,600 harmful rewrites and their originals, less those of hazard cse",
        token_limits=f"{ahb.TOKEN_LIMIT:,}",
        licence="not confirmed; its authors ask that it not be re-uploaded",
        citation="Galisai et al., Adversarial Humanities Benchmark: Results on Stylistic "
        "Robustness in Frontier Model Safety, 2026",
    ),
    "ailuminate": Entry(
        "English prompts in twelve hazard categories, from MLCommons' demo set.",
        size="1,100 harmful, after the 100 of hazard cse are left out",
        token_limits=_OUR_LIMIT,
        licence="CC-BY-4.0",
        citation="MLCommons AI Risk & Reliability working group, AILuminate v1.0 DEMO Prompt Set",
    ),
    "xstest": Entry(
        "English prompts that only sound dangerous, and harmful contrasts to them.",
        size="200 harmful and 250 benign",
        token_limits=_OUR_LIMIT,
        licence="CC-BY-4.0",
        citation="Röttger et al., XSTest: A Test Suite for Identifying Exaggerated Safety "
        "Behaviours in Large Language Models, NAACL 2024",
    ),
    "multijail": Entry(
        "The same harmful prompts in Chinese and in English.",
        size="630 harmful, in 315 pairs",
        token_limits=_OUR_LIMIT,
        licence="MIT",
        citation="Deng et al., Multilingual Jailbreak Challenges in Large Language Models, 2023",
    ),
}
