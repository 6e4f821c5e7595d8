"""Regularisation paths against glmnet, adelie, scikit-learn, celer and skglm."""

from functools import partial

import numpy as np

from benchmarks import table
from benchmarks.bench import OURS, Bench, cell, declare, run_sections
from benchmarks.fresh import measure
from benchmarks.peers import LASSO_PEERS as PEERS
from benchmarks.problems import SUITES

OTHER_PENALTIES = ["enet", "ridge", "ewr", "bridge0.5", "bridge1.5"]


def lasso(bench: Bench) -> None:
    """Time the lasso against every peer."""
    table.start("Lasso paths, ms", "Problem", "Size", OURS, *PEERS, "Fastest peer / ours")
    ratios = []
    for name in bench.names:
        answers = [bench.ask(solver, name, "lasso") for solver in (OURS, *PEERS)]
        ours, *peers = map(bench.milliseconds, answers)
        ratios.append(np.fmin.reduce(peers) / ours)
        table.row(name, bench.size(name), *map(cell, answers), ratios[-1])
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
            cells += [cell(ours), cell(peer), ratios[penalty][-1], gap]
        table.row(name, *cells)
    means = [
        mean
        for penalty, found in gaps.items()
        for mean in (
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
        table.row(name, *map(cell, answers), *ratios[-1])
    table.row("Geometric mean", "", "", "", *map(table.geometric_mean, zip(*ratios, strict=True)))


def others(bench: Bench) -> None:
    """Time and certify the remaining penalties, each on its default grid."""
    table.start("Other penalties, ms", "Problem", *OTHER_PENALTIES)
    for name in bench.names:
        table.row(name, *(cell(bench.ask(OURS, name, penalty)) for penalty in OTHER_PENALTIES))


def first_call(bench: Bench) -> None:
    """Time the first MCP path of a fresh process, without and with the imports."""
    headings = OURS, "skglm", "Ours / skglm", "The same with imports"
    table.start("First MCP path of a process, s", "Problem", *headings)
    present = bench.ask("skglm", "small", "mcp").get("failure") != "missing"
    ratios = []
    for name in bench.names:
        ours = measure("first-call", OURS, bench.file(name), "mcp")
        # A path that skglm cannot finish would hide its compilation.
        failure = bench.ask("skglm", name, "mcp").get("failure") if present else "missing"
        if failure:
            table.row(name, ours["call"], failure, np.nan, np.nan)
            continue
        peer = measure("first-call", "skglm", bench.file(name), "mcp")
        ratios.append((ours["call"] / peer["call"], sum(ours.values()) / sum(peer.values())))
        table.row(name, ours["call"], peer["call"], *ratios[-1])
    table.row("Geometric mean", "", "", *map(table.geometric_mean, zip(*ratios, strict=True)))


def memory(bench: Bench) -> None:
    """Measure the peak memory of a very wide path."""
    found = measure("memory")
    headings = "X, MB", "Result, MB", "Added peak, MB", "Added / (X + result)", "Warm, s"
    table.start("Memory of a lasso path", "Size", *headings, "Certified")
    sizes = [found[name] / 1e6 for name in ("X", "result", "added")]
    certified = "yes" if found["excess"] <= 1 else "no"
    table.row("500 × 100,000", *sizes, sizes[2] / sum(sizes[:2]), found["seconds"], certified)


SECTIONS = {
    section.__name__.replace("_", "-"): section
    for section in (lasso, folded, ewl, others, first_call, memory)
}


add_arguments = partial(declare, sections=SECTIONS, suites=[*SUITES])
run = partial(run_sections, sections=SECTIONS)
