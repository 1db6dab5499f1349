"""Tests of the engine against committed results of transformers. See docs/accuracy.md."""
