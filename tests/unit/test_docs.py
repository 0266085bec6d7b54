"""The manual says what the product does. test_examples_in_docs.py runs its examples."""

import dataclasses
import re
from pathlib import Path

from product import cudamedic, rehearse

import cudamedic as package
from cudamedic._findings import Node

ROOT = Path(__file__).parents[2]


def test_every_field_of_the_report_is_described(tmp_path):
    report = rehearse(tmp_path, "torch.ones(2).cuda() + torch.ones(2)").report
    [finding] = report["findings"]
    fields = {
        *report,
        *(field.name for field in dataclasses.fields(Node)),
        *finding,
        *finding["location"],
        *finding["fixes"][0],
        *report["memory"][0],
        *report["memory"][0]["breakdown"],
    }
    assert fields - set(re.findall(r"`(\w+)`", (ROOT / "docs" / "report.md").read_text())) == set()


def test_every_option_is_described():
    options = set(re.findall(r"--[a-z-]+", cudamedic("rehearse", "--help").stdout)) - {"--help"}
    assert options - set(re.findall(r"--[a-z-]+", (ROOT / "docs" / "rehearse.md").read_text())) == set()


def test_every_public_name_is_described():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in package.__all__ if f"`{name}" not in page] == ["__version__"]


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        links = [link for link in re.findall(r"\]\(([^)#]+)", page.read_text()) if "://" not in link]
        assert [link for link in links if not (page.parent / link).exists()] == [], page
