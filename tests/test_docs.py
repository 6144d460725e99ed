"""The manual's examples run, and its links lead somewhere."""

import argparse
import re
import runpy
import shlex
from pathlib import Path
from unittest import mock

import pytest
from commands import run_example

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def found(pattern):
    matches = [(page, match) for page in PAGES for match in re.findall(pattern, page.read_text())]
    return [
        pytest.param(page, match, id=f"{page.stem}-{i}") for i, (page, match) in enumerate(matches)
    ]


@pytest.mark.parametrize(("page", "code"), found(r"(?s)```python\n(.*?)```"))
def test_python_examples(page, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(code, page.name, "exec"), {})


@pytest.mark.parametrize(("page", "command"), found(r"examples/(\w+\.py [^`\n#]*)"))
def test_commands_take_the_options_shown(page, command):
    class Parsed(Exception):
        pass

    parse = argparse.ArgumentParser.parse_args

    def stop_after_parsing(parser):
        raise Parsed(parse(parser))

    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", stop_after_parsing),
        pytest.raises(Parsed),
    ):
        run_example(*shlex.split(command))


@pytest.mark.parametrize(("page", "target"), found(r"\]\(([^)#]+)"))
def test_links(page, target):
    assert (page.parent / target).exists()


def test_the_demonstration(capsys):
    runpy.run_module("riconv_ext", run_name="__main__")
    differences = re.findall(r"largest .*: +(\S+)", capsys.readouterr().out)[:2]
    assert len(differences) == 2 and max(map(float, differences)) < 1e-3
