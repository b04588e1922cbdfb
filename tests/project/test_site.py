"""The rendered site, as `make docs` or `make check-docs` leaves it in _docs. Each check is also shown a bad page."""

import heapq
import inspect
import json
import os
import re
import shutil
from contextlib import contextmanager
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import unquote, urlsplit

import lxml.html
import pytest

import dpmask_nb as dp

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PHONE, LAPTOP = {"width": 375, "height": 700}, {"width": 1280, "height": 800}
LEAST_PROSE = 300  # characters, on a page that is not empty


@pytest.fixture(scope="module")
def site():
    if not (ROOT / "_docs/index.html").exists():
        pytest.skip("needs the rendered site: run make check-docs")
    return ROOT / "_docs"


def pages_of(site):
    return sorted(page for page in site.rglob("*.html") if "site_libs" not in page.parts)


def faults(site, check):
    return [f"{page.relative_to(site)}: {fault}" for page in pages_of(site) for fault in check(page)]


def write_page(folder, body, name="index"):
    path = folder.resolve() / f"{name}.html"
    path.write_text(f'<!doctype html><meta charset="utf-8"><body><main>{body}</main></body>', "utf-8")
    return path


@cache
def tree(page):
    return lxml.html.parse(page, lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)).getroot()


def having(name):
    """An XPath test for a class."""
    return f"contains(concat(' ', @class, ' '), ' {name} ')"


def prose(page):
    others = ["pre", "code", "math", "script", "style", f"table[{having('dataframe')}]"]
    return "".join(tree(page).xpath(f"//main//text()[not({' or '.join(f'ancestor::{tag}' for tag in others)})]"))


# Equations


def raw_tex(page):
    unconverted = [span.text_content() for span in tree(page).xpath(f"//span[{having('math')}][not(.//math)]")]
    return unconverted or re.findall(r"\$\$|\\[a-zA-Z]{2,}|\$[^\s$]*[_^][^\s$]*\$", prose(page))


def test_no_page_shows_raw_tex(site):
    assert faults(site, raw_tex) == []


@pytest.mark.parametrize("body", ['<span class="math display">x</span>', r"\frac{a}{b}", "$$a$$", "$x_t$"])
def test_raw_tex_is_noticed(body, tmp_path):
    assert raw_tex(write_page(tmp_path, body))
    assert not raw_tex(write_page(tmp_path, r"<math><annotation>\frac</annotation></math><code>\sum</code> $5", "good"))


def dropped_numbers(source, page):
    text = source.read_text("utf-8")
    if source.suffix == ".ipynb":
        cells = json.loads(text)["cells"]
        text = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    numbers = re.findall(r"\\tag\s*\{([^}]*)\}", re.sub(r"`[^`\n]+`", "", text))
    shown = tree(page).xpath(f"//*[{having('equation-number')}]/text()")
    return [number for number in numbers if f"({number})" not in shown]


def test_every_page_is_rendered_with_the_numbers_of_its_equations(site):
    dropped = {}
    for source in [*(ROOT / "nbs").rglob("*.ipynb"), *(ROOT / "nbs").rglob("*.qmd")]:
        if ".ipynb_checkpoints" not in source.parts:
            name = re.sub(r"^\d+_", "", source.stem)  # as nbdev names a page
            page = site / source.parent.relative_to(ROOT / "nbs") / f"{name}.html"
            dropped[page] = dropped_numbers(source, page)
    assert sorted(dropped) == pages_of(site)
    assert {page: numbers for page, numbers in dropped.items() if numbers} == {}


def test_a_dropped_number_is_noticed(tmp_path):
    (source := tmp_path / "index.qmd").write_text(r"$$a \tag{1}$$ $$b \tag{2}$$")
    assert dropped_numbers(source, write_page(tmp_path, '<span class="equation-number">(1)</span>')) == ["2"]


# Links


@cache
def ids_of(page):
    return set(tree(page).xpath("//@id"))


@cache
def followed(folder, path):
    return (folder / unquote(path)).resolve()


def target_of(page, address):
    """The file and the anchor to which an address within the site leads."""
    url = urlsplit(address)
    return followed(page.parent, url.path) if url.path else page, unquote(url.fragment)


def is_remote(address):
    return bool(re.match(r"\w+:|//", address))


def broken_links(page, site):
    broken = []
    for address in sorted(set(tree(page).xpath("//@href | //@src"))):
        if not is_remote(address):
            file, anchor = target_of(page, address)
            is_there = file.is_file() and file.is_relative_to(site) and file.suffix not in (".ipynb", ".qmd")
            if not is_there or (anchor and anchor not in ids_of(file)):
                broken.append(address)
    return broken


def test_no_link_anchor_or_image_is_broken(site):
    assert faults(site, partial(broken_links, site=site)) == []


def test_a_broken_link_is_noticed(tmp_path):
    write_page(tmp_path, '<p id="there">', "other")
    links = "".join(f'<a href="{to}">link</a>' for to in ["other.html#there", "other.html#gone", "#gone", "gone.html"])
    page = write_page(tmp_path, links + '<img src="gone.png">')
    assert broken_links(page, page.parent) == ["#gone", "gone.html", "gone.png", "other.html#gone"]


def from_other_hosts(page):
    loaded = tree(page).xpath("//@src | //link[not(@rel='canonical')]/@href")
    return [address for address in loaded if is_remote(address) and not address.startswith("data:")]


def test_no_page_names_a_script_style_or_image_on_another_host(site):
    assert faults(site, from_other_hosts) == []


def test_a_script_on_another_host_is_noticed(tmp_path):
    body = '<script src="//example.org/a.js"></script><a href="https://example.org">a</a><img src="data:,">'
    assert from_other_hosts(write_page(tmp_path, body)) == ["//example.org/a.js"]


# Finding one's way


def sidebar_links(page):
    return tree(page).xpath("//*[@id='quarto-sidebar']//li//a/@href")


def empty_in_sidebar(front):
    """The entries that lead nowhere, to hardly any prose, or to an experiment that shows nothing of its outcome."""
    empty = tree(front).xpath(f"//li[{having('sidebar-item')}][not(.//a[@href])]//text()[normalize-space()]")
    for address in sidebar_links(front):
        page, _ = target_of(front, address)
        is_experiment = page.parent.name in ("experiments", "benchmarks", "results")
        has_output = tree(page).xpath(f"//*[{having('cell-output')}]")
        if len(prose(page)) < LEAST_PROSE or (is_experiment and not has_output):
            empty.append(address)
    return empty


def test_the_sidebar_reads_as_a_book(site):
    top = tree(site / "index.html").xpath("//*[@id='quarto-sidebar']/div/ul/li/div//*[@class='menu-text']/text()")
    parts = "Overview, Installing, Tutorials, Guides, The papers, The default model, Results, Reference, Source"
    assert top == [*parts.split(", "), "Development"]


def test_every_page_has_a_sidebar_and_no_sidebar_has_an_empty_page(site):
    fronts = {}  # a page for each sidebar
    for page in pages_of(site):
        listed = frozenset(target_of(page, address)[0] for address in sidebar_links(page))
        assert page in listed or (listed and "experiments" in page.relative_to(site).parts), page
        fronts.setdefault(listed, page)
    assert [entry for front in fronts.values() for entry in empty_in_sidebar(front)] == []


def test_an_empty_page_is_noticed(tmp_path):
    (tmp_path / "results").mkdir()
    bodies = {"full": "word " * 99, "blank": f"<pre>{'code ' * 99}</pre>", "results/unrun": "word " * 99}
    for name, body in bodies.items():
        write_page(tmp_path, body, name)
    entries = [*(f'<a href="{name}.html">page</a>' for name in bodies), "missing.ipynb"]
    items = "".join(f'<li class="sidebar-item">{entry}</li>' for entry in entries)
    front = write_page(tmp_path, f'<ul id="quarto-sidebar">{items}</ul>')
    assert empty_in_sidebar(front) == ["missing.ipynb", "blank.html", "results/unrun.html"]


def is_within_clicks(front, arguments, most):
    """Whether so many clicks reach a section that describes the `arguments`. Unfolding the sidebar is a click too."""
    folded = f"ancestor::ul[{having('collapse')}][not({having('show')})]"
    queue, read = [(0, front, "")], set()
    while queue and queue[0][0] <= most:
        clicks, page, anchor = heapq.heappop(queue)
        if anchor and set(arguments) <= {*tree(page).xpath("//*[@id=$id]/div/dl/dt/code/text()", id=anchor)}:
            return True
        if clicks < most and page not in read:
            read.add(page)
            for link in tree(page).xpath("//a[contains(@href, '.html') or starts-with(@href, '#')]"):
                if not is_remote(link.get("href")):
                    heapq.heappush(queue, (clicks + 1 + len(link.xpath(folded)), *target_of(page, link.get("href"))))
    return False


def test_the_arguments_of_report_are_within_three_clicks(site):
    arguments = [str(each).partition(":")[0] for each in inspect.signature(dp.report).parameters.values()]
    assert is_within_clicks(site / "index.html", arguments, most=3)


def test_a_fourth_click_is_noticed(tmp_path):
    front = write_page(tmp_path, '<ul class="collapse"><li><a href="a.html">a</a></li></ul>')
    write_page(tmp_path, '<a href="b.html">b</a>', "a")
    entry = '<section id="report"><div><dl><dt><code>turns</code></dt></dl></div></section>'
    write_page(tmp_path, f'<a href="#report">report</a>{entry}', "b")
    assert is_within_clicks(front, ["turns"], most=4)
    assert not is_within_clicks(front, ["turns"], most=3)
    assert not is_within_clicks(front, ["turns", "out"], most=9)


# In a browser


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium: install Debian's chromium")
    # Whatever slips past `Visit`, such as a preconnect, finds no other host.
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        sandbox = os.name == "nt" or os.geteuid() != 0
        yield playwright.chromium.launch(executable_path=CHROMIUM, chromium_sandbox=sandbox, args=offline)


OVERFLOW = "() => document.documentElement.scrollWidth - document.documentElement.clientWidth"
# Code is clipped if a box round it cuts it off. Where there is room, it must not even need scrolling.
CLIPPED = """mayScroll => [...document.querySelectorAll('main pre')].filter(pre => {
    for (let box = pre.querySelector('code') ?? pre; box; box = box.parentElement) {
        const overflow = getComputedStyle(box).overflowX;
        const shows = overflow == 'visible' || (mayScroll && ['auto', 'scroll'].includes(overflow));
        if (!shows && box.scrollWidth > box.clientWidth + 1) return true;
    }
}).map(pre => pre.textContent.slice(0, 60))"""
REPLACE_CONTENT = """async ([address, content]) => {
    history.replaceState(null, '', address);
    document.querySelector('main').outerHTML = content;
    document.querySelectorAll('main details').forEach(folded => folded.open = true);
    const loading = [...document.images].filter(image => !image.complete);
    await Promise.all(loading.map(image => new Promise(done => image.onload = image.onerror = done)));
}"""
DRAWN = """count => !document.querySelector('pre.mermaid, svg .error-icon')
    && document.querySelectorAll('svg[aria-roledescription]').length >= count"""


class Visit:
    """A browser's tab on a site that is served on loopback. It aborts and records each request to another host."""

    def __init__(self, tab, site, port):
        self.tab, self.site, self.origin, self.complaints = tab, site, f"http://127.0.0.1:{port}/", []
        tab.route(re.compile(f"^(?!{re.escape(self.origin)})"), self.refuse)
        tab.on("pageerror", lambda error: self.complaints.append(f"script error: {error.message}"))

    def refuse(self, route):
        self.complaints.append(f"request to {route.request.url}")
        route.abort()

    def address(self, page):
        return self.origin + page.relative_to(self.site).as_posix()

    def faults(self, page, drawing_ms=60_000):
        """Load the page, with its scripts."""
        from playwright.sync_api import TimeoutError

        self.complaints = []
        self.tab.set_viewport_size(PHONE)
        self.tab.goto(self.address(page))
        if diagrams := diagrams_in(page):
            try:
                self.tab.wait_for_function(DRAWN, arg=diagrams, timeout=drawing_ms)
            except TimeoutError:
                self.complaints.append("a diagram did not draw")
        for viewport in PHONE, LAPTOP:
            self.tab.set_viewport_size(viewport)
            self.measure()
        return self.complaints

    def faults_of_content(self, page):
        """Lay out the page's content within the page that is loaded, which is far quicker than loading it."""
        self.complaints = []
        content = lxml.html.tostring(tree(page).find(".//main"), encoding="unicode", with_tail=False)
        self.tab.evaluate(REPLACE_CONTENT, [self.address(page), content])
        self.measure()
        return self.complaints

    def measure(self):
        width = self.tab.viewport_size["width"]
        if self.tab.evaluate(OVERFLOW) > 0:
            self.complaints.append(f"overflow at {width} px")
        for code in self.tab.evaluate(CLIPPED, width == PHONE["width"]):
            self.complaints.append(f"clipped at {width} px: {code}")


@contextmanager
def visiting(site, browser, served=None):
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            if served is not None:
                served.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as server, browser.new_page() as tab:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield Visit(tab, site, server.server_port)
        finally:
            server.shutdown()


def diagrams_in(page):
    return len(tree(page).xpath(f"//pre[{having('mermaid')}]"))


def test_pages_draw_their_diagrams_and_their_scripts_ask_no_other_host(site, browser):
    """Each page with a diagram or a script of its own is loaded, and one for each set of the site's scripts."""
    chosen = {}
    for page in pages_of(site):
        scripts = frozenset(Path(source).name for source in tree(page).xpath("//script/@src"))
        is_unique = diagrams_in(page) or tree(page).xpath("//main//script")
        chosen.setdefault(page if is_unique else scripts, page)
    assert any(map(diagrams_in, chosen.values()))
    with visiting(site, browser) as visit:
        assert [f"{page.relative_to(site)}: {fault}" for page in chosen.values() for fault in visit.faults(page)] == []


@pytest.mark.parametrize("viewport", [PHONE, LAPTOP], ids=["phone", "laptop"])
def test_every_page_fits_the_screen_and_shows_its_code(viewport, site, browser):
    with visiting(site, browser) as visit:
        visit.tab.set_viewport_size(viewport)
        visit.tab.goto(visit.origin)
        assert faults(site, lambda page: [] if diagrams_in(page) else visit.faults_of_content(page)) == []


def test_a_search_finds_the_reference_and_asks_no_other_host(site, browser):
    with visiting(site, browser) as visit:
        visit.tab.goto(visit.origin)
        visit.tab.locator("#quarto-search button").click()
        visit.tab.locator(".aa-Input").fill("second_coder")
        visit.tab.locator(".aa-Item a[href*='reference/python.html']").first.click()
        visit.tab.wait_for_url(re.compile("reference/python.html"))
        assert visit.complaints == []


LONG = "x = 1; " * 60


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f'<pre style="white-space: pre-wrap">{LONG}</pre>', []),
        ('<table width="500"><tr><td>wide</td></tr></table>', ["overflow at 375 px"]),
        (f'<pre style="overflow: hidden">{LONG}</pre>', ["clipped at 375 px", "clipped at 1280 px"]),
        (f'<div style="overflow: auto"><pre>{LONG}</pre></div>', ["clipped at 1280 px"]),
        ('<pre class="mermaid">flowchart</pre>', ["a diagram did not draw"]),
        ("<script>missing()</script>", ["script error"]),
    ],
    ids=["good", "wide", "hidden", "scrolling", "diagram", "script"],
)
def test_a_fault_in_the_browser_is_noticed(body, expected, browser, tmp_path):
    page = write_page(tmp_path, body)
    with visiting(page.parent, browser) as visit:
        assert [fault.partition(":")[0] for fault in visit.faults(page, drawing_ms=200)] == expected


def test_a_fault_is_noticed_in_content_that_is_laid_out_within_another_page(browser, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/wide.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" width="500" height="9"/>')
    front = write_page(tmp_path, "narrow")
    wide = write_page(tmp_path, '<details><img src="wide.svg"></details>', "folder/wide")
    with visiting(front.parent, browser) as visit:
        visit.tab.set_viewport_size(PHONE)
        visit.tab.goto(visit.origin)
        assert visit.faults_of_content(wide) == ["overflow at 375 px"]
        assert visit.faults_of_content(front) == []


def test_a_request_to_another_host_is_noticed_and_never_sent(browser, tmp_path):
    served = []
    with visiting(tmp_path.resolve(), browser) as visit, visiting(tmp_path.resolve(), browser, served) as other:
        page = write_page(tmp_path, f'<script src="{other.origin}library.js"></script>')
        assert visit.faults(page) == [f"request to {other.origin}library.js"]
    assert served == []
