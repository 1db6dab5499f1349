// walk CASES.json, for test_calls.py. A case holds "tools" in a "syntax", which must be called
// unless it is "auto", a "seed", a "count" of replies, and "phrases". Each reply is a random walk
// through the grammar, which takes a phrase where it can, and is then read by the reply parser.
//
// For each case it prints a line of JSON: the error, or a list with each reply's text and its
// calls.
#include <stdio.h>

#include "engine/base/log.h"
#include "engine/base/sizes.h"
#include "engine/grammar/grammar.h"
#include "engine/grammar/lexicon.h"
#include "tests/text/json_chat.h"
#include "tests/text/scripted_reply.h"

enum {
    MAX_STEPS = 1500
};

typedef struct {
    Terms terms;
    Term state;
    Buffer text;
    const Json *phrases;
    unsigned seed;
} Walk;

static size_t roll(Walk *walk, size_t sides) {
    return (size_t)rand_r(&walk->seed) % sides;
}

static bool take(Walk *walk, Str text) {
    const Term next = term_after(&walk->terms, walk->state, text);
    if (next == TERM_NONE)
        return false;
    walk->state = next;
    buffer_append(&walk->text, text);
    return true;
}

static bool take_phrase(Walk *walk) {
    const Json *phrase = json_first(walk->phrases);
    for (size_t skipped = roll(walk, json_count(walk->phrases)); skipped > 0; skipped--)
        phrase = json_next(phrase);
    return take(walk, json_string(phrase));
}

static bool take_byte(Walk *walk) {
    char allowed[SPECIAL_MARK];
    size_t count = 0;
    for (int byte = 0; byte < SPECIAL_MARK; byte++)
        if (term_derive(&walk->terms, walk->state, byte) != TERM_NONE)
            allowed[count++] = (char)byte;
    return count > 0 && take(walk, (Str){&allowed[roll(walk, count)], 1});
}

// False if the walk has not ended in time. It is a failure if it leads nowhere.
static bool wander(Walk *walk) {
    for (int step = 0; step < MAX_STEPS; step++) {
        walk->terms.fuel = GRAMMAR_FUEL;
        const bool may_end = term_is_nullable(&walk->terms, walk->state);
        if (may_end && roll(walk, 8) == 0)
            return true;
        bool has_moved = false;
        for (size_t tries = roll(walk, 8); tries > 0 && !has_moved; tries--)
            has_moved = take_phrase(walk);
        if (has_moved || take_byte(walk))
            continue;
        if (may_end)
            return true;
        log_error("a dead end after %s", buffer_str(&walk->text).data);
        exit(EXIT_FAILURE);
    }
    return false;
}

// The calls are the text of each one's arguments after a form feed, as the transcript has them.
static void write_reply(Walk *walk, GrammarSpec spec, Buffer *out) {
    const Script script = {.output = buffer_str(&walk->text),
                           .finish = FINISH_STOP,
                           .start = START_ANSWER,
                           .params = *spec.chat,
                           .syntax = spec.syntax,
                           .has_grammar = true};
    const size_t size = 1 + roll(walk, 9);
    Transcript transcript = transcribe(&script, (Split){.first = size, .size = size});
    buffer_append(out, out->size > 1 ? STR(", [") : STR("["));
    json_write_string(out, script.output);
    buffer_append(out, STR(", "));
    json_write_string(out, buffer_str(&transcript.arguments));
    buffer_append(out, transcript.awaits_tools ? STR(", true]") : STR(", false]"));
    transcript_free(&transcript);
}

static void answer(const Json *item, Buffer *out) {
    const ChatParams params = {.tools = tools_from_json(json_get(item, "tools")),
                               .must_call = !json_is_true(json_get(item, "auto"))};
    const GrammarSpec spec = {
        .chat = &params, .syntax = tool_syntax_named(json_string(json_get(item, "syntax")).data)};
    int64_t seed = 0, count = 0;
    json_to_int64(json_get(item, "seed"), &seed);
    json_to_int64(json_get(item, "count"), &count);
    Walk walk = {.terms = terms_create(GRAMMAR_FUEL),
                 .phrases = json_get(item, "phrases"),
                 .seed = (unsigned)seed};
    Term start;
    Error error;
    if (grammar_compile(&walk.terms, spec, &start, &error) == STATUS_OK) {
        buffer_append_byte(out, '[');
        while (count-- > 0) {
            walk.state = start;
            buffer_truncate(&walk.text, 0);
            if (wander(&walk))
                write_reply(&walk, spec, out);
        }
        buffer_append_byte(out, ']');
    } else {
        json_write_string(out, str_from(error.message));
    }
    buffer_free(&walk.text);
    terms_free(&walk.terms);
}

int main(int argc, char **argv) {
    Error error = {"usage: walk CASES.json"};
    Json *cases;
    if (argc != 2 || json_parse_file(argv[1], &cases, &error) != STATUS_OK) {
        log_error("%s", error.message);
        return EXIT_FAILURE;
    }
    JSON_FOR_EACH (item, cases) {
        Buffer line = {0};
        answer(item, &line);
        puts(line.data);
        buffer_free(&line);
    }
    json_free(&cases);
    return EXIT_SUCCESS;
}
