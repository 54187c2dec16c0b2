"""The files of --report: a page for each take and, for a directory, an index."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import rigflow
from rigflow.cli.console import print_message
from rigflow.errors import RigFlowError
from rigflow.files import check_file_kind, write_atomically

if TYPE_CHECKING:
    from rigflow.motion.clip import Clip

_MAX_NAME_LENGTH = 24


@dataclass(frozen=True)
class Pages:
    source: Path  # a file or a directory of takes
    report: Path

    def __post_init__(self) -> None:
        if not self.source.is_dir() and self.report.suffix.lower() != ".html":
            raise RigFlowError(f"the report is a web page; name it {self.report.absolute().with_suffix('.html')}")
        _check_page(self.main_page)

    @property
    def main_page(self) -> Path:
        """The page of a file's first take, or a directory's index."""
        is_page = self.report.suffix.lower() == ".html" and not (self.source.is_dir() and self.report.is_dir())
        return self.report if is_page else self.report / "index.html"

    def get_path(self, path: Path, take_index: int, take_name: str) -> Path:
        page = self.report
        if self.source.is_dir():
            directory = page.with_name(f"{page.stem}-takes") if page == self.main_page else page
            page = directory / f"{path.relative_to(self.source)}.html"
        label = re.sub(r"[^\w-]+", "_", take_name)[:_MAX_NAME_LENGTH]
        return page.with_suffix(f".{take_index + 1}-{label}.html") if take_index else page

    def write_take(self, path: Path, take_index: int, before: "Clip", after: "Clip", **options: Any) -> Path:
        """Write the page of one of the takes in the file `path`, and return its path. `options` are `report`'s."""
        _write_page(page := self.get_path(path, take_index, before.name), rigflow.report(before, after, **options))
        if take_index and not self.source.is_dir():
            print_message(f"Wrote {page}")
        return page

    def get_url(self, page: Path) -> str:
        """Return the URL of `page`, relative to the index."""
        return quote(os.fsencode(page.relative_to(self.main_page.parent).as_posix()))

    def write_index(self, rows: list[dict[str, Any]]) -> None:
        from rigflow.jobs.report import render_index

        _write_page(self.main_page, render_index(self.source.absolute().name, rows))
        print_message(f"Wrote {self.main_page}")


def _check_page(path: Path) -> None:
    check_file_kind(path, "<title>RigFlow report</title>", "a report of RigFlow's")


def _write_page(path: Path, html: str) -> None:
    _check_page(path)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8")
