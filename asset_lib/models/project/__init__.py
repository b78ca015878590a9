"""Reads a project's files: models, seeds, macros and YAML. Nothing is rendered yet."""
