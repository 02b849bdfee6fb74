"""Using an export as its model card says."""

import re


def run_card(folder):
    """Run the card's code, from the folder that holds `folder`. Returns its variables."""
    [code] = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    exec(code, variables := {})
    return variables
