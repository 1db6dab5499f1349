"""How tessera bench reports a rehearsal. Figures are compared only within one report."""

import json
import re
from pathlib import Path

import pytest
from serving import failure_line, run
from test_bench import STAGES, TWO_SOCKETS, has_note

TOP = Path(__file__).parents[3]
BRIEF = ["--input-len", 16, "--output-len", 8, "--isa", "amx"]


def rehearse(tessera, *arguments):
    result = run(tessera, "bench", *BRIEF, *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_tables_and_the_json_of_the_xeon_agree(tessera, tmp_path):
    page, topology = tmp_path / "report.html", TOP / "topologies/2x6980p-snc3.xml"
    flags = [TOP / "bench/35b-geometry", "--load-format", "dummy", "--topology", topology]
    flags += ["--hf-overrides", '{"num_hidden_layers": 1}', "--placement", "slice"]
    report = rehearse(tessera, *flags, "--concurrency", 1, "--html", page)
    (engine,), html = report["engines"], page.read_text()
    (result,), (headline,) = engine["results"], engine["headlines"]
    assert report["projected"] is result["projected"] is headline["projected"] is True
    assert (report["topology"], engine["threads"]) == (str(topology), 256)
    assert html.count(report["assumptions"].replace('"', "&#34;")) == 1
    assert "median" not in html
    titles = re.findall("<(?:h2|summary)>(.*?)<", html)
    assert [each for each in titles if not each.startswith("Projected")] == ["Engines", "Notes"]

    tables = html.split("<details>")[1:]
    for stage, tokens, table in zip(STAGES, (16, 1), tables, strict=True):
        figures, whole = result[stage], result[stage]["projection"]
        rate, phases = tokens / whole["seconds"], whole["phases"]
        rates = [figures[key] for key in ("tokens_per_second", "per_socket", "per_node")]
        assert rates == pytest.approx([rate, rate / 2, rate / 6])
        shares = sum(phase["share"] for phase in phases.values())
        assert shares + whole["serial_seconds"] / whole["seconds"] == pytest.approx(1)
        for key in "work_seconds", "bytes", "multiply_adds", "packs":
            assert whole["mean"][key] == pytest.approx(sum(p["mean"][key] for p in phases.values()))
        for path in whole, phases["down"]:
            mean, busiest = path["mean"]["work_seconds"], path["busiest"]["work_seconds"]
            assert path["idle_share"] == pytest.approx(1 - mean / path["seconds"])
            assert path["busiest_over_mean"] == pytest.approx(busiest / mean)

        down, mean = phases["down"], phases["down"]["mean"]
        row = re.search(">down</td>(.*)</tr>", table)[1]
        cells = [float(cell or 0) for cell in re.findall(r"<td>([\d.]*)%?</td>", row)]
        wanted = [100 * down["share"], 1e3 * down["seconds"], 100 * down["idle_share"]]
        wanted += [down["busiest_over_mean"], round(down["working_threads"]), mean["bytes"] / 1e6]
        wanted += [mean["multiply_adds"] / 1e6, mean["packs"], *mean["lines"].values()]
        assert cells == pytest.approx(wanted[: len(cells)], rel=0.01, abs=0.051)
        assert not any(wanted[len(cells) :])


def test_a_sweep_whose_replicas_divide_the_streams(tessera, miniature):
    flags = [miniature, "--topology", TWO_SOCKETS, "--placement", "slice", "--sweep"]
    engines = rehearse(tessera, *flags, "--concurrency", 3)["engines"]
    names = [engine["name"] for engine in engines]
    assert names == ["tessera", "expert", "layer", "replica", "1 socket"]
    for engine in engines:
        prefill, decode = (engine["results"][0][stage] for stage in STAGES)
        fullest = 2 if engine["name"] == "replica" else 3
        assert decode["projection"]["tokens"] == fullest
        assert decode["tokens_per_second"] == pytest.approx(3 / decode["projection"]["seconds"])
        seconds = fullest * prefill["projection"]["seconds"]
        assert prefill["tokens_per_second"] == pytest.approx(3 * 16 / seconds)


def test_decode_is_halfway_through_the_reply(tessera, miniature):
    def multiply_adds(prompt, reply):
        flags = ["--topology", TWO_SOCKETS, "--input-len", prompt, "--output-len", reply]
        (engine,) = rehearse(tessera, miniature, *flags, "--concurrency", 1)["engines"]
        return engine["results"][0]["decode"]["projection"]["mean"]["multiply_adds"]

    assert multiply_adds(16, 400) == multiply_adds(215, 2) > multiply_adds(16, 2)


def test_the_headline_is_searched_for_as_far_as_the_engine_has_room(tessera, miniature):
    flags = [miniature, "--topology", TWO_SOCKETS, "--placement", "slice", "--goodput", "tpot:1e6"]
    (engine,) = rehearse(tessera, *flags, "--max-num-batched-tokens", 35)["engines"]
    (headline,) = engine["headlines"]
    assert (headline["concurrency"], headline["limited_by"]) == (35, "capacity")
    assert has_note(engine, "36 x 16 tokens cannot run")
    (step,) = (
        each["decode"]["projection"] for each in engine["search"] if each["concurrency"] == 35
    )
    assert headline["per_socket"] == pytest.approx(35 / step["seconds"] / 2)

    (engine,) = rehearse(tessera, *flags, "--max-num-seqs", 10)["engines"]
    assert [engine["headlines"][0][key] for key in ("concurrency", "limited_by")] == [10, "cap"]


def test_this_machine(tessera, miniature):
    flags = ["--rehearse", "--input-len", 8, "--concurrency", 1, "--threads", 1]
    text = run(tessera, "bench", miniature, *flags).stdout
    assert text.startswith("A projection of")
    assert re.search(r"^Projected decode\n.*\n.*\n  1 x 8  tessera +\d", text, re.MULTILINE)


def test_a_time_limit_drops_loads(tessera, miniature):
    flags = [miniature, "--topology", TWO_SOCKETS, "--time-limit", 1e-9, "--sweep"]
    first, *others = rehearse(tessera, *flags)["engines"]
    assert first["headlines"][0]["limited_by"] == "unfinished"
    for engine in first, *others:
        assert has_note(engine, "not rehearsed, because of --time-limit")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--peer /nowhere", "cannot take --peer; leave that out, or add --no-rehearse"),
        ("--url nowhere --rehearse", "cannot take --url; leave that out, or --rehearse"),
        ("--request-rate 1", "cannot take --request-rate"),
        ("--num-prompts 1", "cannot take --num-prompts"),
        ("--dataset-path /nowhere", "cannot take --dataset-path"),
        ("--rehearse --no-rehearse", "give only one"),
        ("--max-model-len 64", "need a context of 2176 tokens"),
    ],
)
def test_mistakes(tessera, miniature, flags, words):
    result = run(tessera, "bench", miniature, "--topology", TWO_SOCKETS, *flags.split())
    assert words in failure_line(result)
