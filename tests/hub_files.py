"""Downloads the tests' models with huggingface_hub, also from behind a caching mirror."""

from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import HfHubHTTPError


def snapshot(repo: str) -> Path:
    """A model's JSON and safetensors files in the Hugging Face cache.

    They are of the commit that config.json is served from. Left to itself, snapshot_download takes
    the one that the API names, which a mirror may be unable to list.
    """
    commit = Path(hf_hub_download(repo, "config.json")).parent.name
    patterns = ["*.json", "*.safetensors"]
    return Path(snapshot_download(repo, revision=commit, allow_patterns=patterns))


def refusal(error: BaseException | None) -> int | None:
    """403 or 404, if that answer of the Hub's is the cause of an error."""
    if not isinstance(error, HfHubHTTPError):
        return refusal(error.__cause__) if error else None
    status = error.response.status_code
    return status if status in (403, 404) else None
