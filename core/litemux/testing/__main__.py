"""Run the conformance suite: python -m litemux.testing BACKEND [PATTERN]."""

import argparse
import json
import re
import sys
from collections import Counter

from litemux.errors import LitemuxError
from litemux.testing import CASES, run_suite


def main() -> int:
    parser = argparse.ArgumentParser("python -m litemux.testing", description="Run the conformance suite.")
    parser.add_argument("backend", help='a name, or JSON such as {"name": "acme", "level": 2}')
    parser.add_argument("pattern", nargs="?", default="", type=re.compile, help="picks cases by name")
    parser.add_argument("--pack", type=int, default=32, help="how many cases share one model")
    arguments = parser.parse_args()
    backend = json.loads(arguments.backend) if arguments.backend.startswith("{") else arguments.backend
    cases = [case for case in CASES if arguments.pattern.search(case.name)]
    counts: Counter[str] = Counter()
    try:
        for result in run_suite(backend, cases, pack=arguments.pack):
            counts[result.status] += 1
            if result.status != "passed":
                print(result, flush=True)
    except LitemuxError as error:
        parser.error(str(error))
    print(", ".join(f"{counts[status]} {status}" for status in ("passed", "refused", "failed")))
    return int(counts["failed"] > 0 or counts["passed"] == 0)


if __name__ == "__main__":
    sys.exit(main())
