import ast
import re
from pathlib import Path

import vocable
from vocable.recipes import RECIPES

PACKAGE = Path(vocable.__file__).parent
SHARED = ("engine", "data", "tokens", "nn", "metrics", "reporting")


def imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names = [f"{node.module}.{item.name}" for node in nodes if isinstance(node, ast.ImportFrom) for item in node.names]
    return names + [item.name for node in nodes if isinstance(node, ast.Import) for item in node.names]


def test_imports_point_one_way():
    banned = dict.fromkeys(SHARED, ("recipes", "migration", "serving", "cli", "api")) | {
        "recipes": ("migration", "serving", "cli", "api")
    }
    banned |= {
        f"recipes/{name}": [f"recipes.{other}" for other in RECIPES if other != name] for name in [*RECIPES, "speech"]
    }
    for folder, targets in banned.items():
        for path in (PACKAGE / folder).rglob("*.py"):
            assert not [
                name for name in imports(path) for target in targets if f"{name}.".startswith(f"vocable.{target}.")
            ], path


def test_the_engine_and_the_report_name_no_recipe():
    for path in [*(PACKAGE / "engine").glob("*.py"), *(PACKAGE / "reporting").glob("*.py")]:
        assert not re.search(rf"\b({'|'.join(RECIPES)})\b", path.read_text(), re.IGNORECASE), path
