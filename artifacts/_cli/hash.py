"""artifacts hash CONFIG"""

import argparse
from pathlib import Path

from .._values.config.canonical import config_hash


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", type=Path, help="a YAML, JSON or TOML file")


def run(args: argparse.Namespace) -> int:
    print(config_hash(args.config))
    return 0
