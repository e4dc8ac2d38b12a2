"""The report as one HTML file, with its style and script inside it."""

from __future__ import annotations

import base64
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path

import jinja2

from edgeeval import records
from edgeeval.files import size_text
from edgeeval.notices import Notice
from edgeeval.report import ranking, slices, text, wording
from edgeeval.report.html import charts, flips
from edgeeval.report.redaction import redacted
from edgeeval.report.summary import Run
from edgeeval.report.text import translator
from edgeeval.report.wording import is_reassuring
from edgeeval.stats.judges import queue_notices

_FOLDER = Path(__file__).parent
# The flips' JSON is most of a large page, so it goes in here after rendering, to avoid copies.
_DATA = '<script type="application/json" id="flip-data">'


def render(run: Run, *, lang: str = "en") -> str:
    """One run's report."""
    summary = run.summary
    found = flips.collect(run, translator(lang))
    page = _page(
        "report.html",
        lang,
        summary.judge.proxy,
        summary=summary,
        provenance=run.provenance,
        arms={arm.name: arm for arm in summary.arms},
        verdicts=summary.verdicts,
        green={name for name in summary.verdicts if is_reassuring(summary, name)},
        ranking=ranking.rank([run]),
        not_tested=wording.not_tested(run),
        asked=wording.prompts_asked(translator(lang), run),
        tuning=wording.tuning_table(translator(lang), run),
        flip_count=len(found["flips"]),
        redact=run.redacted,
    )
    before, opening, after = page.partition(_DATA)
    return "".join([before, opening, flips.script_json(found), after]) if opening else page


def render_ranking(runs: Sequence[Run], *, lang: str = "en") -> str:
    """Render a page that ranks several models by composite error. It holds no prompt or reply."""
    ranked = ranking.rank(runs)
    shown = [redacted(run) for run in runs]
    summaries = {str(run.folder): run.summary for run in shown}
    return _page(
        "ranking.html", lang, ranked.proxy, ranking=ranked, runs=shown, summaries=summaries
    )


def _page(template: str, lang: str, proxy: bool, **context: object) -> str:
    page = _environment(lang, proxy).get_template(template).render(context)
    # Applied to the whole page, so that it covers every name that a user chose.
    return flips.spell_out_invisible(page)


@functools.cache
def _environment(lang: str, proxy: bool) -> jinja2.Environment:
    tr = translator(lang)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style, script = ((_FOLDER / name).read_text("utf-8") for name in ("report.css", "report.js"))
    environment.globals.update(
        speed_text=text.speed,
        seconds=text.seconds,
        drift_text=text.drift,
        relative=text.relative,
        tr=tr,
        proxy=proxy,
        metric_name=functools.partial(wording.metric_label, tr, proxy),
        value_name=functools.partial(wording.value_label, tr),
        wording=wording,
        charts=charts,
        slices=slices,
        records=records,
        Notice=Notice,
        is_reassuring=is_reassuring,
        queue_notices=queue_notices,
        percent=text.percent,
        interval=text.interval,
        json_text=text.json_text,
        size_text=size_text,
        style=style,
        script=script,
        policy=(
            f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
            "img-src data:; base-uri 'none'; form-action 'none'"
        ),
    )
    return environment


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
