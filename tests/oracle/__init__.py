"""Tools and tests that need torch and transformers. See docs/contributing.md."""
