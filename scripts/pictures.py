"""Follow the coding screen's tutorial in Chromium, and take its pictures. The sample's labels are the coder."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, sync_playwright

import dpmask_nb as dp

PICTURES = Path(__file__).parents[1] / "nbs/tutorials/coding"
SAMPLE = dp.load_sample()
CODE_OF = dict(zip(SAMPLE["text"], SAMPLE["label"], strict=True))
SIZE = (1100, 660)


@contextmanager
def screen(page: Page, folder: Path, *arguments: str) -> Iterator[None]:
    command = [str(Path(sys.executable).with_name("dpmask")), "code", *arguments, "--no-browser"]
    environment = os.environ | {"DPMASK_VECTORS": str(folder / ".vectors")}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(next(line.strip() for line in server.stdout or () if "http://" in line))
            page.wait_for_selector(".row .said")
            yield
        finally:
            server.kill()


def settled(page: Page) -> None:
    "Wait until the model has read and learned all that it can."
    page.wait_for_timeout(600)
    page.wait_for_function("() => /(rows?|definitions)\\.$/.test(document.querySelector('footer').innerText)")


def code(page: Page, rows: int, slip_every: int = 0) -> None:
    for number in range(1, rows + 1):
        label = CODE_OF[page.locator(".row .said").inner_text().strip()]
        if slip_every and number % slip_every == 0:
            label = "sharing" if label == "negotiating" else "negotiating"
        page.keyboard.press(page.locator(f"button.code[value='{label}'] kbd").inner_text())
        page.wait_for_timeout(250)


def click(page: Page, name: str) -> None:
    page.get_by_role("button", name=name).first.click()
    page.wait_for_timeout(500)


def picture(page: Page, name: str) -> None:
    page.mouse.move(0, 0)
    page.screenshot(path=PICTURES / f"{name}.png")


def follow(page: Page, folder: Path) -> None:
    dp.write_sample(folder, coded=False)
    with screen(page, folder, "chats", "conditions.csv", "--codebook", "codebook.csv", "--coder", "Ana"):
        picture(page, "blind")
        settled(page)
        code(page, 120)
        click(page, "As spoken")
        code(page, 12)
        settled(page)
        picture(page, "row")
        page.keyboard.press("?")
        page.wait_for_selector("mark")
        picture(page, "why")
        page.keyboard.press("?")
        click(page, "Most to learn")
        code(page, 168)

        click(page, "Codebook")
        click(page, "regulating")
        picture(page, "codebook")
        click(page, "Progress")
        page.wait_for_selector("text=Checking the latest rows", state="detached")
        picture(page, "progress")

    study = folder / "study.yaml"
    study.write_text(study.read_text("utf-8").replace("  Ana:\n", "  Ana:\n  Ben:\n"), encoding="utf-8")
    with screen(page, folder, "--coder", "Ben"):
        code(page, 30, slip_every=6)
        click(page, "Settle")
        settled(page)
        page.emulate_media(color_scheme="dark")
        picture(page, "settle")
        page.emulate_media(color_scheme="light")
        code(page, 5)
        click(page, "Progress")
        click(page, "Run the study")
        page.frame_locator("iframe").locator("h1").wait_for()
        page.locator("iframe").screenshot(path=PICTURES / "report.png")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": SIZE[0], "height": SIZE[1]})
        tab.set_default_timeout(600_000)
        follow(tab, Path(scratch))
