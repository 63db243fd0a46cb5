"""The labelling page in Chromium, from an empty start to a saved classifier, with a kill in between."""

import contextlib
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

import fsl_jax
from tests.helpers import snapshot, write_classes
from tests.integration.commands import PATIENCE, free_port
from tests.pretrained.seeded import write_transformer

KEYS = {"cat": "1", "dog": "2"}
NO_NETWORK = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextlib.contextmanager
def serving(folder, port):
    command = [sys.executable, "-m", "fsl_jax", "label", "pile", "--model=model", f"--port={port}", "--no_browser"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == f"http://127.0.0.1:{port}/\n"
            yield process
        finally:
            process.kill()


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def truth(page):
    return Path(page.inner_text("figcaption")).parent.name


def test_a_pile_becomes_a_classifier(tmp_path):
    write_transformer("siglip", tmp_path / "model")
    before, port = snapshot(write_classes(tmp_path / "pile", list(KEYS), images=30, signal=0.9)), free_port()
    chromium = shutil.which("chromium")
    assert chromium, "Install Chromium."
    with sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=chromium, args=NO_NETWORK).new_page(), []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: errors.append(error))
        with serving(tmp_path, port):
            page.goto(f"http://127.0.0.1:{port}/")
            page.fill("textarea", "cat\ndog")
            page.click("text=Start labelling")
            page.wait_for_selector("figure")
            page.wait_for_load_state()
            assert page.evaluate("document.querySelector('figure img').naturalWidth") == 16
            first = page.inner_text("figcaption")
            press(page, "ArrowRight")
            press(page, "ArrowLeft")
            assert page.inner_text("figcaption") == first
            for _ in range(4):
                press(page, KEYS[truth(page)])
            page.keyboard.type(truth(page)[:2])
            press(page, "Enter")
            with page.expect_navigation():
                page.click(f"#choices button[value={truth(page)}]")

        with serving(tmp_path, port) as process:
            page.reload()
            expect(page.locator("#status")).to_contain_text("6 to learn from")
            page.wait_for_selector("button.first")
            page.wait_for_load_state()
            press(page, "Enter")
            with page.expect_navigation():
                page.click("nav >> text=Check set")
            for _ in range(20):
                press(page, KEYS[truth(page)])
            expect(page.locator("#status")).to_contain_text("on 20)")
            page.click("text=Accuracy and saving")
            page.fill("#percent", "60")
            page.click("button:text('Show')")
            expect(page.locator("#review")).to_contain_text("At 60% accuracy, about")
            page.click("text=Save the classifier")
            expect(page.get_by_role("alert")).to_contain_text("60 answers")
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 0

    classifier = fsl_jax.load(tmp_path / "pile-labels/classifier.safetensors")
    assert (classifier.classes, len(classifier.support.known_labels), len(classifier.check_set)) == (
        ("cat", "dog"),
        7,
        20,
    )
    assert classifier.evaluate().accuracy > 0.9 and snapshot(tmp_path / "pile") == before and not errors
