"""Images through the server, against transformers, and against the trainer's drafts."""

import io
import json
import random

import pytest
import torch
from accuracy.metrics import TOLERANCE
from media.pictures import asking, halves, noise, save
from PIL import Image
from server.serving import Server
from transformers import AutoImageProcessor, AutoModelForImageTextToText

from oracle.miniature.expect import DRAFTS, load_network

# All three are resized, and their tokens outnumber their positions.
FILES = [save(halves("red", "blue", (333, 217)), "JPEG"), save(noise(70, 300)), save(noise(90, 50))]
REPLY_TOKENS = 150  # far past its end, where drafts are often wrong and small changes show


@pytest.fixture(scope="module")
def served(build_dir, miniature):
    drafting = json.dumps({"method": "mtp", "adaptive": False, "draft_head": "full"})
    flags = ["--dtype=float32", "--threads=1", "-sc", drafting, "--long-prefill-token-threshold=4"]
    fields = {"temperature": 0, "max_tokens": REPLY_TOKENS, "ignore_eos": True, "logprobs": True}
    with Server(build_dir / "tessera", "serve", miniature, *flags) as server:
        response = server.post(
            "/v1/chat/completions", messages=asking(*FILES), return_token_ids=True, **fields
        )
        return response["prompt_token_ids"], response["choices"][0], server.metrics()


@pytest.fixture(scope="module")
def reference(miniature, served):
    """The logits, and the text model's inputs and output."""
    prompt, choice, _ = served
    model = AutoModelForImageTextToText.from_pretrained(miniature, dtype=torch.float32)
    pictures = [Image.open(io.BytesIO(file)) for file in FILES]
    images = AutoImageProcessor.from_pretrained(miniature)(pictures, return_tensors="pt")
    seen = {}
    model.model.language_model.register_forward_hook(
        lambda _, __, inputs, output: seen.update(inputs, hidden=output[0]), with_kwargs=True
    )
    ids = torch.tensor([prompt + choice["token_ids"]])
    kinds = (ids == model.config.image_token_id).int()
    with torch.no_grad():
        return model(ids, mm_token_type_ids=kinds, **images).logits[0], seen


def test_a_requests_sizes_are_the_processors(build_dir, miniature):
    processor, rng = AutoImageProcessor.from_pretrained(miniature), random.Random(1)
    with Server(build_dir / "tessera", "serve", miniature) as server:
        pad = server.post("/tokenize", prompt="<|image_pad|>")["tokens"][0]
        for _ in range(40):
            image = Image.new("RGB", (rng.randint(20, 1500), rng.randint(20, 1500)))
            least, most = sorted(int(2 ** rng.uniform(10, 21)) for _ in range(2))
            size = {"size": {"shortest_edge": least, "longest_edge": most}}
            expected = int(processor([image], **size)["image_grid_thw"][0].prod()) // 4
            for kwargs in size, {"min_pixels": least, "max_pixels": most}, {"images_kwargs": size}:
                reply = server.post("/tokenize", messages=asking(image), mm_processor_kwargs=kwargs)
                assert reply["tokens"].count(pad) == expected


def test_resized_images_give_transformers_reply(served, reference):
    (prompt, choice, _), (logits, _) = served, reference
    best = logits[len(prompt) - 1 : -1].log_softmax(-1).max(-1)
    assert choice["token_ids"] == best.indices.tolist()
    ours = torch.tensor([token["logprob"] for token in choice["logprobs"]["content"]])
    print(f"worst error {(ours - best.values).abs().max():.1e}")
    assert (ours - best.values).abs().max() < 2 * TOLERANCE


@torch.no_grad()
@torch.compiler.set_stance("force_eager")
def test_the_mtp_head_sees_the_images_and_their_positions(miniature, served, reference):
    (prompt, choice, metrics), (_, seen) = served, reference
    network, ids = load_network(miniature), prompt + choice["token_ids"]
    table = network.w["model.language_model.embed_tokens.weight"]
    positions = seen["position_ids"][-3:].permute(1, 2, 0)
    known, steps, accepted = len(prompt) + 1, 0, 0
    while known < len(ids) - 1:
        hidden, following = seen["hidden"][:, : known - 1], seen["inputs_embeds"][:, 1:known]
        for wanted in ids[known:-1][:DRAFTS]:
            last = network.draft(hidden, following, positions[:, : hidden.shape[1]])[:, -1:]
            if network.linear(last, "lm_head").argmax() != wanted:
                break
            hidden = torch.cat([hidden, last], 1)
            following = torch.cat([following, table[None, None, wanted]], 1)
            known, accepted = known + 1, accepted + 1
        known, steps = known + 1, steps + 1
    print(f"{accepted} drafts accepted in {steps} steps")
    assert metrics["spec_decode_num_accepted_tokens_total"] == accepted
