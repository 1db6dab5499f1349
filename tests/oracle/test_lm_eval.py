"""lm-evaluation-harness scores SmolLM2 the same through the server as through transformers."""

import re
from pathlib import Path

import datasets
import lm_eval
import pytest
from server.serving import Server

TEXT = (Path(__file__).parents[1] / "fixtures/smollm2/text.txt").read_text()
SENTENCES = [
    words for each in re.split(r"(?<=\.)\s+", TEXT) if 12 <= len(words := each.split()) <= 30
]
COUNT = 16
TOLERANCE = 1e-3  # on the log-likelihood of a continuation, with FP32 on both sides


def documents(**_):
    """The first half of a sentence, and its next two words among those of three others."""
    starts = [" ".join(words[:8]) for words in SENTENCES[:COUNT]]
    nexts = [" ".join(words[8:10]) for words in SENTENCES[:COUNT]]
    rows = [
        {
            "start": start,
            "next": nexts[i],
            "choices": [nexts[(i - i % 4) + j] for j in range(4)],
            "label": i % 4,
            "word": nexts[i].split()[0],
        }
        for i, start in enumerate(starts)
    ]
    return {"test": datasets.Dataset.from_list(rows)}


def task(name, output_type, metrics, **fields):
    common = {"custom_dataset": documents, "test_split": "test", "doc_to_text": "start"}
    metric_list = [{"metric": metric} for metric in metrics]
    return {"task": name, "output_type": output_type, "metric_list": metric_list} | common | fields


def evaluate(back_end, **arguments):
    stops = {"until": [".", ","], "max_gen_toks": 10, "do_sample": False}
    tasks = [
        task(
            "choice",
            "multiple_choice",
            ["acc", "acc_norm"],
            doc_to_choice="choices",
            doc_to_target="label",
        ),
        task("word", "loglikelihood", ["acc", "perplexity"], doc_to_target=" {{word}}"),
        task(
            "text",
            "generate_until",
            ["exact_match"],
            doc_to_target=" {{next}}",
            generation_kwargs=stops,
        ),
    ]
    return lm_eval.simple_evaluate(
        back_end, arguments, tasks, batch_size=4, device="cpu", bootstrap_iters=0
    )


def responses(outcome, name):
    samples = sorted(outcome["samples"][name], key=lambda sample: sample["doc_id"])
    assert len(samples) == COUNT
    return [response for sample in samples for response in sample["filtered_resps"]]


@pytest.fixture(scope="module")
def expected(smollm2):
    return evaluate("hf", pretrained=str(smollm2), dtype="float32")


@pytest.mark.parametrize("tokenizer", ["huggingface", "remote"])
def test_local_completions_scores_as_transformers_does(build_dir, smollm2, expected, tokenizer):
    with Server(
        build_dir / "tessera", "serve", smollm2, "--dtype", "float32", "--threads", 1
    ) as server:
        url = f"{server.url}/v1/completions"
        found = evaluate(
            "local-completions", model=server.model, base_url=url, tokenizer_backend=tokenizer
        )

    assert responses(found, "text") == responses(expected, "text")
    for name in "choice", "word":
        scores, greedy = zip(*responses(found, name), strict=True)
        expected_scores, expected_greedy = zip(*responses(expected, name), strict=True)
        assert scores == pytest.approx(expected_scores, abs=TOLERANCE)
        assert greedy == expected_greedy
    assert set(expected_greedy) == {False, True}
    for name, results in expected["results"].items():
        scores = {key: value for key, value in results.items() if not isinstance(value, str)}
        assert {key: found["results"][name][key] for key in scores} == pytest.approx(
            scores, rel=TOLERANCE
        )
