"""Hostile tokens stay inert, visible text in every report."""

import csv
import json
import re
import subprocess

import pytest
from support import hosts, outside, text

import tokengraft

HOSTILE = [
    "<script>window.ran=1</script>",
    "</script><img src=x onerror=window.ran=1>",
    "<!--<script>",
    "[/bold]",
    "[link=x]y",
    "=1+1",
    "@SUM(A1)",
    "\x1b[2Jcleared",
    "\u202eright-to-left",
    "\x9b1m",
    'quote"\\',
    "{{ 7*7 }}",
    "line\nbreak",
]
STEERING = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    characters = sorted(set("".join(HOSTILE)))
    return hosts.save(
        hosts.handmade([*characters, *HOSTILE]), tmp_path_factory.mktemp("hostile"), False
    )


@pytest.mark.parametrize("token", HOSTILE)
def test_the_terminal(cli, hostile, token):
    for flags in ([], ["--json"], ["--dot"]):
        status, output, _ = cli("explain", hostile, f"--token={token}", *flags)
        assert status == 0
        assert not STEERING.search(output)
        assert flags or not token.isprintable() or token in output


def test_json_keeps_the_exact_spellings(cli, hostile):
    _, output, _ = cli("audit", hostile, "--json")
    assert not STEERING.search(output)
    assert [finding["token"] for finding in json.loads(output)["dead"]] == HOSTILE


def test_no_csv_cell_is_a_formula(hostile, tmp_path):
    tokengraft.audit(hostile, csv=tmp_path / "findings.csv")
    with (tmp_path / "findings.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    cells = [cell for row in rows for cell in row.values()]
    assert sum(row["kind"] == "dead" for row in rows) == len(HOSTILE)
    assert "'=1+1" in cells
    assert not any(cell.startswith(tuple("=+-@")) or STEERING.search(cell) for cell in cells)


def test_graphviz_draws_the_tokens_as_they_are(cli, hostile):
    dot = outside.program("dot")
    _, graph, _ = cli("explain", hostile, '--token=quote"\\', "--dot")
    drawn = subprocess.run([dot, "-Tsvg"], input=graph, capture_output=True, text=True, check=True)
    assert "quote&quot;\\&quot; is dead" in drawn.stdout


@pytest.fixture
def browse():
    chromium = outside.program("chromium")
    outside.module("playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, events = browser.new_page(), []
        page.on("console", lambda message: events.append(message.text))
        page.on("pageerror", events.append)
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or events.append(r.url))
        yield lambda path: page.goto(path.as_uri()) and page
        browser.close()
    assert not events


def test_the_audit_page_in_a_browser(browse, hostile, tmp_path):
    tokengraft.audit(hostile, html=tmp_path / "audit.html")
    page = browse(tmp_path / "audit.html")
    page.select_option("#reason", "no-merge")
    shown = page.locator("#findings bdi").all_text_contents()
    assert len(shown) == len(HOSTILE)
    assert {*HOSTILE[:7], "\\u202eright-to-left", "line\\nbreak"} <= set(shown)
    page.fill("#search", "SUM(")
    assert page.locator("#findings bdi").all_text_contents() == ["@SUM(A1)"]
    assert page.evaluate("window.ran") is None


def test_the_adapt_and_compare_pages_in_a_browser(browse, recipe, small_host, tmp_path):
    line = f"{text.lines(text.CYRILLIC, 1)[0]} {HOSTILE[0]}"
    named = text.write(tmp_path / "<img src=x>.txt", [line])
    report = tokengraft.adapt(recipe("fallback", evaluate=[named]))
    tokengraft.compare(
        [small_host("fallback"), report.output], text=[named], html=tmp_path / "c.html"
    )
    for path in (tmp_path / "c.html", report.output / "report.html"):
        page = browse(path)
        assert all(HOSTILE[0] in side for side in page.locator(".sample div").all_text_contents())
        assert page.locator(".sample").count() == 2
        assert page.locator(".bars i.gain").bounding_box()["width"] > 50
        assert not page.locator("img").count()
    page.select_option("#reason", "character")
    assert "ї" in page.locator("#findings bdi").all_text_contents()
    assert page.locator("svg circle").count() == len(report.curves[0].new_tokens)
    assert "<img" not in (report.output / "README.md").read_text(encoding="utf-8").replace(
        "\\<", ""
    )
