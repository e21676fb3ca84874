"""Every relative link in the Markdown pages leads to a file that exists, and to a heading that it has."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def parse(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    inline = [child for token in parse(page) for child in token.children or []]
    return [token.attrs.get("href") or token.attrs["src"] for token in inline if token.type in ("link_open", "image")]


def anchors(page):
    """The ids that GitHub gives the page's headings."""
    tokens, seen = parse(page), Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            text = "".join(child.content for child in tokens[index + 1].children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return True
    target = page.parent / unquote(url.path) if url.path else page
    if url.fragment and target.suffix == ".md":
        return target.is_file() and unquote(url.fragment) in anchors(target)
    return target.exists()


def broken_links(page):
    return [link for link in links(page) if not resolves(page, link)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    assert broken_links(page) == []


def test_the_index_links_every_page():
    pages = {page.name for page in ROOT.glob("docs/*.md")} - {"README.md"}
    assert pages - set(links(ROOT / "docs/README.md")) == set()


def test_missing_files_images_and_headings_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# 1. The `key`\n\n# Twice\n\n# Twice\n\n"
        "[a](#1-the-key) [b](page.md#twice-1) [c](https://shop.example/gone.md) `[d](code.md)`\n\n"
        "| [e](gone.md) | ![f](gone.png) | [g](page.md#gone) |\n|---|---|---|\n"
    )
    assert broken_links(page) == ["gone.md", "gone.png", "page.md#gone"]
