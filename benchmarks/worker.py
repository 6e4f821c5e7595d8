"""Time one solver in a process of its own, so that no two share threads or libraries.

Usage: ``python -m benchmarks.worker SOLVER``. Each line of input is a JSON request that names a
saved problem and a penalty. Each line of output is a JSON answer.
"""

import json
import logging
import math
import signal
import sys
import warnings
from typing import Any

import numpy as np

from benchmarks.judge import judge
from benchmarks.peers import PEERS, Peer
from benchmarks.problems import Problem

# Repeats of the chosen setting fill this time; their median is reported.
TIMING_SECONDS = 0.6
# A variant this many times slower than the peer's best so far is given up.
HOPELESS = 2.0
R_START_SECONDS = 2


def _expire(*_: object) -> None:
    raise TimeoutError


def time_peer(peer: Peer, problem: Problem, penalty: str, limit: float) -> dict[str, Any]:
    """Time the fastest variant, at the loosest tolerance whose path is certified."""
    n, p = problem.X.shape
    problem = problem._replace(X=np.asfortranarray(problem.X))
    best: dict[str, Any] = {"failure": "uncertified"}
    tolerances = list(peer.tolerances)
    for variant in peer.variants:
        if (variant.startswith("covariance") and p > 2 * n) or (
            variant == "modified.Newton" and penalty != "binomial"
        ):
            continue
        for tol in tolerances:
            # The extra seconds cover starting R and handing it the data.
            extra = R_START_SECONDS * (peer.package == "glmnet")
            signal.alarm(math.ceil(min(limit, HOPELESS * best.get("seconds", limit)) + extra))
            try:
                coef, times = peer.run(problem, penalty, variant, tol, 0)
            except TimeoutError:
                best = best if "seconds" in best else {"failure": f">{limit:g} s"}
                break
            finally:
                signal.alarm(0)
            if len(coef) < len(problem.lams):
                break
            verdict = judge(problem, penalty, coef)
            if verdict.excess <= 1:
                if penalty == "lasso-cv":  # Its variants converge alike, and each run is long.
                    tolerances = [looser for looser in peer.tolerances if looser <= 10 * tol]
                if times[0] < 2 * TIMING_SECONDS:
                    times = peer.run(problem, penalty, variant, tol, TIMING_SECONDS + times[0])[1]
                seconds = float(np.median(times[1:] or times))
                if seconds < best.get("seconds", np.inf):
                    best = {"seconds": seconds, "setting": f"{variant}, {tol:g}"}
                    best |= verdict._asdict()
                break
    return best


def serve(solver: str) -> None:
    """Answer requests until the input ends."""
    warnings.simplefilter("ignore")
    logging.disable()
    signal.signal(signal.SIGALRM, _expire)
    warm = set()
    for line in sys.stdin:
        request = json.loads(line)
        problem, penalty = Problem(**np.load(request["problem"])), request["penalty"]
        if solver == "jaxrobust":
            from benchmarks.ours import time_ours

            answer = time_ours(problem, penalty, TIMING_SECONDS)
        elif not PEERS[solver].installed():
            answer = {"failure": "missing"}
        else:
            peer = PEERS[solver]
            if peer.package != "glmnet" and penalty not in warm:
                # Imports and compilation must not count against the limit.
                X = np.asfortranarray(problem.X[:, :2])
                for variant in peer.variants:
                    toy = Problem(X, problem.y, problem.lams[-1] * np.array([0.1, 0.01]))
                    peer.run(toy, penalty, variant, peer.tolerances[0], 0)
                warm.add(penalty)
            answer = time_peer(peer, problem, penalty, request["limit"])
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
