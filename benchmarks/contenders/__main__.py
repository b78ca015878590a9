"""Runs one job with one tool, and prints what it took: TOOL KIND JOB, where JOB is JSON."""

import gc
import importlib
import json
import pickle
import resource
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

tool, kind, job = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
started = time.perf_counter()
module = importlib.import_module(f"benchmarks.contenders.{tool}")
if "pickled" in job:
    job["pages"] = pickle.loads(Path(job.pop("pickled")).read_bytes())
if "table" in job:
    job["table"] = importlib.import_module("pyarrow.ipc").open_file(Path(job["table"]).read_bytes()).read_all()
if not job.pop("cold") and kind != "define":
    module.warm_up()
    for use in {kind, urlsplit(job.get("to", "")).scheme}:
        for name in module.IMPORTS.get(use, ()):
            importlib.import_module(name)
    gc.collect()  # else some tools would pay for a pass that making the input brought on
    started = time.perf_counter()
getattr(module, kind)(**job)
seconds = time.perf_counter() - started
# Not ru_maxrss, which starts from that of the process that started this one.
own = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
kilobytes = max(int(own.split()[1]), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
print(json.dumps({"seconds": seconds, "megabytes": kilobytes // 1024}))
