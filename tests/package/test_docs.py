"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from commands import run_example
from support import HAS_TORCHSCRIPT

ROOT = Path(__file__).parents[2]
DOCS = sorted((ROOT / "docs").glob("*.md"))
LINK = r"\]\(([^)]+)\)"
PYTHON_BLOCK = r"(?s)```python\n(.*?)```"


def found(pattern, pages):
    matches = [(page, match) for page in pages for match in re.findall(pattern, page.read_text())]
    return [
        pytest.param(page, match, id=f"{page.stem}-{i}") for i, (page, match) in enumerate(matches)
    ]


@pytest.mark.parametrize(("page", "code"), found(PYTHON_BLOCK, DOCS))
def test_python_examples(page, code, tmp_path, monkeypatch):
    if "from torch_geometric" in code and not HAS_TORCHSCRIPT:
        pytest.skip("PyTorch Geometric cannot be imported without TorchScript")
    monkeypatch.chdir(tmp_path)
    exec(compile(code, page.name, "exec"), {})


def test_example_commands(tmp_path, monkeypatch):
    """In the manual's order, since later ones use what earlier ones wrote. Training is brief."""
    monkeypatch.chdir(tmp_path)
    brief = ["--epochs", 1, "--points", 64]
    options = {"apply.py": [], "embed.py": [*brief, "--models", "default", "--grid", 4]}
    options["descriptor.py"] = ["--epochs", 1, "--pairs", 2]
    ran = set()
    for page in "examples.md", "models.md", "registration.md":
        text = (ROOT / "docs" / page).read_text()
        for code in re.findall(PYTHON_BLOCK, text):
            exec(code, {})
        text = text.replace("\nriconv ", "\npython examples/apply.py ")
        for command in re.findall(r"(?m)^(?:python|torchrun .*) examples/(.*)", text):
            script, *arguments = shlex.split(command)
            run_example(script, *arguments, *options.get(script, brief))
            ran.add(script)
    assert ran == {script.name for script in (ROOT / "examples").glob("*.py")}


@pytest.mark.parametrize(("page", "target"), found(LINK, [ROOT / "README.md", *DOCS]))
def test_links(page, target):
    name, _, anchor = target.partition("#")
    path = page.parent / name if name else page
    assert path.exists()
    if anchor:
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
        assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_the_demonstration(capsys):
    runpy.run_module("riconv_ext", run_name="__main__")
    differences = re.findall(r"largest .*: +(\S+)", capsys.readouterr().out)[:2]
    assert len(differences) == 2 and max(map(float, differences)) < 1e-3
