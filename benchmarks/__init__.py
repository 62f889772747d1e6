"""Times every layer against its peers. See docs/performance.md."""
