"""The HTML report in a real browser."""

import html
import json
import re
import shutil
import subprocess

import pytest
from samples import failing_report, hostile_report, with_maps

from spec_transformer.report.check_page import to_html

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="needs Chromium or Chrome")

# The report runs no script, so a page around it does the measuring. A frame takes its colour scheme from its element.
HOST = """<iframe src="report.html" style="width: 360px; height: 800px; border: 0; color-scheme: %s" onload="
  const page = this.contentDocument, style = this.contentWindow.getComputedStyle(page.body);
  page.querySelectorAll('details').forEach(details => details.open = true);
  document.querySelector('output').textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    colours: [style.color, style.backgroundColor].map(colour => colour.match(/\\d+/g).reduce((a, b) => a + +b, 0) / 3),
    figures: [...page.querySelectorAll('figure svg')].map(svg => svg.getBoundingClientRect().height),
    scripts: page.scripts.length,
    text: page.body.innerText,
  })"></iframe><output></output>"""


def measure(report, folder, scheme="light"):
    (folder / "report.html").write_text(to_html(report), encoding="utf-8")
    (folder / "host.html").write_text(HOST % scheme)
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--allow-file-access-from-files"]
    command = [BROWSER, *flags, f"--user-data-dir={folder / 'profile'}", "--dump-dom", (folder / "host.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search("<output>(.*)</output>", dom, re.DOTALL)[1]))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_fits_a_phone_and_follows_the_colour_scheme(tmp_path, scheme):
    page = measure(with_maps(failing_report()), tmp_path, scheme)
    text, background = page["colours"]
    assert (background - text if scheme == "light" else text - background) > 150
    assert page["overflow"] == 0
    assert len(page["figures"]) == 2 + 6  # expected, observed, and each head
    assert min(page["figures"]) > 100
    assert "Every position sees exactly one token ahead." in page["text"]


def test_markup_stays_text(tmp_path):
    page = measure(hostile_report(), tmp_path)
    assert page["scripts"] == 0
    assert page["overflow"] == 0
    assert "<script>alert(1)</script>" in page["text"]
