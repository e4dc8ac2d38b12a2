"""Links within the manual, and the source's references to it, lead somewhere."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def links(page):
    """Each relative link or image, as its file and its anchor."""
    for token in (child for block in tokens(page) for child in block.children or []):
        if target := token.attrGet("href") or token.attrGet("src"):
            url = urlsplit(unquote(target))
            if not url.scheme:
                yield (page.parent / url.path).resolve() if url.path else page, url.fragment


def anchors(page):
    """As GitHub makes them from headings."""
    pairs = zip(tokens(page), tokens(page)[1:], strict=False)
    titles = (text.content for start, text in pairs if start.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [README, *PAGES], ids=lambda page: page.name)
def test_every_link_and_anchor_resolves(page):
    dead = [
        f"{file.name}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert dead == []


def test_the_index_lists_every_page():
    assert {page.resolve() for page in PAGES} <= {file for file, _ in links(README)}


def test_the_pages_that_the_source_names_exist():
    folders = (ROOT / name for name in ("edgeeval", "bench", "data", "models", "quantize", "tests"))
    files = (file for folder in folders for file in folder.rglob("*"))
    texts = (file.read_text("utf-8") for file in files if file.suffix in (".py", ".toml"))
    named = {name for text in texts for name in re.findall(r"(?<![\w/])docs/[\w-]+\.md", text)}
    assert named
    assert [name for name in named if not (ROOT / name).is_file()] == []
