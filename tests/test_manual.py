"""The README and the pages under docs/: their examples run, their links lead somewhere, and no name is left out."""

import re
import shlex
from pathlib import Path

import polars as pl
import pytest

import whylift as wl
from whylift.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FENCE = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def commands_in(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("whylift ")]


def write_the_readers_own_files():
    """The README's commands are for a file of the reader's own. The other pages make their data."""
    names = {"days_since_order": "recency", "orders_last_year": "history", "region": "zip_code", "bought": "visit"}
    mail = wl.datasets.coupon_campaign(5_000, randomized=True).rename(names)
    mail.with_columns(segment=pl.col("offer").replace("none", "No E-Mail")).write_csv("mail.csv")
    mail.write_csv("customers.csv")


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in text_of(page)])
def test_its_examples_run_in_order_and_show_an_interval(page, command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if page == "README.md":
        write_the_readers_own_files()
    names, shown = {}, {"python": "", "sh": ""}
    for language, code in FENCE.findall(text_of(page)):
        if language == "python":
            exec(code, names)
            shown["python"] += capsys.readouterr().out
        for arguments in commands_in(code):
            if "--spark" not in arguments:
                status, said = command(*arguments)
                assert status == 0, said
                shown["sh"] += said
    assert "interval" in (shown["python"] or shown["sh"])


@pytest.mark.parametrize("page", PAGES)
def test_the_parser_takes_its_commands(page):
    for _, code in FENCE.findall(text_of(page)):
        for arguments in commands_in(code):
            app.parse_args(arguments, exit_on_error=False, print_error=False)


def test_the_calls_beside_those_of_other_tools_run():
    text, names = text_of("migrating.md"), {}
    exec(FENCE.search(text)[2], names)
    calls = re.findall(r"`(.*?)`", " ".join(re.findall(r"^\|.*\| (`.*`) \|$", text, re.MULTILINE)))
    assert len(calls) > 30
    for call in calls:
        eval(call, names)


def test_the_reference_lists_every_public_name_and_command_and_no_other():
    entries = " ".join(re.findall(r"^\| (.*?) \|", text_of("reference.md"), re.MULTILINE))
    modules = {"datasets": wl.datasets, "spark": wl.spark}
    public = {f"{prefix}.{name}" for prefix, module in modules.items() for name in module.__all__}
    assert set(re.findall(r"`wl\.([\w.]+)", entries)) == public | (set(wl.__all__) - set(modules))
    assert set(re.findall(r"`whylift (\w+)", entries)) == {name for name in app if not name.startswith("-")}


@pytest.mark.parametrize("page", PAGES)
def test_its_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', FENCE.sub("", text_of(page))):
        file, _, anchor = link.partition("#")
        target = PAGES[page].parent / (file or page)
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCE.sub("", text_of(target.name)), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], link


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r"\(docs/(\w+\.md)\)", text_of("README.md"))) == set(PAGES) - {"README.md"}
