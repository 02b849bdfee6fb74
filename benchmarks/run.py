"""Time Vocable beside its baselines, in one run, at the same precision and on the same data. Nothing is downloaded.

python benchmarks/run.py --device cpu|cuda [--only NAME] [--json]
"""

import argparse
import importlib
import json
import sys
from pathlib import Path

import torch

BENCHMARKS = {
    "csm-train": "benchmarks.csm_train",
    "orpheus-train": "benchmarks.orpheus_train",
}
"""Each module's `run(device)` gives positions a second for `ours` and for each baseline."""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--only", choices=BENCHMARKS, action="append")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA device here; use --device cpu")

    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    rows = []
    for name in arguments.only or BENCHMARKS:
        print(f"Timing {name}", file=sys.stderr)
        rates = importlib.import_module(BENCHMARKS[name]).run(torch.device(arguments.device))
        ours = rates.pop("ours")
        rows += [
            {
                "name": name,
                "versus": versus,
                "ours": ours,
                "baseline": rate,
                "ratio": ours / rate,
                "unit": "positions/s",
            }
            for versus, rate in rates.items()
        ]
    if arguments.json:
        print(json.dumps({"device": arguments.device, "threads": torch.get_num_threads(), "rows": rows}))
        return
    print(f"{'name':<16}{'versus':<10}{'ours':>10}{'baseline':>10}{'ratio':>8}  unit")
    for row in rows:
        print("{name:<16}{versus:<10}{ours:>10,.0f}{baseline:>10,.0f}{ratio:>7.2f}x  {unit}".format(**row))


if __name__ == "__main__":
    main()
