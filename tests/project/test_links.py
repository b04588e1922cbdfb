"""Every relative link in the docs leads to a file and a heading that exist. This needs no rendering."""

import json
import re
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt
from ruamel.yaml import YAML

ROOT = Path(__file__).parents[2]
NBS = ROOT / "nbs"
PAGES = sorted(
    path for kind in ("ipynb", "qmd") for path in NBS.rglob(f"*.{kind}") if ".ipynb_checkpoints" not in path.parts
)


def markdown_of(path):
    if path.suffix != ".ipynb":
        return re.sub(r"\A---\n.*?\n---\n", "", path.read_text("utf-8"), flags=re.DOTALL)
    texts = []
    for cell in json.loads(path.read_bytes())["cells"]:
        if cell["cell_type"] == "markdown":
            texts.append(cell["source"])
        texts += [output.get("data", {}).get("text/markdown", "") for output in cell.get("outputs", [])]
    return "\n\n".join(map("".join, texts))


@cache
def tokens_of(path):
    without_maths = re.sub(r"\$\$.+?\$\$", "", markdown_of(path), flags=re.DOTALL)
    return MarkdownIt().enable("table").parse(without_maths)


def identifier(heading):
    """The anchor that pandoc gives a heading."""
    words = re.sub(r"[^\w\s.-]", "", heading.lower()).split()
    return re.sub(r"^[\W\d_]+", "", "-".join(words)) or "section"


@cache
def anchors_of(path):
    tokens, anchors = tokens_of(path), set(re.findall(r"\{#([\w.-]+)[^}]*\}", markdown_of(path)))
    for opening, inline in pairwise(tokens):
        is_section = opening.type == "heading_open" and opening.tag != "h1"  # the title has no anchor
        if is_section and "{#" not in inline.content:
            name = identifier("".join(child.content for child in inline.children).partition(" {.")[0])
            repeats = (f"{name}-{count}" for count in range(1, len(anchors) + 2))
            anchors.add(next(anchor for anchor in (name, *repeats) if anchor not in anchors))
    return anchors


def broken_links(path, within):
    inlines = [child for token in tokens_of(path) for child in token.children or ()]
    targets = [inline.attrs.get("href") or inline.attrs.get("src") for inline in inlines]
    broken = []
    for target in filter(None, targets):
        url = urlsplit(unquote(target))
        if url.scheme:
            continue
        file = (path.parent / url.path).resolve() if url.path else path
        is_there = file.exists() and file.is_relative_to(within)
        if not is_there or (url.fragment and url.fragment not in anchors_of(file)):
            broken.append(target)
    return broken


def test_the_links_of_the_site_lead_to_its_own_files_and_headings():
    assert [f"{page.relative_to(NBS)}: {link}" for page in PAGES for link in broken_links(page, NBS.resolve())] == []


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_the_links_at_the_root_lead_to_files_and_headings(name):
    assert broken_links(ROOT / name, ROOT.resolve()) == []


def test_a_broken_link_is_noticed(tmp_path):
    site = tmp_path.resolve() / "site"
    site.mkdir()
    (tmp_path / "outside.md").touch()
    cells = ["# Title", "## 2. Viterbi's `best_path`", "## Twice", "## Twice", "## Named {#mine}", "```\n# Code\n```"]
    notebook = {"cells": [{"cell_type": "markdown", "source": [cell]} for cell in cells]}
    (site / "a.ipynb").write_text(json.dumps(notebook))
    good = ["a.ipynb", "a.ipynb#viterbis-best_path", "a.ipynb#twice-1", "a.ipynb#mine", "#here"]
    bad = ["b.ipynb", "a.ipynb#title", "a.ipynb#named", "a.ipynb#code", "a.ipynb#twice-2", "#there", "../outside.md"]
    links = "\n".join(f"| [link]({target}) |" for target in good + bad)
    (site / "page.qmd").write_text(f"## Here\n\n| Links |\n| - |\n{links}\n\n![](none.png) `[code](c.ipynb)`")
    assert broken_links(site / "page.qmd", site) == [*bad, "none.png"]


def in_sidebar(item):
    if isinstance(item, list):
        return [page for each in item for page in in_sidebar(each)]
    if isinstance(item, dict):
        return in_sidebar(item.get("contents") or item["href"])
    return sorted(NBS.glob(item)) or [item]


WEBSITE = YAML(typ="safe").load(ROOT / "_quarto.yml")["website"]
*SOURCE_SIDEBARS, MANUAL_SIDEBAR = map(in_sidebar, WEBSITE["sidebar"])
SOURCE_STARTS = [pages[0] for pages in SOURCE_SIDEBARS]


def test_the_sidebars_list_every_page_once_but_for_the_experiments():
    listed = [page for page in MANUAL_SIDEBAR if page not in SOURCE_STARTS]
    listed += [page for pages in SOURCE_SIDEBARS for page in pages]
    expected = [page for page in PAGES if not page.is_relative_to(NBS / "experiments")]
    assert sorted(map(str, listed)) == sorted(map(str, expected))


def test_the_manual_and_the_navbar_lead_to_each_part_of_the_source():
    manual, source = WEBSITE["navbar"]["left"]
    assert in_sidebar([manual, *source["menu"]]) == [MANUAL_SIDEBAR[0], *SOURCE_STARTS]
    assert [page for page in MANUAL_SIDEBAR if page in SOURCE_STARTS] == SOURCE_STARTS
