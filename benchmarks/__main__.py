"""Runs the benchmarks: python -m benchmarks [WORKLOAD ...]."""

import argparse
import json
import os
import statistics
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.agreement import summary
from benchmarks.inputs import Inputs
from benchmarks.measure import Contender, Sample, emptied, measure
from benchmarks.results import Result, publish, table
from benchmarks.workload import Workload
from benchmarks.workloads import workloads

ONCE_IF_SECONDS = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(each.name for each in workloads(int)))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="shrink the inputs, to try the benchmarks out")
    parser.add_argument("--without", action="append", default=[], metavar="TEXT", help="skip contenders so labelled")
    parser.add_argument("--publish", action="store_true", help="write the results into docs/performance.md")
    arguments = parser.parse_args()
    known = {each.name: each for each in workloads(lambda count: max(1, round(count * arguments.scale)))}
    if unknown := set(arguments.names) - known.keys():
        parser.error(f"no workload {', '.join(unknown)}")
    if arguments.publish and (arguments.scale != 1 or arguments.without):
        parser.error("only whole workloads are published")
    results = []
    for workload in (known[name] for name in arguments.names or known):
        contenders = [each for each in workload.contenders if not any(text in each.label for text in arguments.without)]
        with tempfile.TemporaryDirectory(prefix="asset-lib-bench-") as folder, ExitStack() as stack:
            results.append(run(workload, contenders, Inputs(Path(folder), stack), arguments.runs))
        if arguments.publish:
            publish(results[-1], list(known))
    print("", table(results), sep="\n")


def run(workload: Workload, contenders: list[Contender], inputs: Inputs, runs: int) -> Result:
    """The tools take turns, so that a slow spell of the machine falls on all of them."""
    job, earlier = workload.job(inputs), workload.earlier and workload.earlier(inputs)
    samples: dict[str, list[Sample]] = {each.label: [] for each in contenders}
    expected = None
    for turn in range(runs):
        for contender in contenders:
            if turn and _once_is_enough(contender, contenders, samples):
                continue
            folder = emptied(inputs.folder / "run")
            to = _empty_destination(workload, inputs, folder)
            if workload.before:
                workload.before(contender, inputs, folder)
            if earlier is not None:
                measure(contender, workload.kind, earlier | to, folder, whole_process=workload.whole_process)
            os.sync()  # else the disk would still be writing what came before
            sample = measure(contender, workload.kind, job | to, folder, whole_process=workload.whole_process)
            samples[contender.label].append(sample)
            print(f"{workload.name}: {contender.label}: {sample.seconds:.2f} s, {sample.megabytes} MB", flush=True)
            if to and not turn and not workload.growth and contender.tool != "bare":
                stored = summary(to["to"], folder)
                expected = expected or stored
                if not stored or stored != expected:
                    odd = json.dumps([list(stored - expected), list(expected - stored)], default=str)
                    raise SystemExit(f"{contender.label} stored other values than {contenders[0].label}: {odd}")
    medians = {
        label: (statistics.median(each.seconds for each in taken), max(each.megabytes for each in taken))
        for label, taken in samples.items()
    }
    rivals = [each.label for each in contenders if each.rival]
    memory = workload.memory_target, workload.most_megabytes
    return Result(workload.name, workload.title, workload.target, workload.growth, rivals, medians, *memory)


def _once_is_enough(contender: Contender, contenders: list[Contender], samples: dict[str, list[Sample]]) -> bool:
    """For another tool that is too slow to set the ratio, or so slow that a short spell cannot move its time much."""
    limits = [2 * samples[each.label][0].seconds for each in contenders if each.rival]
    return contender.tool != "ours" and samples[contender.label][0].seconds > min([ONCE_IF_SECONDS, *limits])


def _empty_destination(workload: Workload, inputs: Inputs, folder: Path) -> dict[str, str]:
    if workload.destination in ("postgres", "distant postgres"):
        for statement in ("drop database if exists target", "create database target", "checkpoint"):
            inputs.postgres.execute(statement)
        url = inputs.postgres.url("target")
        return {"to": url if workload.destination == "postgres" else inputs.at_a_distance(url)}
    urls = {engine: f"{engine}+file://{folder}/lake" for engine in ("delta", "iceberg", "clickhouse")}
    urls["duckdb"] = "duckdb:///out.duckdb"
    return {"to": urls[workload.destination]} if workload.destination else {}


if __name__ == "__main__":
    main()
