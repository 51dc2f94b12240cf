"""The manual's examples run, and its links lead somewhere.

A page's `sh` and `python` blocks run in order, in a folder that holds a copy of configs/. What must not be
run, such as a server or an install, goes in a `console` block.
"""

import doctest
import os
import re
import runpy
import shutil
import subprocess
import sysconfig
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from posto_stream.schemas import convert
from posto_stream.service.config import Config
from tests.command_lines import unknown_options

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
WITH_DOCTESTS = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("posto_stream/**/*.py"))
    if b">>> " in path.read_bytes()
]

# 1 and 3 are verdicts. Other programs fail with 1, and a pipe hides a status, so messages count too.
STOP_ON_FAILURE = """trap 'status=$?; [ $status = 1 ] || [ $status = 3 ] || exit $status' ERR"""
FAILURE = re.compile(r"^Traceback|^Error:|^REJECTED|No such file", re.MULTILINE)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, *languages):
    return [token for token in tokens(page) if token.type == "fence" and token.info in languages]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    return tmp_path


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh", "python")], ids=lambda page: page.name)
def test_examples_run(page, scratch):
    names = {}
    for block in blocks(page, "sh", "python"):
        line = block.map[0] + 1
        if block.info == "python":
            script = scratch / f"line_{line}.py"
            script.write_text(block.content, encoding="utf-8")
            names = runpy.run_path(str(script), names, "__main__")
        else:
            done = subprocess.run(
                ["bash", "-c", f"{STOP_ON_FAILURE}\n{block.content}"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            report = f"{page.name}, line {line}:\n{block.content}\n{done.stdout[-3000:]}"
            assert done.returncode in (0, 1, 3) and not FAILURE.search(done.stdout), report


def anchors(page):
    found = tokens(page)
    titles = (found[k + 1].content for k, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in inline)
    return [target for target in targets if target and "://" not in target]


@every_page
def test_links_and_images_lead_somewhere(page):
    def exists(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not exists(link)] == []


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} - set(links(ROOT / "README.md")) == set()


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "toml")], ids=lambda page: page.name)
def test_toml_examples_are_configurations(page):
    for block in blocks(page, "toml"):
        assert convert(tomllib.loads(block.content), Config) != Config(), block.content


@every_page
def test_commands_that_are_not_run_have_real_options(page):
    text = "".join(block.content for block in blocks(page, "console")).replace("\\\n", "")
    for name, rest in re.findall(r"^(?:\$ )?posto-stream (\w+)([^#|\n]*)", text, re.MULTILINE):
        assert unknown_options(name, rest) == set(), name + rest


@pytest.mark.parametrize("module", WITH_DOCTESTS)
def test_docstring_examples(module, scratch):
    failed, attempted = doctest.testmod(import_module(module), verbose=False)
    assert attempted and not failed
