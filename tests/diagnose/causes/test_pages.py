"""Every cause has a whole page, and the manual shows the same one."""

import re

from product import ROOT, cudamedic

from cudamedic._diagnose.causes import IDS, page


def test_no_section_is_empty_and_no_reference_dangles():
    for cause in map(page, IDS):
        assert cause.id in IDS
        assert [heading for heading, text in cause.sections.items() if len(text) < 30 or text.count("`") % 2] == []
        assert set(re.findall(r"see `([a-z-]+)`", " ".join(cause.sections.values()))) <= set(IDS)


def test_the_manual_is_current():
    """To renew it: `cudamedic causes --markdown > docs/causes.md`."""
    assert cudamedic("causes", "--markdown").stdout == (ROOT / "docs/causes.md").read_text()


def test_a_page_is_shown_whole():
    printed, cause = cudamedic("causes", "Driver_Too_Old").stdout, page("driver-too-old")
    assert [text for text in (*cause.sections.values(), *cause.sources) if text not in printed] == []
