"""dbt-core with dbt-duckdb, in the project that the working folder holds."""

from dbt.cli.main import dbtRunner


def _invoke(command: str) -> None:
    if not dbtRunner().invoke([command, "--quiet", "--profiles-dir", "."]).success:
        raise SystemExit(f"dbt {command} failed")


def compile_models() -> None:
    _invoke("compile")


def build_models(to: str) -> None:
    _invoke("build")
