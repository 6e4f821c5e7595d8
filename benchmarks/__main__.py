"""Run the benchmarks, one solver at a time, and print Markdown tables."""

import argparse
import sys

from benchmarks import paths

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    areas = parser.add_subparsers(required=True)
    for name, area in {"paths": paths}.items():
        options = areas.add_parser(name, help=area.__doc__)
        area.add_arguments(options)
        options.set_defaults(run=area.run)
    arguments = parser.parse_args(sys.argv[1:] or ["paths"])
    arguments.run(arguments)
