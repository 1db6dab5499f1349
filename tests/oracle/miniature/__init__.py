"""The trainer of tests/fixtures/miniature. See docs/contributing.md."""
