"""Imports point one way, and importing the package stays light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "riconv_ext"
# Each may import only itself and those before it.
LAYERS = """
version storage torch_internals geometries groups padding layers rotations native files folders
reference ops compat nn models checkpoint registration commands
"""


@pytest.mark.parametrize("layer", LAYERS.split())
def test_a_layer_imports_only_those_below_it(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/*.py")]
    imported = {
        name.split(".")[0]
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.level == len(file.relative_to(PACKAGE).parts)
        for name in ([node.module] if node.module else [alias.name for alias in node.names])
    }
    assert files and imported <= set(LAYERS.split()[: LAYERS.split().index(layer)])


def test_the_import_loads_neither_the_compiler_nor_the_file_readers():
    code = "import sys, riconv_ext; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "riconv_ext.models" in loaded
    assert not {"torch._dynamo", "sympy", "trimesh", "laspy", "lzf"} & set(loaded)
