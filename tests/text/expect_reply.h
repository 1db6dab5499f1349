// A script is read whole, byte by byte, and in two parts cut at every byte, both with </think> as
// one token and with it spelled out; all must give the expected transcript.
#pragma once

#include "tests/text/scripted_reply.h"
#include "tests/unit.h"

static inline Script cut(Script script) {
    script.finish = FINISH_LENGTH;
    return script;
}

static inline void expect_split(const Script *script, Split split, const char *expected) {
    Transcript transcript = transcribe(script, split);
    assert_str_equal(buffer_str(&transcript.text), str_from(expected));
    transcript_free(&transcript);
}

static inline void expect_tokens(Script script, bool has_think_token, const char *expected) {
    const size_t size = script.output.size;
    expect_split(&script, (Split){1, 1, has_think_token}, expected);
    for (size_t first = 1; first <= size; first++)
        expect_split(&script, (Split){first, size, has_think_token}, expected);
}

static inline void expect(Script script, const char *expected) {
    expect_tokens(script, true, expected);
    expect_tokens(script, false, expected);
}
