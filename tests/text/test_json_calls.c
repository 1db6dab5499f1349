// Scripted replies with calls in the syntaxes whose bodies are JSON.
#include "engine/base/random.h"
#include "engine/base/sizes.h"
#include "tests/text/expect_reply.h"
#include "tests/text/json_chat.h"

#define TAGGED(json) "<tool_call>\n" json "\n</tool_call>"
#define CALL(name, arguments) "{\"name\": \"" name "\", \"arguments\": " arguments "}"
#define CLOCK CALL("clock", "{}")
#define WRITE CALL("write", "{\"text\": \"a\"}")
#define WRITING "<tool_call>\n{\"name\": \"write\", \"arguments\": {\"text\": "
#define END_THINK "\n</think>\n\n"

// In a transcript.
#define CLOCKED "{F}clock{A}{}"
#define WRITTEN "{F}write{A}{\"text\": \"a\"}"

static Json *tools;

static int parse_tools(void **state __attribute__((unused))) {
    assert_ok(json_parse(
        STR("[{\"function\": {\"name\": \"clock\"}}, {\"function\": {\"name\": \"write\"}}]"),
        &tools, &error));
    return 0;
}

static int free_tools(void **state __attribute__((unused))) {
    json_free(&tools);
    return 0;
}

static Script reply(const char *syntax, const char *output) {
    return (Script){.output = str_from(output),
                    .finish = FINISH_STOP,
                    .syntax = tool_syntax_named(syntax),
                    .params = {.split_reasoning = true, .tools = tools_from_json(tools)}};
}

#define hermes(output) reply("hermes", output)
#define granite(output) reply("granite", output)

#define expect_arguments(written, json)                                                            \
    expect(hermes(TAGGED(CALL("write", written))), "{F}write{A}" json "{tools}")
#define expect_text(syntax, output) expect(reply(syntax, output), "{C}" output "{stop}")

TEST(hermes_has_a_pair_of_tags_for_each_call) {
    Script script = hermes("So.\n\n" TAGGED(WRITE) "\n" TAGGED(CALL("other", "{}")) "\n");
    expect(script, "{C}So." WRITTEN "{F}other{A}{}{tools}");
    script.params.single_call = true;
    expect(script, "{C}So." WRITTEN "{tools}");
    expect(hermes(TAGGED(CLOCK) "\n\nDone."), CLOCKED "{C}Done.{tools}");
}

TEST(granite_has_one_list_after_either_tag) {
    Script script = granite("<|tool_call|>[" WRITE ", " CLOCK "]");
    expect(script, WRITTEN CLOCKED "{tools}");
    script.params.single_call = true;
    expect(script, WRITTEN "{tools}");
    expect(granite("So. <tool_call>[\n  " WRITE ",\n  " CLOCK "\n]</tool_call> Done."),
           "{C}So." WRITTEN CLOCKED "{C} Done.{tools}");
    expect_text("hermes", "So. <|tool_call|>[" CLOCK "]");
}

TEST(the_shapes_may_be_mixed_up) {
    expect(hermes(TAGGED("[" WRITE ", " CLOCK "]")), WRITTEN CLOCKED "{tools}");
    expect(hermes(TAGGED(WRITE "\n" CLOCK)), WRITTEN CLOCKED "{tools}");
    expect(granite("<|tool_call|> " WRITE), WRITTEN "{tools}");
}

TEST(members_come_in_any_order_and_under_other_names) {
    expect(granite("<tool_call>[{\"arguments\": {\"text\": \"a\"}, \"name\": \"write\"}, "
                   "{\"arguments\": {\"name\": \"x\"}, \"name\": \"clock\"}]"),
           WRITTEN "{F}clock{A}{\"name\": \"x\"}{tools}");
    expect(hermes(TAGGED("{\"id\": [1, {}], \"name\" : \"wr\\u0069te\", "
                         "\"parameters\":{\"text\":\"a\"}, \"name\": \"clock\"}")),
           WRITTEN "{tools}");
}

TEST(arguments_may_be_quoted_or_missing) {
    expect_arguments("\"{\\\"text\\\":\\\"a\\\\n\\\"}\"", "{\"text\": \"a\\n\"}");
    expect_arguments("\"\"", "{}");
    expect_arguments("null", "{}");
    expect(hermes(TAGGED("{\"name\": \"clock\"}")), CLOCKED "{tools}");
}

TEST(values_keep_their_spelling) {
    expect_arguments("{\"n\":[123456789012345678901,1.0,-2E+3],\n \"s\":\"\\u00e9\\/你\\\\\"}",
                     "{\"n\": [123456789012345678901, 1.0, -2E+3], \"s\": \"\\u00e9\\/你\\\\\"}");
    expect_arguments("{\"text\": \"}]</tool_call><tool_call>{'\\\"\"}",
                     "{\"text\": \"}]</tool_call><tool_call>{'\\\"\"}");
}

TEST(slips_with_one_meaning_are_mended) {
    expect_arguments("{'a': 'it\\'s \"x\"', 'b': [True, None,],}",
                     "{\"a\": \"it's \\\"x\\\"\", \"b\": [true, null]}");
    expect_arguments("{\"a\": \"x\n\t\\d \\user\"}", "{\"a\": \"x\\n\\t\\\\d \\\\user\"}");
    expect(hermes(TAGGED("{'name': 'clock', 'arguments': {}")), CLOCKED "{tools}");
    expect(hermes(TAGGED(CLOCK "}")), CLOCKED "{tools}");
    expect(hermes("<tool_call>" CLOCK "<tool_call>" WRITE), CLOCKED WRITTEN "{tools}");
    expect(granite("<|tool_call|>[{\"name\": \"clock\", \"arguments\": {}, " WRITE),
           CLOCKED WRITTEN "{tools}");
}

TEST(what_is_no_call_comes_back_as_text) {
    expect_text("hermes", "Use <tool_call> tags. <tool_call>");
    expect_text("hermes", TAGGED("{name: clock}"));
    expect_text("hermes", TAGGED("{\"name\": 7, \"arguments\": {}}"));
    expect_text("hermes", TAGGED("{\"arguments\": {\"text\": \"a\"}}"));
    expect_text("hermes", TAGGED("{\"name\": \"write\", \"text\": \"a\"}"));
    expect_text("hermes", TAGGED(CALL("write", "[1]")));
    expect_text("hermes", TAGGED(CALL("write", "\"{\\\"text\"")));
    expect_text("hermes", "<tool_call>{\"name\": \"clo");
    expect_text("granite", "<|tool_call|>[]");
    expect_text("granite", "<tool_call>[{\"arguments\": {\"n\": 1 + 1}, \"name\": \"write\"}]");
    expect(granite("<|tool_call|>[" CLOCK ", {oops}]"), CLOCKED "{C}, {oops}]{tools}");
}

TEST(a_call_that_breaks_once_begun_stays_open_and_comes_back_as_text) {
#define BROKEN WRITING "soon}}\n</tool_call>"
    expect(hermes(BROKEN), "{F}write{A}{\"text\": {C}" BROKEN "{stop}");
    expect(hermes(WRITING "\"ab"), "{F}write{A}{\"text\": \"ab{C}" WRITING "\"ab{stop}");
    Script script = hermes(BROKEN TAGGED(CLOCK));
    expect(script, "{F}write{A}{\"text\": {C}" BROKEN CLOCKED "{stop}");
    script.params.single_call = true;
    expect(script, "{F}write{A}{\"text\": {C}" BROKEN TAGGED(CLOCK) "{stop}");
}

TEST(a_call_without_its_tag_begins_the_answer_and_is_declared) {
    expect(granite("\n[" WRITE ", " CLOCK "]"), WRITTEN CLOCKED "{tools}");
    expect(hermes(WRITE), WRITTEN "{tools}");
    expect_text("granite", "Like this:\n[" CLOCK "]");
    expect_text("granite", "[" CALL("other", "{}") "]");
    expect_text("granite", "[{\"name\": \"clock\", \"description\": \"\", \"parameters\": {}}]");
    expect_text("granite", " [1, 2] {\"a\": 1}");
    expect_text("hermes", "{\"name\": \"clock\"}");
}

TEST(a_call_that_is_cut_off_stays_open) {
    expect(cut(hermes(WRITING "\"ab\\u00")), "{F}write{A}{\"text\": \"ab{cut}");
    expect(cut(hermes(WRITING "12")), "{F}write{A}{\"text\": {cut}");
    expect(cut(hermes("So.\n<tool_call>\n{\"name\": \"wr")), "{C}So.{cut}");
    expect(cut(granite("<|tool_call|>[" CLOCK ", ")), CLOCKED "{cut}");
#define NAMELESS "<tool_call>[{\"arguments\": {\"text\": \"ab"
    expect(cut(granite(NAMELESS)), "{C}" NAMELESS "{cut}");
    expect(cut(granite("[{\"name\": \"Bo")), "{C}[{\"name\": \"Bo{cut}");
}

TEST(a_call_inside_the_reasoning_counts_if_nothing_follows) {
    Script script = hermes("<think>\nSo.\n" TAGGED(CLOCK) END_THINK);
    script.start = START_EITHER;
    expect(script, "{R}So." CLOCKED "{tools}");
    script.output = STR("<think>\nSo.\n" TAGGED(CLOCK) END_THINK TAGGED(WRITE));
    expect(script, "{R}So.\n" TAGGED(CLOCK) WRITTEN "{tools}");
    script.output = STR("<think>\n" CLOCK TAGGED(CALL("other", "{}")) BROKEN END_THINK);
    expect(script, "{R}" CLOCK TAGGED(CALL("other", "{}")) BROKEN "{stop}");
    script.output = STR("<think>\n" WRITING "\"ab</think>c");
    expect_tokens(script, true, "{R}" WRITING "\"ab{C}c{stop}");
}

TEST(a_long_string_flows_as_it_is_written) {
    Buffer output = {0};
    buffer_append(&output, STR(WRITING "\""));
    for (int line = 0; line < 500; line++)
        buffer_append(&output, STR("None of \\\"<b>\\\" is </tool_call>\\n"));
    buffer_append(&output, STR("\"}}\n</tool_call>"));
    const Script script = hermes(output.data);
    Transcript transcript = transcribe(&script, (Split){1, 1, true});
    assert_true(transcript.awaits_tools);
    assert_in_range(transcript.most_held, 1, strlen(WRITING));
    transcript_free(&transcript);
    buffer_free(&output);
}

// Random calls

#define PICK(random, choices) str_from((choices)[random_below(random, COUNT_OF(choices))])

// In the layout of json.dumps.
static void write_random_value(Buffer *out, Random *random, int depth) {
    static const char *const scalars[] = {"0", "-1.5e-7", "true", "null", "\"\"", "\"\\\\\""};
    static const char *const words[] = {"🦊", "\\n", "\\\"", "}", "]", "'", "<tool_call>", " a"};
    const int kind = depth == 0 ? 3 : (int)random_below(random, depth < 4 ? 4 : 2);
    const int count = (int)random_below(random, 4);
    buffer_append(out, kind == 0 ? PICK(random, scalars) : (Str){&" \"[{"[kind], 1});
    for (int i = 0; i < count && kind == 1; i++)
        buffer_append(out, PICK(random, words));
    for (int i = 0; i < count && kind > 1; i++) {
        buffer_append(out, i > 0 ? STR(", ") : STR(""));
        if (kind == 3)
            buffer_printf(out, "\"%c\": ", 'a' + i);
        write_random_value(out, random, depth + 1);
    }
    buffer_append(out, (Str){&" \"]}"[kind], kind > 0});
}

static void write_random_calls(Buffer *output, Buffer *expected, bool as_list, Random *random) {
    for (int i = 0, count = 1 + (int)random_below(random, 3); i < count; i++) {
        Buffer arguments = {0};
        write_random_value(&arguments, random, 0);
        buffer_append(output, !as_list ? STR("<tool_call>\n")
                              : i == 0 ? STR("<|tool_call|>[")
                                       : STR(", "));
        if (random_below(random, 2))
            buffer_printf(output, CALL("write", "%s"), arguments.data);
        else
            buffer_printf(output, "{\"arguments\": %s, \"name\": \"write\"}", arguments.data);
        buffer_append(output, as_list ? str_from(i + 1 < count ? "" : "]") : STR("\n</tool_call>"));
        buffer_printf(expected, "{F}write{A}%s", arguments.data);
        buffer_free(&arguments);
    }
    buffer_append(expected, STR("{tools}"));
}

static Transcript read_in_any_tokens(const Script *script, Random *random) {
    const Transcript whole = transcribe(script, (Split){script->output.size, 1, true});
    const Split any = {1 + random_below(random, 40), 1 + random_below(random, 9), true};
    expect_split(script, (Split){1, 1, true}, whole.text.data);
    expect_split(script, any, whole.text.data);
    return whole;
}

// Wherever the limit cuts a reply off, its calls are a beginning of those that were meant. With any
// byte changed, it still reads the same in any tokens.
TEST(random_calls_are_read_alike_wherever_they_are_cut) {
    static const char *const slips[] = {"\"", "'", "\\", "{", "}", "[", "]", ",", ":", " ", "<"};
    Random random = {18};
    for (int round = 0; round < 60; round++) {
        Buffer output = {0}, expected = {0};
        write_random_calls(&output, &expected, round % 2, &random);
        Script script = round % 2 ? granite(output.data) : hermes(output.data);
        Transcript whole = read_in_any_tokens(&script, &random);
        assert_str_equal(buffer_str(&whole.text), buffer_str(&expected));

        for (size_t at = 1; at < output.size; at++) {
            Script part = cut(script);
            part.output.size = at;
            Transcript begun = read_in_any_tokens(&part, &random);
            if ((output.data[at] & 0xC0) != 0x80) // or else it ends in U+FFFD
                assert_true(
                    str_starts_with(buffer_str(&whole.arguments), buffer_str(&begun.arguments)));
            transcript_free(&begun);

            const char byte = output.data[at];
            output.data[at] = PICK(&random, slips).data[0];
            Transcript changed = read_in_any_tokens(&script, &random);
            output.data[at] = byte;
            transcript_free(&changed);
        }
        transcript_free(&whole);
        buffer_free(&output);
        buffer_free(&expected);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hermes_has_a_pair_of_tags_for_each_call),
        cmocka_unit_test(granite_has_one_list_after_either_tag),
        cmocka_unit_test(the_shapes_may_be_mixed_up),
        cmocka_unit_test(members_come_in_any_order_and_under_other_names),
        cmocka_unit_test(arguments_may_be_quoted_or_missing),
        cmocka_unit_test(values_keep_their_spelling),
        cmocka_unit_test(slips_with_one_meaning_are_mended),
        cmocka_unit_test(what_is_no_call_comes_back_as_text),
        cmocka_unit_test(a_call_that_breaks_once_begun_stays_open_and_comes_back_as_text),
        cmocka_unit_test(a_call_without_its_tag_begins_the_answer_and_is_declared),
        cmocka_unit_test(a_call_that_is_cut_off_stays_open),
        cmocka_unit_test(a_call_inside_the_reasoning_counts_if_nothing_follows),
        cmocka_unit_test(a_long_string_flows_as_it_is_written),
        cmocka_unit_test(random_calls_are_read_alike_wherever_they_are_cut),
    };
    return cmocka_run_group_tests(tests, parse_tools, free_tools);
}
