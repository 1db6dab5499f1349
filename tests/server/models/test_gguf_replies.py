"""The miniature as llama.cpp's converter wrote it, with the file's own tokenizer and template."""

from serving import Server


def test_replies_with_a_wide_margin_are_those_of_transformers(tessera, miniature_gguf, cases):
    clear = [case for case in cases if case["least_margin"] > 2]
    print(f"{len(clear)} of {len(cases)} replies")
    assert any(case["tools"] for case in clear)
    with Server(tessera, "serve", miniature_gguf, "--max-model-len", "2K") as server:
        for case in clear:
            reply = server.post(
                "/v1/chat/completions",
                messages=case["messages"],
                tools=case["tools"] or None,
                chat_template_kwargs={"enable_thinking": case["enable_thinking"]},
                temperature=0,
                return_token_ids=True,
            )
            assert reply["prompt_token_ids"] == case["prompt_ids"]
            assert reply["choices"][0]["token_ids"] == case["reply_ids"], case["reply"]
