"""An example project, which loads a repository's GitHub issues, and its deployment on each host."""
