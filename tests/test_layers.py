import ast
import re
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from itertools import accumulate, islice
from pathlib import Path

import vocable
from vocable.recipes import RECIPES

PACKAGE = Path(vocable.__file__).parent
LAYERS = [
    ("errors", "console", "files", "text_files", "config", "hub"),
    ("data",),
    ("models", "audio", "text"),
    ("speaking",),
    ("serving",),
    ("devices", "ranks", "settings"),
    ("nn",),
    ("reporting",),
    ("engine",),
    ("speech", "metrics", "exporting"),
    ("corpus",),
    ("tts",),
    ("recipes",),
    ("training",),
    ("migration", "sweeps"),
    ("api",),
    ("__init__",),
    ("studio",),
    ("cli",),
    ("__main__",),
]
"""A module imports from its own layer and from those before it."""
LIGHT_PACKAGES = ("audio", "text", "speaking", "serving")
HEAVY_LIBRARIES = {"torch", "transformers", "pyarrow"}


def imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    assert not any(getattr(node, "level", 0) for node in nodes), f"{path}: a relative import would escape these tests"
    names = [f"{node.module}.{item.name}" for node in nodes if isinstance(node, ast.ImportFrom) for item in node.names]
    return names + [item.name for node in nodes if isinstance(node, ast.Import) for item in node.names]


def test_imports_point_one_way():
    rank = {name: number for number, layer in enumerate(LAYERS) for name in layer}
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).with_suffix("").parts[0]
        used = {name.split(".")[1] for name in imports(path) if name.startswith("vocable.")}
        assert max(rank[name] for name in {own, *used}) == rank[own], path


def test_only_a_recipe_and_its_migration_import_that_recipe():
    folders = {name.replace("-", "_") for name in RECIPES}
    for path in PACKAGE.rglob("*.py"):
        used = {name.split(".")[2] for name in imports(path) if name.startswith("vocable.recipes.")} & folders
        assert used <= set(path.relative_to(PACKAGE).with_suffix("").parts[1:2]), path


def test_the_engine_and_the_report_name_no_recipe():
    for path in [*(PACKAGE / "engine").rglob("*.py"), *(PACKAGE / "reporting").glob("*.py")]:
        assert not re.search(rf"\b({'|'.join(RECIPES)})\b", path.read_text(), re.IGNORECASE), path


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


def import_graph():
    """Each module's imports, those inside functions and for type checkers too."""
    paths = {module_name(path): path for path in PACKAGE.rglob("*.py")}
    return {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports(path)} & paths.keys()
        for module, path in paths.items()
    }


def test_no_module_or_package_is_in_a_circle_of_imports():
    modules, siblings = import_graph(), {}
    TopologicalSorter(modules).prepare()
    for module, used in modules.items():
        for other in used:
            pairs = zip(
                accumulate(module.split("."), "{}.{}".format),
                accumulate(other.split("."), "{}.{}".format),
                strict=False,
            )
            for own, theirs in islice((pair for pair in pairs if pair[0] != pair[1]), 1):
                siblings.setdefault(own, set()).add(theirs)
    TopologicalSorter(siblings).prepare()


def test_no_module_takes_a_private_name_of_another():
    defined, used = {}, {}
    for path in PACKAGE.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        defined[path] = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        defined[path] |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        defined[path] |= {
            node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        }
        used[path] = {node.attr for node in attributes} - defined[path]
        used[path] |= {name.rpartition(".")[2] for name in imports(path) if name.startswith("vocable.")}
    private = {name for names in defined.values() for name in names if re.fullmatch(r"_[^_].*", name)}
    assert not {module_name(path): names & private for path, names in used.items() if names & private}


def test_speaking_needs_no_torch_transformers_or_pyarrow():
    paths = [path for package in LIGHT_PACKAGES for path in (PACKAGE / package).rglob("*.py")]
    for path in paths:
        assert not {name.partition(".")[0] for name in imports(path)} & HEAVY_LIBRARIES, path
    program = f"import sys, vocable, {', '.join(map(module_name, paths))}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.split()) & HEAVY_LIBRARIES


def test_no_package_has_over_twenty_modules():
    sizes = Counter(path.parent for path in PACKAGE.rglob("*.py"))
    assert not {folder: size for folder, size in sizes.items() if size > 20}


def test_recipes_holds_only_recipes_and_their_base_classes():
    recipes = PACKAGE / "recipes"
    assert {path.stem for path in recipes.glob("*.py")} == {"__init__", "base", "speech"}
    assert {path.parent.name for path in recipes.glob("*/*.py")} == {name.replace("-", "_") for name in RECIPES}
