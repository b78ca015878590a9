"""Renders the templates and links models, tests and resources into a graph. It touches no destination."""
