"""MkDocs hooks, which let the same Markdown work on GitHub and as a site."""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
UPWARD_LINK = re.compile(r"(?<=\]\()(\.\./[^)#]+)[^)]*")


def on_config(config: MkDocsConfig) -> None:
    config.nav = _expand_folders(config.nav or [])


def _expand_folders(nav: list[Any]) -> list[Any]:
    """Replace each entry that ends in a slash with that folder's pages, its index first."""
    expanded: list[Any] = []
    for entry in nav:
        if isinstance(entry, dict):
            [(title, target)] = entry.items()
            expanded.append({title: _expand_folders(target) if isinstance(target, list) else target})
        elif entry.endswith("/"):
            pages = sorted((DOCS / entry).glob("*.md"), key=lambda page: (page.stem != "index", page.stem))
            expanded += [entry + page.name for page in pages]
        else:
            expanded.append(entry)
    return expanded


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Copy each test, example or source file that a page links to into the site, as plain text.

    The project has no public address that such a link could use instead. A link to a file that does not
    exist is left as it is, so that MkDocs reports it.
    """
    folder = posixpath.dirname(page.file.src_uri)

    def relink(link: re.Match[str]) -> str:
        target = (DOCS / folder / link[1]).resolve()
        if target.is_relative_to(DOCS) or not target.is_file():
            return link[0]
        copy = f"repository/{target.relative_to(ROOT).as_posix()}.txt"
        if copy not in files.src_uris:
            # The byte order mark tells a browser that the text is UTF-8.
            files.append(File.generated(config, copy, content=target.read_text("utf-8").encode("utf-8-sig")))
        return posixpath.relpath(copy, folder or ".")

    return UPWARD_LINK.sub(relink, markdown)
