"""Ready-made resources. Defining one does no I/O."""

__all__: list[str] = []
