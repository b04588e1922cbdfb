"""The page in Chromium, by keyboard, alone and in JupyterLab."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial

import nbformat
import pandas as pd
import psutil
import pytest

import dpmask_nb as dp

pytestmark = pytest.mark.slow
CODES = ["sharing", "negotiating", "regulating", "maintaining", "other"]
SCRIPT = "<img src=x onerror=document.title='run'>$x$"


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    page.set_default_timeout(120_000)
    page.complaints, page.requested = [], []
    page.on("pageerror", lambda error: page.complaints.append(str(error)))
    page.on("request", lambda request: page.requested.append(request.url))
    yield page
    page.close()


def place(page):
    return page.locator(".dpmask .place").first.inner_text()


def press(page, *keys):
    """Press keys that end by leaving the row, and give that row's conversation and turn."""
    before = place(page)
    for key in keys:
        page.keyboard.press(key)
    page.wait_for_function("before => document.querySelector('.dpmask .place').innerText !== before", arg=before)
    return before.split()[0], int(re.search(r"turn (\d+)", before)[1])


def activate(page, name):
    """Reach a control with the Tab key alone, and press it."""
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.closest('button')?.innerText") == name:
            return page.keyboard.press("Enter")
    raise AssertionError(f"Tab does not reach {name}")


def stored(folder):
    decisions = dp.load_study(folder).decisions().query("status == 'counts'")
    return {(row.conversation, row.turn): row.code for row in decisions.itertuples()}


def code_by_keyboard(page):
    """A digit for each code, a suggestion, an undo, a skip, two codes on a row, and a name that is typed."""
    given = {press(page, str(key)): code for key, code in enumerate(CODES, start=1)}
    while not page.locator(".row").first.locator(".hint:has-text('Suggested')").count():
        page.wait_for_selector("footer:has-text('has learned')")
        given[press(page, "1")] = "sharing"
    suggested = page.locator(".hint .chip").first.inner_text()
    given[press(page, "Enter")] = suggested

    undone = press(page, "2")
    press(page, "Control+z")
    assert press(page, "3") == undone
    given[undone] = "regulating"
    press(page, "ArrowRight")
    given[press(page, "+", "1", "5", "Enter")] = "other; sharing"
    given[press(page, "m", "a", "Enter")] = "maintaining"
    return given


def assert_no_key_is_taken(page):
    screen = page.locator(".dpmask").first
    screen.focus()  # JupyterLab's dialog about its server may have taken the focus, and an unused screen asks nothing
    page.wait_for_selector("[role=alert]:has-text('connection is lost')", timeout=60_000)  # half of LONG_PATIENCE
    before = place(page)
    screen.press("1")
    page.wait_for_timeout(300)
    assert place(page) == before


def test_alone_every_row_is_there_after_a_kill(page, serve, folder):
    process, address = serve("--no-browser")
    page.on("console", lambda message: page.complaints.append(message.text))
    page.goto(address)
    page.wait_for_selector(".row .said")
    given = code_by_keyboard(page)

    row = place(page)
    page.locator("button.code").nth(1).dblclick(delay=80)
    page.wait_for_timeout(500)
    given[row.split()[0], int(re.search(r"turn (\d+)", row)[1])] = "negotiating"
    page.keyboard.down("4")  # and held
    page.wait_for_timeout(500)
    row = place(page)
    for _ in range(3):
        page.keyboard.down("4")
    page.wait_for_timeout(300)
    assert place(page) == row
    page.keyboard.up("4")
    press(page, "Control+z")
    row = place(page)
    page.locator("button.code").nth(4).focus()
    for _ in range(4):
        page.keyboard.down("Enter")
        page.wait_for_timeout(300)
    page.keyboard.up("Enter")
    given[row.split()[0], int(re.search(r"turn (\d+)", row)[1])] = "other"

    process.kill()
    assert_no_key_is_taken(page)
    assert stored(folder) == given
    assert page.complaints == [] and all(url.startswith((address, "data:")) for url in page.requested)


@pytest.mark.skipif(os.name == "nt", reason="needs SIGSTOP")
def test_silence_is_noticed_after_an_action_that_may_be_slow(page, serve, folder):
    """Coming back to the screen and undoing may each read the study again, which is given two minutes."""
    process, address = serve("--no-browser")
    page.goto(address)
    page.wait_for_selector(".row .said")
    given = {press(page, "1"): "sharing"}
    come_back = partial(page.locator(".dpmask").evaluate, "screen => { screen.blur(); screen.focus(); }")
    undo = partial(page.keyboard.press, "Control+z")
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")  # so that no routine ping comes first
    for action in come_back, undo:
        page.wait_for_timeout(500)
        assert stored(folder) == given
        process.send_signal(signal.SIGSTOP)  # which leaves the socket open, so that only silence shows the loss
        action()
        assert_no_key_is_taken(page)
        process.send_signal(signal.SIGCONT)
        page.wait_for_selector(".dpmask:not(.lost)")
    page.wait_for_selector(".notice:has-text('Undone')")
    assert stored(folder) == {}


def run_cell(page, number):
    """Run a cell, and give it. Until the kernel is attached, JupyterLab drops the request, or asks for a kernel."""
    page.wait_for_selector(".jp-Notebook-ExecutionIndicator[data-status='idle']", state="attached")
    cell = page.locator(".jp-Cell").nth(number)
    for _ in range(100):
        cell.locator(".cm-content").click()
        page.keyboard.press("Control+Enter")
        page.wait_for_timeout(1000)
        if re.search(r"[*\d]", cell.locator(".jp-InputPrompt").inner_text()):
            return cell
    raise AssertionError("The cell did not run")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_in_jupyterlab_every_row_is_there_after_a_kill(page, folder, tmp_path_factory, eventually):
    sheet = dp.load_study(folder, progress=False).audit(rows=3)
    sheet = sheet.rename(folder / sheet.name)
    cells = ["import dpmask_nb as dp\ndp.coding_widget()", f"import dpmask_nb as dp\ndp.review_widget({sheet.name!r})"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python"}
    nbformat.write(notebook, folder / "coding.ipynb")
    apart = {f"JUPYTER{kind}_DIR": str(tmp_path_factory.mktemp("jupyter")) for kind in ("_CONFIG", "_DATA", "_RUNTIME")}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.news_url=None"]
    options += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=folder, env=os.environ | apart, stderr=subprocess.PIPE, text=True) as lab:
        try:
            found = (re.search(r"(http://127.0.0.1:([1-9]\d*)/lab)(\?token=\w+)", line) for line in lab.stderr)
            address, port, token = next(filter(None, found)).groups()
            eventually(lambda: is_listening(int(port)))  # it prints its address first
            page.add_locator_handler(page.locator(".jp-Dialog"), lambda: page.keyboard.press("Escape"))  # its own
            page.goto(f"{address}/tree/coding.ipynb{token}")
            run_cell(page, 1).locator(".row .said").click()
            page.keyboard.press("2")
            page.wait_for_selector("footer:has-text('1 of 3 rows are coded')")
            assert pd.read_excel(sheet, engine="openpyxl")["Your code"].fillna("").tolist() == ["negotiating", "", ""]
            run_cell(page, 0).locator(".row .said").click()
            given = code_by_keyboard(page)
            assert page.locator(".jp-Cell").count() == page.locator(".jp-CodeCell").count() == 2  # Jupyter took no key
        finally:
            for process in [*psutil.Process(lab.pid).children(recursive=True), lab]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
    assert_no_key_is_taken(page)
    assert stored(folder) == given


def test_text_stays_text_and_the_page_fits_in_any_window(page, serve, folder):
    talk = pd.DataFrame({"Time": "0:01", "Speaker": SCRIPT, "Text": [f"{SCRIPT} {'long' * 60} {n}" for n in range(9)]})
    for path in folder.glob("chats/*"):
        path.unlink()
    talk.to_csv(folder / "chats/day.csv", index=False)
    names = [SCRIPT, *(f"move {first}{second}" for first in "abc" for second in "abcdefghijklm")]
    pd.DataFrame({"Code": names, "Definition": SCRIPT, "Examples": SCRIPT}).to_csv(folder / "codebook.csv", index=False)

    page.goto(serve("--no-browser")[1])
    page.wait_for_selector(".row .said")
    page.keyboard.press("#")
    page.keyboard.type(SCRIPT)
    row = press(page, "Enter", "!", "c", "l", "Enter")
    assert stored(folder) == {row: "move cl"}
    press(page, "ArrowLeft")
    assert page.get_by_label("Your note").input_value() == SCRIPT and "Flagged" in place(page)
    assert page.locator(".row .who").inner_text() == f"{SCRIPT}\n0:01"

    unlabelled = """controls => controls.filter(control => control.offsetParent
        && !(control.ariaLabel || control.labels[0]?.innerText || control.matches('button') && control.innerText))"""
    for panel, sign in ("Progress", "table"), ("Codebook", ".editor"), ("Coding", ".row"):
        page.get_by_role("button", name=panel, exact=True).click()
        page.wait_for_selector(sign)
        assert page.locator("img").count() == 0 and page.title() != "run" and SCRIPT in page.inner_text(".body")
        assert page.locator("button, input, select, textarea").evaluate_all(unlabelled) == []
        for width in 1200, 700, 340:
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width

    colours = set()
    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        colours.add(page.locator(".dpmask").evaluate("root => getComputedStyle(root).backgroundColor"))
    assert len(colours) == 2 and page.complaints == []


def test_from_a_new_code_to_the_report_by_keyboard(page, serve, folder):
    page.goto(serve("--no-browser")[1])
    page.wait_for_selector(".row .said")
    activate(page, "Codebook")
    page.wait_for_selector(".editor")
    activate(page, "Add a code")
    page.keyboard.type("joking")
    page.keyboard.press("Enter")
    page.wait_for_selector(".notice:has-text('Saved')")
    page.keyboard.press("Escape")
    activate(page, "Coding")
    page.wait_for_selector(".row")
    activate(page, "Random")
    page.wait_for_selector("button[aria-pressed=true]:has-text('Random')")
    page.keyboard.press("Escape")
    for number in range(24):
        press(page, "126"[number % 3])
    assert set(stored(folder).values()) == {"sharing", "negotiating", "joking"}

    activate(page, "Progress")
    page.wait_for_selector("tbody tr:first-child:has-text(' to ')")
    activate(page, "Run the study")
    report = page.frame_locator("iframe")
    report.locator("nav a").last.click()
    assert "joking" in report.locator("body").inner_text() and (folder / "results/findings/acts.html").exists()
    assert page.complaints == []
