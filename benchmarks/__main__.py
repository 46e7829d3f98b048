"""Prints the table in docs/performance.md. Exits 1 if a target is missed."""

import argparse
import sys

from . import checking, exporting, gpu, launching, many_ranks, reading, recording, scaling, stopping

GROUPS = {
    "recording": recording,
    "checking": checking,
    "gpu": gpu,
    "exporting": exporting,
    "scaling": scaling,
    "reading": reading,
    "launching": launching,
    "ranks": many_ranks,
    "stopping": stopping,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=GROUPS, action="append", help="one group; may repeat")
    all_met = True
    chosen = parser.parse_args().only or GROUPS
    print("| Work | Measured | Target, at most |\n| --- | --- | --- |")
    for name in chosen:
        for result in GROUPS[name].measure():
            missed = "" if result.met else " (missed)"
            print(f"| {result.work} | {result.measured}{missed} | {result.target} |", flush=True)
            all_met &= result.met
    return 0 if all_met else 1


sys.exit(main())
