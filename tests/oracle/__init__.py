"""Tools and tests that need torch and transformers. See docs/accuracy.md."""
