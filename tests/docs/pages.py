"""Reads the docs' examples, links and headings."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "examples/README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
_NOT_CODE = ("", "text", "json")


class Example(NamedTuple):
    """A block of Python, or one line of a shell."""

    where: str
    is_python: bool
    text: str


def parse(path):
    return MarkdownIt("commonmark").enable("table").parse(path.read_text(encoding="utf-8"))


def examples_in(page):
    for block in parse(ROOT / page):
        where, language = f"{page}:{block.map[0] + 1}" if block.map else page, block.info.strip()
        if block.type != "fence" or language in _NOT_CODE:
            continue
        assert language in ("python", "py", "sh", "console"), f"{where}: nothing runs a block of {language}"
        if language in ("python", "py"):
            yield Example(where, True, block.content)
            continue
        lines = block.content.replace("\\\n", " ").splitlines()
        if language == "console":  # the other lines are output
            lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        yield from (Example(where, False, line.strip()) for line in lines if shlex.split(line, comments=True))


def links_in(path):
    for block in parse(path):
        for token in (block, *(block.children or [])):
            if token.type in ("link_open", "image"):
                yield token.attrs.get("href", token.attrs.get("src"))
            elif token.type in ("html_block", "html_inline"):
                yield from re.findall(r'\b(?:href|src|srcset)="([^"]*)"', token.content)


def anchors_in(path):
    """As GitHub makes them."""
    anchors, tokens = [], parse(path)
    for opening, heading in zip(tokens, tokens[1:], strict=False):
        if opening.type == "heading_open":
            title = "".join(token.content for token in heading.children)
            anchors.append(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-"))
    return {f"{name}-{count}" if (count := anchors[:i].count(name)) else name for i, name in enumerate(anchors)}
