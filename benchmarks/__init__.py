"""Times asset-lib beside its peers. See docs/performance.md."""
