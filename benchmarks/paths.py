"""Regularisation paths against glmnet, adelie, scikit-learn, celer and skglm."""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import table
from benchmarks.peers import PEERS
from benchmarks.problems import PROBLEMS, SUITES

OURS = "jaxrobust"
OTHER_PENALTIES = ["enet", "ridge", "ewr", "bridge0.5", "bridge1.5"]


class Bench:
    """Saved problems, and a worker process for each solver. Only one is ever at work."""

    def __init__(self, arguments: argparse.Namespace, stack: ExitStack) -> None:
        self.arguments, self.stack = arguments, stack
        self.names = [name for group in arguments.problems for name in SUITES.get(group, [group])]
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.workers: dict[str, subprocess.Popen] = {}

    def file(self, problem: str) -> str:
        """Give the file that holds a problem."""
        path = self.folder / f"{problem}.npz"
        if not path.exists():
            np.savez(path, **PROBLEMS[problem]()._asdict())
        return str(path)

    def ask(self, solver: str, problem: str, penalty: str) -> dict[str, Any]:
        """Time one solver on one problem."""
        if solver not in self.workers:
            python = self.arguments.adelie_python if solver == "adelie" else sys.executable
            command, pipe = [python, "-m", "benchmarks.worker", solver], subprocess.PIPE
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
            self.workers[solver] = self.stack.enter_context(worker)
        request = {"problem": self.file(problem), "penalty": penalty, "limit": self.arguments.limit}
        print(json.dumps(request), file=self.workers[solver].stdin, flush=True)
        return json.loads(self.workers[solver].stdout.readline())

    def milliseconds(self, answer: dict[str, Any]) -> float:
        """Give an answer's time. A solver that ran out of time took at least the limit."""
        timed_out = answer.get("failure", "").startswith(">")
        return 1e3 * answer.get("seconds", self.arguments.limit if timed_out else np.nan)


def _cell(answer: dict[str, Any]) -> str | float:
    return answer.get("failure") or 1e3 * answer["seconds"]


def lasso(bench: Bench) -> None:
    """Time the lasso against every peer."""
    table.start("Lasso paths, ms", "Problem", "Size", OURS, *PEERS, "Fastest peer / ours")
    ratios = []
    for name in bench.names:
        answers = [bench.ask(solver, name, "lasso") for solver in (OURS, *PEERS)]
        ours, *peers = map(bench.milliseconds, answers)
        ratios.append(np.fmin.reduce(peers) / ours)
        size = "{:,} × {:,}".format(*np.load(bench.file(name))["X"].shape)
        table.row(name, size, *map(_cell, answers), ratios[-1])
    table.row("Geometric mean", *[""] * (len(PEERS) + 2), table.geometric_mean(ratios))


def folded(bench: Bench) -> None:
    """Time MCP and SCAD against skglm, and compare the objectives that each reaches."""
    headings = [
        heading
        for penalty in ("MCP", "SCAD")
        for heading in (penalty, "skglm", "skglm / ours", "Objective, ours − skglm")
    ]
    table.start("MCP and SCAD paths, ms", "Problem", *headings)
    ratios, gaps = {"mcp": [], "scad": []}, {"mcp": [], "scad": []}
    for name in bench.names:
        cells = []
        for penalty in ratios:
            ours, peer = (bench.ask(solver, name, penalty) for solver in (OURS, "skglm"))
            ratios[penalty].append(bench.milliseconds(peer) / bench.milliseconds(ours))
            gap = "–"
            if "objectives" in ours and "objectives" in peer:
                gaps[penalty].append(np.mean(np.divide(ours["objectives"], peer["objectives"])) - 1)
                gap = f"{gaps[penalty][-1]:+.2%}"
            cells += [_cell(ours), _cell(peer), ratios[penalty][-1], gap]
        table.row(name, *cells)
    means = [
        cell
        for penalty, found in gaps.items()
        for cell in (
            "",
            "",
            table.geometric_mean(ratios[penalty]),
            f"{np.mean(found):+.2%}" if found else "–",
        )
    ]
    table.row("Mean", *means)


def ewl(bench: Bench) -> None:
    """Time an EWL path against the lasso's, and a grid of 8 ratios against one path."""
    table.start("EWL paths, ms", "Problem", "Lasso", "EWL", "8 ratios", "EWL / lasso", "Grid / EWL")
    ratios = []
    for name in bench.names:
        answers = [bench.ask(OURS, name, penalty) for penalty in ("lasso", "ewl", "ewl-grid")]
        plain, single, grid = map(bench.milliseconds, answers)
        ratios.append((single / plain, grid / single))
        table.row(name, *map(_cell, answers), *ratios[-1])
    table.row("Geometric mean", "", "", "", *map(table.geometric_mean, zip(*ratios, strict=True)))


def others(bench: Bench) -> None:
    """Time and certify the remaining penalties, each on its default grid."""
    table.start("Other penalties, ms", "Problem", *OTHER_PENALTIES)
    for name in bench.names:
        table.row(name, *(_cell(bench.ask(OURS, name, penalty)) for penalty in OTHER_PENALTIES))


def _fresh(*arguments: str) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.fresh", *arguments]
    return json.loads(subprocess.check_output(command))


def first_call(bench: Bench) -> None:
    """Time the first MCP path of a fresh process, without and with the imports."""
    headings = OURS, "skglm", "Ours / skglm", "The same with imports"
    table.start("First MCP path of a process, s", "Problem", *headings)
    present = bench.ask("skglm", "small", "mcp").get("failure") != "missing"
    ratios = []
    for name in bench.names:
        ours = _fresh("first-call", OURS, bench.file(name), "mcp")
        # A path that skglm cannot finish would hide its compilation.
        failure = bench.ask("skglm", name, "mcp").get("failure") if present else "missing"
        if failure:
            table.row(name, ours["call"], failure, np.nan, np.nan)
            continue
        peer = _fresh("first-call", "skglm", bench.file(name), "mcp")
        ratios.append((ours["call"] / peer["call"], sum(ours.values()) / sum(peer.values())))
        table.row(name, ours["call"], peer["call"], *ratios[-1])
    table.row("Geometric mean", "", "", *map(table.geometric_mean, zip(*ratios, strict=True)))


def memory(bench: Bench) -> None:
    """Measure the peak memory of a very wide path."""
    found = _fresh("memory")
    headings = "X, MB", "Result, MB", "Added peak, MB", "Added / (X + result)", "Warm, s"
    table.start("Memory of a lasso path", "Size", *headings, "Certified")
    sizes = [found[name] / 1e6 for name in ("X", "result", "added")]
    certified = "yes" if found["excess"] <= 1 else "no"
    table.row("500 × 100,000", *sizes, sizes[2] / sum(sizes[:2]), found["seconds"], certified)


SECTIONS = {
    section.__name__.replace("_", "-"): section
    for section in (lasso, folded, ewl, others, first_call, memory)
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options of this benchmark."""
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=[*SECTIONS])
    parser.add_argument("--problems", nargs="+", choices=[*SUITES, *PROBLEMS], default=[*SUITES])
    parser.add_argument("--adelie-python", default=sys.executable, help="a Python that has adelie")
    parser.add_argument("--limit", type=int, default=10, help="seconds allowed to a peer's path")


def run(arguments: argparse.Namespace) -> None:
    """Print the chosen sections."""
    with ExitStack() as stack:
        bench = Bench(arguments, stack)
        for name in arguments.sections:
            SECTIONS[name](bench)
