"""The trainer of tests/fixtures/miniature. See docs/accuracy.md."""
