"""The manual against the code."""

import json
import re
from dataclasses import fields

import pytest

from devkit import reference
from devkit.cluster.kube import CHART
from support.paths import ROOT
from warmstart_agent import __version__
from warmstart_core.formats.phases import PHASES, POD_PHASES
from warmstart_core.formats.report import Report

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def test_the_reference_pages_are_up_to_date():
    written = {page.name: page.read_text() for page in reference.FOLDER.iterdir()}
    written = {name: text for name, text in written.items() if text.startswith("<!-- Written by")}
    assert written == reference.pages(), "run hack/reference"


def test_the_charts_schema_and_its_values_have_the_same_names():
    def names(schema, above=""):
        for name, inner in schema["properties"].items():
            yield from names(inner, f"{above}{name}.") if "properties" in inner else [above + name]

    allowed = set(names(json.loads((CHART / "values.schema.json").read_text())))
    listed = {row[0].strip("`") for row in reference.chart_values()}
    assert listed == allowed - {"global", "enabled"}


def test_every_field_and_phase_of_a_report_is_described():
    text = (ROOT / "docs/reference/reports.md").read_text()
    names = [*(field.name for field in fields(Report)), *PHASES, *POD_PHASES]
    assert [name for name in names if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            slugs = [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
            assert anchor in slugs, f"{target}#{anchor}"


def test_the_manual_and_the_examples_name_this_version():
    text = "".join(path.read_text() for path in [*PAGES, *ROOT.glob("examples/*")])
    assert set(re.findall(r"warmstart[-:](\d+\.\d+\.\d+)", text)) == {__version__}
