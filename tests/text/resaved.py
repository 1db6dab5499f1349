"""Checkpoints whose tokenizer.json is not all there is to their tokenizer."""

import json
from pathlib import Path
from typing import Any

THAI = "สวัสดีครับ วันนี้อากาศเป็นอย่างไรบ้าง"


def without_marks(text: str) -> str:
    """Qwen3.5's tokenizer.json, as a tool that knows only Qwen2's pattern saves it."""
    changed = text.replace(r"[\\p{L}\\p{M}]+", r"\\p{L}+").replace(r"\\p{M}", "")
    assert changed != text
    return changed


def write(folder: Path, tokenizer: str, config: dict[str, Any], **model: Any) -> Path:
    (folder / "tokenizer.json").write_text(tokenizer, encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "config.json").write_text(json.dumps(model))
    return folder
