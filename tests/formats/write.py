"""Writes a folder's fixtures with the code of a commit: python -m tests.formats.write v1 31a74d3"""

import argparse
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from local_servers.postgres import running_postgres
from tests.formats.archives import URLS, dump, pack

HERE = Path(__file__).parent
KINDS = [*URLS, "postgres", "function", "sources"]


def check_out(commit, folder):
    command = ["git", "archive", commit, "asset_lib"]
    archive = subprocess.run(command, cwd=HERE.parent.parent, check=True, stdout=subprocess.PIPE).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")


def our_names(code):
    """Every word of the commit's source that starts with _al_, for the test that the fixtures leave none out."""
    return sorted({name for path in code.rglob("*.py") for name in re.findall(r"\b_al_\w+", path.read_text())})


def write(version, code, kind, folder):
    def run_history(url):
        # PYTHONPATH comes before an installed asset-lib, so the history runs on the commit's code.
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(code), str(HERE)]), "TZ": "UTC"}
        subprocess.run([sys.executable, "-m", f"{version}.history", kind, url], cwd=folder, env=environment, check=True)

    if kind in ("postgres", "sources"):
        with running_postgres("fsync=off") as server:
            run_history(server.url())
            if kind == "postgres":
                dump(server, "postgres", folder / "dump.sql")
    else:
        run_history(URLS.get(kind, "").format(folder=folder))
    if kind == "duckdb":
        shutil.copy(folder / "schema.json", HERE / version)
    pack(folder, HERE / version / f"{kind}.tar.xz")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", help="a folder in tests/formats that has a history.py")
    parser.add_argument("commit", help="a commit or tag of this repository")
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="asset-lib-fixtures-") as temporary:
        root = Path(temporary).resolve()
        check_out(arguments.commit, root / "code")
        (HERE / arguments.version / "names.txt").write_text("\n".join(our_names(root / "code")) + "\n")
        for kind in arguments.only:
            (root / kind).mkdir()
            write(arguments.version, root / "code", kind, root / kind)
            print(f"Wrote {arguments.version}/{kind}.tar.xz", flush=True)


if __name__ == "__main__":
    main()
