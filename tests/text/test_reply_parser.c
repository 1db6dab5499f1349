// Scripted replies, with reasoning and with calls in the qwen3_coder syntax.
#include "engine/base/sizes.h"
#include "tests/text/expect_reply.h"
#include "tests/text/json_chat.h"

#define OPEN(name) "<tool_call>\n<function=" name ">\n"
#define ARG(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define CLOSE "</function>\n</tool_call>"
#define CLOCK OPEN("clock") CLOSE
#define WIPE OPEN("wipe") CLOSE
#define END_THINK "\n</think>\n\n"

// With ' for ".
static const char tools_text[] =
    "[{'function': {'name': 'clock'}}, {'function': {'name': 'wipe'}},"
    " {'function': {'name': 'write', 'parameters': {'properties': {"
    "   'path': {'type': 'string'}, 'text': {'type': 'string'},"
    "   'note': {'anyOf': [{'type': 'string'}, {'type': 'null'}]}}}}},"
    " {'function': {'name': 'typed', 'parameters': {'required': ['must', 'may'], 'properties': {"
    "   'tags': {'anyOf': [{'type': 'array'}, {'type': 'null'}]},"
    "   'any': {'anyOf': [{}, {'type': 'null'}]},"
    "   'odd': {'type': 'integer', 'anyOf': [{'minimum': 3}, {'const': 1}]},"
    "   'dry': {'type': ['boolean', 'null']},"
    "   'one': {'oneOf': [{'type': 'integer'}, {'type': 'object'}]},"
    "   'all': {'allOf': [{'type': ['string', 'number']}, {'type': 'string'}]},"
    "   'level': {'enum': [1, 2]}, 'digit': {'enum': ['1', '2']}, 'yes': {'const': true},"
    "   'point': {'$ref': '#/$defs/a~1b'}, 'loop': {'$ref': '#/$defs/loop'},"
    "   'on': {'type': 'boolean'}, 'n': {'type': 'integer'}, 'x': {'type': 'number'},"
    "   'must': {'type': 'integer'}, 'may': {'type': 'integer', 'nullable': true},"
    "   'id': {'type': ['string', 'integer']}, 's': {'type': 'string'}},"
    "  '$defs': {'a/b': {'properties': {}}, 'loop': {'anyOf': [{'$ref': '#/$defs/loop'},"
    "   {'$ref': '#/$defs/loop'}, {'$ref': '#/$defs/loop'}, {'$ref': '#/$defs/loop'}]}}}}},"
    " {'function': {'name': 'open', 'parameters': {'$ref': '#/$defs/p',"
    "  'additionalProperties': {'type': 'boolean'},"
    "  '$defs': {'p': {'properties': {'n': {'type': 'integer'}}}}}}}]";

static Json *tools;

static int parse_tools(void **state __attribute__((unused))) {
    Buffer text = {0};
    for (const char *byte = tools_text; *byte; byte++)
        buffer_append_byte(&text, (char)(*byte == '\'' ? '"' : *byte));
    assert_ok(json_parse(buffer_str(&text), &tools, &error));
    buffer_free(&text);
    return 0;
}

static int free_tools(void **state __attribute__((unused))) {
    json_free(&tools);
    return 0;
}

static Script thinking(const char *output) {
    return (Script){.output = str_from(output),
                    .finish = FINISH_STOP,
                    .start = START_THINKING,
                    .syntax = tool_syntax_named("qwen3_coder"),
                    .params = {.split_reasoning = true, .tools = tools_from_json(tools)}};
}

static Script answering(const char *output) {
    Script script = thinking(output);
    script.start = START_ANSWER;
    return script;
}

#define expect_arguments(name, markup, json)                                                       \
    expect(answering(OPEN(name) markup CLOSE), "{F}" name "{A}" json "{tools}")

TEST(reasoning_is_split_from_content) {
    expect(thinking("a\n\nb" END_THINK "  c\n"), "{R}a\n\nb{C}  c\n{stop}");
    expect(thinking(END_THINK "c"), "{C}c{stop}");
    expect(answering("\n a < b</think>"), "{C}\n a < b</think>{stop}");
    expect(cut(thinking("Wait. Wait. Wa")), "{R}Wait. Wait. Wa{cut}");
}

TEST(a_reply_may_open_its_own_reasoning) {
    Script script = thinking("<think>\na" END_THINK "b");
    script.start = START_EITHER;
    expect(script, "{R}a{C}b{stop}");
    script.output = STR("<thin <think>");
    expect(script, "{C}<thin <think>{stop}");
}

TEST(a_quoted_think_tag_does_not_end_the_reasoning) {
    expect_tokens(thinking("It says </think>." END_THINK "b"), false,
                  "{R}It says </think>.{C}b{stop}");
    expect_tokens(thinking("a</think>b"), true, "{R}a{C}b{stop}");
}

TEST(unsplit_reasoning_is_content_with_its_tag) {
    Script script = thinking("Q: a" END_THINK "b\n\n" CLOCK);
    script.params.split_reasoning = false;
    script.stop = STR("Q:");
    expect(script, "{C}Q: a" END_THINK "b{F}clock{A}{}{tools}");
    script.output = STR("a\n" WIPE END_THINK "b");
    expect(script, "{C}a\n" WIPE END_THINK "b{stop}");
    script.output = STR("a\n" CLOCK END_THINK);
    expect(script, "{C}a" END_THINK "{F}clock{A}{}{tools}");
}

TEST(characters_stay_whole) {
    expect(thinking("🦊" END_THINK "\xFF" OPEN("write") ARG("text", "你好") CLOSE),
           "{R}🦊{C}\uFFFD{F}write{A}{\"text\": \"你好\"}{tools}");
    expect(cut(answering("a\xF0\x9F")), "{C}a\uFFFD{cut}");
}

TEST(a_call_inside_the_reasoning_counts_if_nothing_follows) {
    const char *const called = "{R}Need the time.{F}clock{A}{}{tools}";
    expect(thinking("Need the time.\n" CLOCK), called);
    expect(thinking("Need the time.\n" CLOCK "</think>"), called);
    expect(thinking("Need the time.\n" CLOCK END_THINK), called);
    expect(thinking(CLOCK "\n" WIPE), "{F}clock{A}{}{F}wipe{A}{}{tools}");
    expect(thinking(WIPE " No. " CLOCK END_THINK), "{R}" WIPE " No.{F}clock{A}{}{tools}");
}

TEST(thinking_about_a_call_is_no_call) {
    expect(thinking("Not <function=wipe>." END_THINK CLOCK),
           "{R}Not <function=wipe>.{F}clock{A}{}{tools}");
    expect(thinking("Try\n" WIPE END_THINK CLOCK), "{R}Try\n" WIPE "{F}clock{A}{}{tools}");
    expect(thinking("Try\n" WIPE END_THINK "No."), "{R}Try\n" WIPE "{C}No.{stop}");
    expect(cut(thinking("Try\n" WIPE)), "{R}Try\n" WIPE "{cut}");
    expect(thinking(OPEN("other") CLOSE), "{R}" OPEN("other") CLOSE "{stop}");
    expect(thinking(OPEN("wipe") "and so on"), "{R}" OPEN("wipe") "and so on{stop}");
    expect_tokens(thinking(OPEN("write") "<parameter=text>\nab</think>c"), true,
                  "{R}" OPEN("write") "<parameter=text>\nab{C}c{stop}");
}

TEST(types_are_resolved) {
    expect_arguments("typed", ARG("tags", "[\"x\"]") ARG("dry", "false"),
                     "{\"tags\": [\"x\"], \"dry\": false}");
    expect_arguments("typed", ARG("one", "{\"a\": 1}") ARG("all", "5"),
                     "{\"one\": {\"a\": 1}, \"all\": \"5\"}");
    expect_arguments("typed", ARG("level", "2") ARG("digit", "2") ARG("yes", "true"),
                     "{\"level\": 2, \"digit\": \"2\", \"yes\": true}");
    expect_arguments("typed", ARG("point", "{}") ARG("unknown", "1"),
                     "{\"point\": {}, \"unknown\": \"1\"}");
    expect_arguments("typed", ARG("any", "") ARG("any", "None") ARG("odd", "") ARG("odd", "3"),
                     "{\"any\": \"\", \"any\": null, \"odd\": 3}");
    expect_arguments("open", ARG("n", "1") ARG("other", "true"), "{\"n\": 1, \"other\": true}");
    expect_arguments("typed", ARG("id", "731") ARG("id", "00731") ARG("id", "7 up"),
                     "{\"id\": 731, \"id\": \"00731\", \"id\": \"7 up\"}");
    expect_arguments("write", ARG("note", "none") ARG("note", "NULL"),
                     "{\"note\": \"none\", \"note\": \"NULL\"}");
    expect_arguments("write", ARG("note", "None") ARG("note", "None at all") ARG("note", ""),
                     "{\"note\": null, \"note\": \"None at all\", \"note\": \"\"}");
}

TEST(a_schema_that_never_ends_gives_a_string) {
    const Script script = answering(OPEN("typed") ARG("loop", "1") CLOSE);
    expect_split(&script, (Split){1, 1, true}, "{F}typed{A}{\"loop\": \"1\"}{tools}");
}

TEST(scalars_may_be_empty_or_spelled_as_in_python) {
    expect_arguments("typed", ARG("on", "True") ARG("may", "None"),
                     "{\"on\": true, \"may\": null}");
    expect_arguments("typed", ARG("n", "") ARG("s", "00731") "<parameter=x>\n</parameter>\n",
                     "{\"s\": \"00731\"}");
    expect_arguments("typed", ARG("s", "null") ARG("n", "soon"),
                     "{\"s\": \"null\", \"n\": \"soon\"}");
    expect_arguments("typed", ARG("must", "") ARG("may", ""), "{\"must\": \"\", \"may\": null}");
    expect_arguments("typed", ARG("n", " 123456789012345678901 ") ARG("x", "1.0") ARG("x", "NaN"),
                     "{\"n\": 123456789012345678901, \"x\": 1.0, \"x\": \"NaN\"}");
    expect_arguments("typed", ARG("tags", "['it\\'s \"True\"', True, None]") ARG("tags", "[1,"),
                     "{\"tags\": [\"it's \\\"True\\\"\", true, null], \"tags\": \"[1,\"}");
}

TEST(a_value_loses_one_line_break_on_each_side) {
    expect_arguments("write", "<parameter=text>\n\tcount++;\n\n</parameter>\n",
                     "{\"text\": \"\\tcount++;\\n\"}");
    expect_arguments("write", ARG("text", "\n") "<parameter=path> a </parameter>",
                     "{\"text\": \"\\n\", \"path\": \" a \"}");
}

TEST(a_long_string_flows_as_it_is_written) {
    static const char *const keys[] = {"text", "note"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        Buffer output = {0};
        buffer_printf(&output, OPEN("write") "<parameter=%s>\n", keys[i]);
        for (int line = 0; line < 500; line++)
            buffer_append(&output, STR("None of \"<b>\" is </p>\n"));
        buffer_append(&output, STR("</parameter>\n" CLOSE));
        const Script script = answering(output.data);
        Transcript transcript = transcribe(&script, (Split){1, 1, true});
        assert_true(transcript.awaits_tools);
        assert_in_range(transcript.most_held, 1, strlen("\n</parameter>\n" CLOSE));
        transcript_free(&transcript);
        buffer_free(&output);
    }
}

TEST(arguments_end_with_their_brace) {
    expect_arguments("write", ARG("text", "}"), "{\"text\": \"}\"}");
    expect_arguments("clock", "", "{}");
}

TEST(a_call_that_is_cut_off_stays_open) {
    expect(cut(answering(OPEN("write") "<parameter=text>\nab")), "{F}write{A}{\"text\": \"ab{cut}");
    expect(cut(answering(OPEN("write") "<parameter=text>\nab\n</param")),
           "{F}write{A}{\"text\": \"ab{cut}");
    expect(cut(answering(OPEN("typed") "<parameter=n>\n12")), "{F}typed{A}{{cut}");
    expect(cut(answering("So.\n\n<tool_call>\n<function=wr")), "{C}So.{cut}");
    expect(cut(answering(CLOCK)), "{F}clock{A}{}{cut}");
    expect(answering(OPEN("write") "<parameter=text>\nab"), "{F}write{A}{\"text\": \"ab{stop}");
}

TEST(a_value_may_hold_markup) {
    expect_arguments("write", ARG("text", "a=$HOME\n[ 1 < 2 ] && echo \"<b>&amp;\""),
                     "{\"text\": \"a=$HOME\\n[ 1 < 2 ] && echo \\\"<b>&amp;\\\"\"}");
    expect_arguments("write", ARG("text", "a </parameter> b\n</parameter>\nc</think>"),
                     "{\"text\": \"a </parameter> b\\n</parameter>\\nc</think>\"}");
    expect_arguments("write", ARG("text", "</parameter>\n</function>\nb\n<parameter=text>"),
                     "{\"text\": \"</parameter>\\n</function>\\nb\\n<parameter=text>\"}");
}

TEST(arguments_keep_the_order_in_which_they_were_written) {
    expect_arguments("write", ARG("text", "a") ARG("path", "b"),
                     "{\"text\": \"a\", \"path\": \"b\"}");
}

TEST(missing_tags_are_forgiven) {
    expect_arguments("write", "<parameter=path>\na\n<parameter=text>\nb\n",
                     "{\"path\": \"a\", \"text\": \"b\"}");
    expect(answering(OPEN("write") ARG("path", "a")), "{F}write{A}{\"path\": \"a\"}{tools}");
    expect(answering("So.\n<function=write>\n" ARG("path", "a") "</function>\nDone."),
           "{C}So.{F}write{A}{\"path\": \"a\"}{C}\nDone.{tools}");
}

TEST(text_that_only_resembles_a_call_is_content) {
    expect(answering("Use <function=wipe> or <tool_call> x.\n<function=other>"),
           "{C}Use <function=wipe> or <tool_call> x.\n<function=other>{stop}");
    Script script = answering(CLOCK);
    script.params.tools = NULL;
    expect(script, "{C}" CLOCK "{stop}");
}

TEST(calls_follow_one_another_unless_only_one_is_allowed) {
    Script script = answering("So.\n\n" CLOCK "\n" OPEN("other") ARG("a", "1") CLOSE "\n");
    expect(script, "{C}So.{F}clock{A}{}{F}other{A}{\"a\": \"1\"}{tools}");
    expect(answering(CLOCK "\n\nDone."), "{F}clock{A}{}{C}Done.{tools}");
    script.params.single_call = true;
    expect(script, "{C}So.{F}clock{A}{}{tools}");
    script = thinking(CLOCK WIPE);
    script.params.single_call = true;
    expect(script, "{F}clock{A}{}{tools}");
}

TEST(stop_strings_match_only_in_content) {
    Script script = thinking("Q: asks for a sum</think>\n\n7 Q: next");
    script.stop = STR("Q:");
    expect(script, "{R}Q: asks for a sum{C}7 {stop}");
    script.output = STR(END_THINK "Q" OPEN("write") ARG("text", "Q:") CLOSE ": Q");
    expect(script, "{C}Q{F}write{A}{\"text\": \"Q:\"}{C}: Q{tools}");
    script.output = STR("a" END_THINK "b\n\nc");
    script.stop = STR("\n\n");
    expect(script, "{R}a{C}b{stop}");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reasoning_is_split_from_content),
        cmocka_unit_test(a_reply_may_open_its_own_reasoning),
        cmocka_unit_test(a_quoted_think_tag_does_not_end_the_reasoning),
        cmocka_unit_test(unsplit_reasoning_is_content_with_its_tag),
        cmocka_unit_test(characters_stay_whole),
        cmocka_unit_test(a_call_inside_the_reasoning_counts_if_nothing_follows),
        cmocka_unit_test(thinking_about_a_call_is_no_call),
        cmocka_unit_test(types_are_resolved),
        cmocka_unit_test(a_schema_that_never_ends_gives_a_string),
        cmocka_unit_test(scalars_may_be_empty_or_spelled_as_in_python),
        cmocka_unit_test(a_value_loses_one_line_break_on_each_side),
        cmocka_unit_test(a_long_string_flows_as_it_is_written),
        cmocka_unit_test(arguments_end_with_their_brace),
        cmocka_unit_test(a_call_that_is_cut_off_stays_open),
        cmocka_unit_test(a_value_may_hold_markup),
        cmocka_unit_test(arguments_keep_the_order_in_which_they_were_written),
        cmocka_unit_test(missing_tags_are_forgiven),
        cmocka_unit_test(text_that_only_resembles_a_call_is_content),
        cmocka_unit_test(calls_follow_one_another_unless_only_one_is_allowed),
        cmocka_unit_test(stop_strings_match_only_in_content),
    };
    return cmocka_run_group_tests(tests, parse_tools, free_tools);
}
