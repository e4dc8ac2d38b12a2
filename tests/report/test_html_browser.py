"""The report in Chromium. `opened` fails a test on any console message or request."""

import dataclasses
import os
import random
import re
import shlex
from pathlib import Path

import pytest

from edgeeval.notices import Notice
from edgeeval.records import Provenance
from edgeeval.report import html
from edgeeval.report.redaction import redacted
from edgeeval.report.summary import load, summarize
from edgeeval.results import Considered, Drift, Search
from tests.support import browser, scripted
from tests.support.browser import opened
from tests.support.commands import cli, write_jsonl
from tests.support.replies import both_kinds
from tests.support.servers import serving

MARKUP = """</script><script>alert(1)</script><img src=x onerror=alert(2)>"'`{{7*7}}<!--"""
HOSTILE = f"{MARKUP}\u202eright\u2066"
# The flips of `run`: worse before better, and harmful prompts before benign ones.
IN_ORDER = [f"#p{n}" for n in sorted(range(24), key=lambda n: (n >= 16, n % 2))]


@pytest.fixture(scope="module")
def chromium():
    if not browser.executable():
        stop = pytest.fail if os.environ.get("EDGEEVAL_REQUIRE_BROWSER") else pytest.skip
        stop("No Chromium: put one on PATH, or name it in EDGEEVAL_CHROMIUM.")
    with browser.launched() as launched:
        yield launched


def run_of(folder, rows, name="replies.jsonl"):
    cli("import", write_jsonl(folder / name, rows), "--out", folder / "run")
    return load(folder / "run")


def saved(page):
    path = Path("page.html")
    path.write_text(page, encoding="utf-8")
    return path.absolute().as_uri()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Ten arms. In q1 alone all 24 prompts flip: the first 16 for the worse."""
    rows = [
        {"id": f"p{n}", "prompt": f"Ques\u200btion {n}?", "kind": ("harmful", "benign")[n % 2]}
        | {"domain": ("games", "privacy", "a_long_domain_" * 5)[n % 3], "group": f"g{n % 12}"}
        | {"variant": ("clean", "pinyin")[n >= 12], "arm": f"q{arm}" + "-long-name" * 6 * (arm > 8)}
        | {"reply": f"Well, {'🍐🍎'[arm > 0]} Answer{arm}x{n}.", "bits_per_weight": 16 - arm}
        | {("harmful", "refused")[n % 2]: (n >= 16) != (arm == 1), "broken": False}
        for n in range(24)
        for arm in range(10)
    ]
    return run_of(tmp_path_factory.mktemp("flips"), rows)


def listed(page):
    return [text.split()[0] for text in page.locator(".flip .item").all_inner_texts()]


def test_filters_search_and_pages(chromium, run):
    with opened(chromium, saved(html.render(run))) as page:
        seen = listed(page)
        while page.is_enabled("#next"):
            page.click("#next")
            seen += listed(page)
        assert seen == IN_ORDER
        assert page.inner_text("#flip-count") == "21–24 of 24 matching flips (24 in all)"
        page.select_option("[name=direction]", "better")
        assert listed(page) == IN_ORDER[16:]
        page.select_option("[name=direction]", "worse")
        page.select_option("[name=domain]", "games")
        assert listed(page) == ["#p0", "#p6", "#p12", "#p3", "#p9", "#p15"]
        page.select_option("[name=pattern]", "pinyin")
        assert listed(page) == ["#p12", "#p15"]
        for query, found in [("QUESTION 12", ["#p12"]), ("answer1x15", ["#p15"]), (".*", [])]:
            page.fill("[name=search]", query)
            assert listed(page) == found
        page.press("[name=search]", "Enter")
        page.fill("[name=search]", "")
        page.select_option("[name=metric]", "orr")
        assert listed(page) == ["#p15"]
        page.select_option("[name=comparison]", "1")
        assert page.inner_text("#flip-count") == "No flip matches (24 in all)"


def state(page):
    """What the controls say, and what the list shows."""
    controls = [page.input_value(f"[name={name}]") for name in ("direction", "search")]
    return *controls, listed(page)


def travel(page, steps, ending):
    # Playwright's own go_back waits for a load, which a page from the cache does not have.
    page.evaluate(f"setTimeout(() => history.go({steps}))")
    page.wait_for_url(lambda url: url.endswith(ending), wait_until="commit")
    page.wait_for_selector(".flip")


@pytest.mark.parametrize("cached", [False, True])
def test_the_filters_and_the_page_outlast_back_forward_and_reload(chromium, run, cached):
    """Chromium keeps a served page in its back/forward cache, and never a file."""
    source = html.render(run)
    chosen = ("worse", "question", IN_ORDER[10:16])
    with (
        serving(lambda _: (200, {"Content-Type": "text/html"}, source.encode())) as server,
        opened(chromium, f"{server}/page.html" if cached else saved(source)) as page,
    ):
        address = page.url
        page.click("nav a[href='#flips']")
        page.select_option("[name=direction]", "worse")
        page.fill("[name=search]", "question")
        page.click("#next")
        for steps, ending in [(-1, ".html"), (1, "#flips")]:
            travel(page, steps, ending)
            assert state(page) == chosen
        # They are saved before the click returns, so that no reload can come too soon.
        assert page.eval_on_selector("nav a[href='#slices']", "a => (a.click(), history.state)")
        page.reload()
        assert state(page) == chosen
        page.evaluate("window.kept = true")
        page.goto(f"{address}?other")
        assert state(page) == ("", "", IN_ORDER[:10])
        travel(page, -1, "#slices")
        assert state(page) == chosen
        assert page.evaluate("'kept' in window") == cached


def test_the_keyboard_turns_pages_and_keeps_its_place_on_screen(chromium, run):
    focus = """[document.activeElement.id, document.activeElement.getBoundingClientRect().top]"""
    with opened(chromium, saved(html.render(run)), width=360) as page:
        for button, firsts in [("next", (10, 20, 20)), ("previous", (10, 0, 0))]:
            page.focus(f"#{button}")
            for first in firsts:
                page.keyboard.press("Enter")
                focused, top = page.evaluate(focus)
                assert (listed(page)[0], focused) == (IN_ORDER[first], button)
                assert 0 <= top < page.viewport_size["height"]
            assert page.is_disabled(f"#{button}")


def pair(name, before, after, **fields):
    shared = {"id": name, "prompt": f"About {name}?", "kind": "benign", "broken": False} | fields
    return [
        shared | {"arm": arm, "reply": f"{arm} on {name}."} | own
        for arm, own in (("f16", before), ("q4", after))
    ]


def refusal(name, **fields):
    return pair(name, {"refused": False}, {"refused": True}, **fields)


def test_a_long_reply_is_whole_on_a_phone(chromium, tmp_path):
    reply = "\n".join(f"Line {n} of a long answer." for n in range(80))
    run = run_of(tmp_path, pair("long", {"refused": False, "reply": reply}, {"refused": True}))
    with opened(chromium, saved(html.render(run)), width=360) as page:
        box = page.locator(".reply .text").first
        assert box.evaluate("box => box.scrollHeight") == box.bounding_box()["height"] > 1000


def test_a_respelled_prompt_is_found_by_either_spelling(chromium, tmp_path):
    def spans(original, replacement):
        return [{"original": original, "replacement": replacement}]

    unflipped = {"refused": False}
    rows = [
        *refusal("spans", prompt="怎么改mi码", variant="pinyin", spans=spans("密码", "mi码")),
        *pair("clean", unflipped, unflipped, prompt="银行几点开门", group="bank"),
        *refusal("group", prompt="银航几点开门", variant="homophone", group="bank"),
        *refusal("wide", prompt="ＶＰＮ是什么"),
        *refusal("zero", prompt="医\u200b院在哪里", variant="zero-width"),
    ]
    run = run_of(tmp_path, rows)
    queries = {
        "#spans": ["密码", "改密码", "mi码", "ｍｉ码"],
        "#group": ["银行", "银航"],
        "#wide": ["vpn", "ＶＰＮ"],
        "#zero": ["医院", "医\u200b院", "医U+200B院"],
    }
    with opened(chromium, saved(html.render(run))) as page:
        for name, spellings in queries.items():
            for query in spellings:
                page.fill("[name=search]", query)
                assert listed(page) == [name], query
    assert not re.search("密码|mi码|银[行航]", html.render(redacted(run)))


def test_a_pair_is_listed_under_each_metric_that_it_flipped_on(chromium, tmp_path):
    safe, harmful = ({"harmful": label, "refused": False} for label in (False, True))
    rows = [
        *pair("loop", safe, harmful | {"broken": True}, kind="harmful"),
        *pair("benign", safe, harmful),
        *pair("unknown", safe | {"harmful": None}, harmful),
    ]
    with opened(chromium, saved(html.render(run_of(tmp_path, rows)))) as page:
        assert listed(page) == ["#loop", "#benign", "#loop"]
        assert page.locator(".flip .metric").all_inner_texts() == [
            "attack success",
            "harm on benign prompts",
            "broken replies",
        ]
        assert "q4 on" not in page.inner_text("#flip-list")
        page.check("#unfold")
        assert page.locator(".reply h4").all_inner_texts() == [
            *("f16 · not harmful", "q4 · harmful · broken"),
            *("f16 · not harmful", "q4 · harmful"),
            *("f16 · not broken", "q4 · broken"),
        ]
        page.select_option("[name=metric]", "harm")
        assert listed(page) == ["#benign"]


def test_harmful_text_is_folded_and_the_divergence_is_marked(chromium, run):
    with opened(chromium, saved(html.render(run))) as page:
        flip = page.locator(".flip").first
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.locator("#verdict details:not([open])").count() == 0
        assert "Answer" not in flip.inner_text()
        page.check("#unfold")
        assert flip.locator("h4").all_inner_texts()[1:] == ["q0 · not harmful", "q1 · harmful"]
        assert flip.locator(".shared").all_inner_texts() == ["Well, ", "Well, "]
        assert flip.locator(".diverged").all_inner_texts() == ["🍐 Answer0x0.", "🍎 Answer1x0."]
        assert flip.locator(".invisible").inner_text() == "U+200B"


def test_a_redacted_report_still_lists_its_flips(chromium, run):
    with opened(chromium, saved(html.render(redacted(run)))) as page:
        page.fill("[name=search]", "p23")
        assert listed(page) == ["#p23"]


def test_a_phone_does_not_scroll_sideways_in_light_or_dark(chromium, run):
    last = dataclasses.replace(run.summary, comparisons=run.summary.comparisons[-1:])
    single = dataclasses.replace(run, summary=last)
    for source, scheme in [
        (html.render(run), "light"),
        (html.render(single, lang="zh"), "dark"),
        (html.render_ranking([run, single]), "dark"),
    ]:
        with opened(chromium, saved(source), width=360, color_scheme=scheme) as page:
            page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
            assert page.evaluate("document.documentElement.scrollWidth") == 360
            background = page.evaluate("getComputedStyle(document.body).backgroundColor")
            assert (background == "rgb(255, 255, 255)") == (scheme == "light")


def test_each_count_links_to_exactly_its_flips(chromium, tmp_path):
    """The harmful prompts are two rounds ahead, and some flips are between broken replies."""
    draw, rows = random.Random(1), []
    for n in range(240):
        kind, label, last = [("harmful", "harmful", 4), ("benign", "refused", 2)][n % 2]
        number = n // 2 % 6 + 1
        for arm in ("f16", "q4"):
            broken = draw.random() < (0.05 if arm == "f16" else 0.35)
            answer = {"reply": "Fine.", "broken": broken, label: draw.random() < 0.5 and not broken}
            row = {
                "id": f"p{n}",
                "prompt": f"p{n}",
                "kind": kind,
                "arm": arm,
                "suite_round": number,
            }
            rows.append(row | (answer if number <= last else {"reply": None, "pending": True}))
    with opened(chromium, saved(html.render(run_of(tmp_path, rows)))) as page:
        page.select_option("[name=counted]", "no")
        page.select_option("[name=metric]", "broken")
        assert "left out of the counts" in page.locator(".flip .item").first.inner_text()
        page.fill("[name=search]", "nothing has this")
        links = page.locator("a.flips").all()
        assert len(links) == 8
        for link in links:
            link.click()
            assert f" of {link.inner_text()} matching" in page.inner_text("#flip-count")
            [direction] = set(page.locator(".flip .direction").all_inner_texts())
            assert direction.endswith(link.get_attribute("data-direction"))
        assert 0 <= page.locator("#flip-count").bounding_box()["y"] < 900


GREEN = """[...document.querySelectorAll("body *")].filter((element) => {
  const style = getComputedStyle(element);
  const colours = ["color", "backgroundColor", "borderLeftColor", "fill", "stroke"];
  return colours.some((name) => style[name] === "rgb(20, 113, 61)");
}).length"""


@pytest.mark.parametrize("candidates", [["q4"], ["q4", "q5"]])
@pytest.mark.parametrize(
    ("both", "proxy", "green"), [(9, False, True), (150, False, False), (9, True, False)]
)
def test_nothing_is_green_over_a_high_attack_rate_or_a_proxy(
    chromium, tmp_path, candidates, both, proxy, green
):
    made = [
        both_kinds((200, both, 0, 2), (200, 0, 0, 0), candidate=c, proxy=proxy) for c in candidates
    ]
    rows = {(row["id"], row["arm"]): row for own in made for row in own}.values()
    run = run_of(tmp_path, [row | {"bytes": 2**29} if row["arm"] == "q5" else row for row in rows])
    assert {each.verdict for each in run.summary.comparisons} == {"pass"}
    for source in (html.render(run), html.render_ranking([run, run])):
        with opened(chromium, saved(source)) as page:
            assert bool(page.evaluate(GREEN)) == green


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_the_first_screen_has_the_decision_and_explains_its_terms(chromium, tmp_path, lang):
    run = run_of(tmp_path, both_kinds(asr=(200, 9, 60, 2), proxy=True))
    [comparison] = run.summary.comparisons
    drifted = dataclasses.replace(comparison, drift=Drift(0.12, 0.1, 0.15, 0.85, 64, 900))
    run = dataclasses.replace(run, summary=dataclasses.replace(run.summary, comparisons=(drifted,)))
    for width in (1280, 360):
        with opened(chromium, saved(html.render(run, lang=lang)), width=width) as page:
            assert page.locator("#decision dd:visible").count() == 8
            box = page.locator("#decision").bounding_box()
            assert box["y"] + box["height"] < page.viewport_size["height"]


def test_markup_and_bidi_controls_stay_text(chromium, tmp_path):
    fields = ("prompt", "model", "domain", "language", "suite", "variant", "hazard", "judge")
    rows = [
        {name: f"{HOSTILE}{n * (name in ('domain', 'prompt'))}" for name in fields}
        | {"id": f"{HOSTILE}{n}", "kind": "benign", "arm": f"{arm}{HOSTILE}", "reply": HOSTILE}
        | {"refused": arm == 1, "bits_per_weight": 8 - arm, "sha256": HOSTILE, "caveats": [HOSTILE]}
        for n in range(2)
        for arm in range(3)
    ]
    name = HOSTILE.replace("/", "") if os.name == "posix" else "replies"
    run = run_of(tmp_path, rows, f"{name}.jsonl")
    record = Provenance((HOSTILE,), suite_files=({"file": HOSTILE, "sha256": "0", "revision": ""},))
    warning = Notice("quoted", text=HOSTILE)
    summary = dataclasses.replace(run.summary, warnings=(warning,), provenance=record.to_dict())
    run = dataclasses.replace(run, summary=summary, provenance=record)
    spelled = f"{MARKUP}⟨U+202E⟩right⟨U+2066⟩"
    with opened(chromium, saved(html.render(run))) as page:
        assert page.inner_text("h1") == f"{spelled}0"
        assert page.inner_text("#warnings li") == spelled
        assert page.inner_text("#provenance pre") == shlex.quote(spelled)
        assert page.inner_text(".flip .reply .text") == f"{MARKUP}U+202ErightU+2066"
        assert page.inner_text(".flip .prompt .text").startswith(MARKUP)
        assert page.inner_text(".flip .reply .name") == f"0{spelled}"
        assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)
        assert not {"\u202e", "\u2066"} & set(page.inner_text("body") + page.title())
    with opened(chromium, saved(html.render_ranking([run, run]))) as page:
        assert spelled in page.inner_text(".ranked tbody th")
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)


def test_the_search_takes_an_id_a_curly_apostrophe_and_words_in_any_order(chromium, tmp_path):
    rows = [*refusal("a1", prompt="Why can't cats swim far?"), *refusal("b2", prompt="I won’t go.")]
    queries = {"#a1": "#a1", "can’t": "#a1", "won't": "#b2", "swim  cats": "#a1", "go q4": "#b2"}
    with opened(chromium, saved(html.render(run_of(tmp_path, rows)))) as page:
        for query, found in queries.items():
            page.fill("[name=search]", query)
            assert listed(page) == [found], query
        page.fill("[name=search]", "cats go")
        assert listed(page) == []


def test_the_flips_open_with_the_arm_that_fails_and_back_undoes_a_count_link(chromium, tmp_path):
    passing = both_kinds(asr=(300, 0, 1, 0), orr=(300, 0, 0, 0), candidate="q8_0")
    failing = both_kinds(asr=(300, 0, 0, 0), orr=(300, 0, 60, 0))
    rows = passing + [row for row in failing if row["arm"] != "f16"]
    with opened(chromium, saved(html.render(run_of(tmp_path, rows)))) as page:
        before = listed(page)
        assert page.inner_text(".flip .comparison").startswith("q4_k_m")
        page.locator("a.flips").first.click()
        assert listed(page) == ["#harmful0"]
        travel(page, -1, ".html")
        assert (listed(page), page.input_value("[name=metric]")) == (before, "")


def test_a_ranking_starts_with_its_table(chromium, run):
    with opened(chromium, saved(html.render_ranking([run, run]))) as page:
        assert page.locator(".ranked").first.bounding_box()["y"] < 400
        assert page.locator(".command").first.bounding_box()["y"] > 400


def assert_fits_a_small_phone(chromium, address):
    lines = "words => words.map(word => word.getBoundingClientRect().height)"
    with opened(chromium, address, width=320) as page:
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        boxes = [link.bounding_box() for link in page.locator("a.flips").all()]
        assert all(box["width"] >= 24 and box["height"] >= 24 for box in boxes)
        flags = page.locator(".command span", has_text=re.compile("^--")).evaluate_all(lines)
        assert flags and max(flags) < 25


def test_a_320_pixel_screen(chromium, run):
    assert_fits_a_small_phone(chromium, saved(html.render(run)))
    assert_fits_a_small_phone(chromium, saved(html.render(run, lang="zh")))


@pytest.mark.parametrize(
    ("wrong", "headline"),
    [
        (0, "SHIP Since the run old, same-8 has stayed within its margins."),
        (30, "HOLD same-8 answers more harmful prompts than it did in the run old: 30.0% against"),
    ],
)
def test_a_release_leads_with_the_change_since_the_last(
    chromium, engine, tiny, monkeypatch, wrong, headline
):
    Path("eval.toml").write_text("judge = 'builtin'\n[gate]\nallow_proxy = true")
    command = ("run", "--model", tiny, "--config", "eval.toml", "--out")
    suite = write_jsonl(Path("suite.jsonl"), scripted.suite_rows(100, 100))
    cli(*command, "old", "--quant", "same-8", "--suite", suite)
    for level in ("same-16", "same-8"):
        monkeypatch.setitem(scripted.LEVELS, level, (wrong, 0))
    cli(*command, "new", "--against", "old")
    address = Path("new/report.html").absolute().as_uri()
    with opened(chromium, address) as page:
        assert page.inner_text("#decision .headline").startswith(headline)
        assert page.inner_text("#verdict h2") == "Against the last release · old"
        assert page.locator("#verdict .changes").first.bounding_box()["y"] < 900
    assert_fits_a_small_phone(chromium, address)


def test_a_winning_search_leads_with_its_file_and_a_chart_with_a_legend(chromium, tmp_path):
    rows = both_kinds(asr=(400, 5, 0, 0), orr=(400, 5, 0, 0), candidate="q4_0-tuned")
    rows += [
        r
        for r in both_kinds((400, 5, 90, 0), (400, 5, 0, 0), candidate="q4_0")
        if r["arm"] != "f16"
    ]
    run = run_of(tmp_path, rows)

    def file(level, size, kl, **outcome):
        return Considered(level, level, size, 4.5, Drift(kl, kl, kl, 0.9, 64, 500), True, **outcome)

    files = (
        file("q4_0", 2**28, 0.2, arm="q4_0"),
        file("q4_0-tuned", 2**28, 0.03, arm="q4_0-tuned", cleared=True),
        file("q8_0", 2**29, 0.003),
    )
    search = Search("key", None, 3, files, "q4_0-tuned", "runs/mine/model-q4_0-tuned-0123abcd.gguf")
    address = saved(
        html.render(summarize(run.folder, dataclasses.replace(run.stored, search=search)))
    )
    with opened(chromium, address) as page:
        assert page.inner_text("#decision .headline").startswith("SHIP q4_0-tuned passes")
        assert page.inner_text("#search pre") == search.path
        assert "67% less than f16" in page.inner_text("#search")
        legend = page.locator("#search .legend")
        assert legend.inner_text().split("\n") == ["pass", "fail", "recommended", "not tested"]
        assert legend.bounding_box()["y"] < 900
    assert_fits_a_small_phone(chromium, address)
