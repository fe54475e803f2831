import re
from urllib.parse import unquote, urlsplit

import pytest
from docs.pages import PAGES, ROOT, anchors_in, links_in


def broken_links(path):
    for link in links_in(path):
        url = urlsplit(link)
        target = path.parent / unquote(url.path) if url.path else path
        if not url.scheme and (not target.exists() or url.fragment and unquote(url.fragment) not in anchors_in(target)):
            yield link


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_and_anchors_resolve(page):
    assert list(broken_links(ROOT / page)) == []


@pytest.mark.parametrize("page", PAGES)
def test_the_scripts_that_a_page_names_exist(page):
    named = re.findall(r"\b(?:benchmarks|examples|scripts|tests)/[\w/]+\.(?:py|sh)\b", (ROOT / page).read_text("utf-8"))
    assert [name for name in named if not (ROOT / name).is_file()] == []


def test_broken_links_are_found(tmp_path):
    good = "[a](#the-top_p-option) [b](page.md#the-top_p-option-1) [c](https://example.com/none#none)"
    bad = '| [d](#none) | ![e](none.svg) |\n|---|---|\n\n<img src="none.png">'
    (page := tmp_path / "page.md").write_text("# The `top_p` option?\n" * 2 + f"{good}\n\n{bad}")
    assert list(broken_links(page)) == ["#none", "none.svg", "none.png"]
