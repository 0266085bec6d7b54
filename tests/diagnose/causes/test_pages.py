"""Every cause has a whole page, and the manual shows the same one."""

import re
from pathlib import Path

from product import ROOT, cudamedic

from cudamedic._diagnose import causes
from cudamedic._diagnose.causes import IDS, page


def test_no_section_is_empty_and_no_reference_dangles():
    for cause_id in IDS:
        cause = page(cause_id)
        assert (cause.id, len(cause.sections)) == (cause_id, len(page("script-error").sections))
        assert [heading for heading, text in cause.sections.items() if len(text) < 30 or text.count("`") % 2] == []
        assert set(re.findall(r"see `([a-z-]+)`", " ".join(cause.sections.values()))) <= set(IDS)


def test_each_cause_has_a_folder_and_words_of_its_own():
    folders = {file.parent.name.replace("_", "-") for file in Path(causes.__file__).parent.glob("*/__init__.py")}
    assert sorted(IDS) == sorted(folders - {"shared"})
    texts = [text for cause in map(page, IDS) for text in cause.sections.values()]
    assert [text for text in texts if texts.count(text) > 1] == []


def test_the_manual_is_current():
    """To renew it: `cudamedic causes --markdown > docs/causes.md`."""
    assert cudamedic("causes", "--markdown").stdout == (ROOT / "docs/causes.md").read_text()


def test_a_page_is_shown_whole():
    printed, cause = cudamedic("causes", "Driver_Too_Old").stdout, page("driver-too-old")
    assert [text for text in (*cause.sections.values(), *cause.sources) if text not in printed] == []
