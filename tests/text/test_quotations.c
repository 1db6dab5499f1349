// Scripted replies that quote tags, or have stray ones.
#include "engine/base/sizes.h"
#include "tests/text/expect_reply.h"
#include "tests/text/json_chat.h"

#define OPEN(name) "<tool_call>\n<function=" name ">\n"
#define ARG(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define CLOSE "</function>\n</tool_call>"
#define WEATHER(city) OPEN("get_weather") ARG("city", city) CLOSE
#define WRITE(text) OPEN("write_file") ARG("text", text) CLOSE
#define OSLO WEATHER("Oslo")
#define LIMA WEATHER("Lima")
#define IN_OSLO OPEN("get_weather") "<parameter=city>\nOslo"
#define ONE_LINE "<function=get_weather><parameter=city>Oslo</parameter></function>"
#define JSON "{\"name\": \"get_weather\", \"arguments\": {\"city\": \"Oslo\"}}"
#define END_THINK "\n</think>\n\n"

// In a transcript.
#define ASKED(city) "{F}get_weather{A}{\"city\": \"" city "\"}"
#define WROTE(json) "{F}write_file{A}{\"text\": \"" json "\"}"

static Json *cases;

static int read_cases(void **state __attribute__((unused))) {
    assert_ok(json_parse_file("tests/text/replies.json", &cases, &error));
    return 0;
}

static int free_cases(void **state __attribute__((unused))) {
    json_free(&cases);
    return 0;
}

static Script reply(const char *syntax, const char *output) {
    return (Script){
        .output = str_from(output),
        .finish = FINISH_STOP,
        .syntax = tool_syntax_named(syntax),
        .params = {.split_reasoning = true, .tools = tools_from_json(json_get(cases, "tools"))}};
}

#define answering(output) reply("qwen3_coder", output)
#define expect_text(output) expect(answering(output), "{C}" output "{stop}")

static Script thinking(const char *output) {
    Script script = answering(output);
    script.start = START_THINKING;
    return script;
}

#define expect_parts(reasoning, answer)                                                            \
    expect(thinking(reasoning END_THINK answer), "{R}" reasoning "{C}" answer "{stop}")

TEST(each_reported_reply_gives_its_content_and_calls) {
    assert_true(json_count(json_get(cases, "cases")) > 0);
    JSON_FOR_EACH (item, json_get(cases, "cases")) {
        const Str output = json_string(json_get(item, "model_writes"));
        const Str content = json_string(json_get(item, "content"));
        const bool thinks = json_is_true(json_get(item, "thinking"));
        Buffer expected = {0};
        if (thinks)
            buffer_printf(&expected, "{R}%.*s", (int)str_find(output, STR(END_THINK)), output.data);
        if (content.size > 0)
            buffer_printf(&expected, "{C}%s", content.data);
        JSON_FOR_EACH (call, json_get(item, "calls")) {
            buffer_printf(&expected, "{F}%s{A}", json_string(json_get(call, "name")).data);
            json_write(&expected, json_get(call, "arguments"));
        }
        buffer_append(&expected,
                      json_first(json_get(item, "calls")) ? STR("{tools}") : STR("{stop}"));
        expect(thinks ? thinking(output.data) : answering(output.data), expected.data);
        buffer_free(&expected);
    }
}

TEST(a_fence_may_have_any_shape) {
    expect_text("~~~~\n~~~\n" OSLO "\n~~~\n" LIMA "\n~~~~~");
    expect_text("````md\n```\nls\n```\n" OSLO "\n````");
    expect_text("1. ```\n   <tool_call>" ONE_LINE "</tool_call>\n   ```");
    expect_text("> ~~~\n> <tool_call>" JSON "</tool_call>\n> ~~~");
    expect_text("```py\ns = '''\n    ```\n> ```\n" OSLO "'''\n```");
    expect_text("```markdown\n```sh\nls\n```\n" OSLO "\n```");
    expect(answering("```md\n```sh\nls\n```\n```\n" LIMA),
           "{C}```md\n```sh\nls\n```\n```" ASKED("Lima") "{tools}");
    expect_text("So:\n\n    <tool_call>" ONE_LINE "</tool_call>\n\n\t<tool_call>" JSON);
    expect_text("So:\n\n    a\n    <tool_call>\n    <function=get_weather>\n    </function>");
    expect(answering("So:\n\n    a\n" LIMA), "{C}So:\n\n    a" ASKED("Lima") "{tools}");
    expect_text("```\r\n" OSLO "\r\n```\r\nSo.");
    expect_text("Like so: ```xml\n\n" OSLO "\n```");
    expect_text("Like so: ```\n" OSLO "\n```");
    expect_text("```" OSLO "```");
    expect_text("```\n" OSLO "\n``` and so on");
    expect(answering("```\n" OSLO "```\n" LIMA), "{C}```\n" OSLO "```" ASKED("Lima") "{tools}");
    expect_text("```\n" WRITE("```\nls\n```") "\n\n" LIMA "\n```\nOr:\n```\n" OSLO "\n```");
}

TEST(a_span_may_have_any_length_and_many_lines) {
    expect_text("Say `` ` " OSLO " ` `` or `" WRITE("a\n\nb") "\n\n" LIMA "`.");
    expect_text("The ` key. Say `" OSLO "` or `this: " LIMA "`.");
    expect_text("```sh\nls\n\nSay `" OSLO "`, or\n~~~\n" LIMA "\n~~~");
    expect(answering("`a`" OSLO), "{C}`a`" ASKED("Oslo") "{tools}");
}

TEST(a_quotation_may_show_only_the_start_of_a_call) {
#define START "```\n" IN_OSLO "\n```\nSo `<tool_call>`, `" OPEN("x") "`:"
    expect(answering(START "\n" LIMA), "{C}" START ASKED("Lima") "{tools}");
#define JSON_START "`<tool_call>{\"name\": \"x\", \"arguments\": {\"a\": \"` and"
    expect(reply("hermes", JSON_START "\n<tool_call>" JSON),
           "{C}" JSON_START ASKED("Oslo") "{tools}");
}

TEST(a_call_counts_after_what_is_never_closed) {
    expect(answering("The ` key.\n" OSLO "\n" LIMA),
           "{C}The ` key." ASKED("Oslo") ASKED("Lima") "{tools}");
    expect(answering("The ` key.\n" OSLO "\n\nRan `ls`."),
           "{C}The ` key." ASKED("Oslo") "{C}\n\nRan `ls`.{tools}");
    expect(answering("```sh\nls\n" WRITE("a\n```\nb `c`") "\nRan `ls`."),
           "{C}```sh\nls" WROTE("a\\n```\\nb `c`") "{C}\nRan `ls`.{tools}");
    expect(answering(WRITE("```") "\n```\n" OSLO "\n```"),
           WROTE("```") "{C}```\n" OSLO "\n```{tools}");
    expect(reply("granite", "~~~\n<|tool_call|>[" JSON ", " JSON "]"),
           "{C}~~~" ASKED("Oslo") ASKED("Oslo") "{tools}");
}

TEST(limits_apply_to_what_was_held_back) {
    expect(cut(answering("```\n" OSLO "\n``")), "{C}```\n" OSLO "\n``{cut}");
    expect(cut(answering("```\n<tool_call>\n<func")), "{C}```\n<tool_call>\n<func{cut}");
    Script script = answering("`" OSLO "`\n```\n" LIMA "\n" OSLO);
    script.params.single_call = true;
    expect(script, "{C}`" OSLO "`\n```" ASKED("Lima") "{tools}");
    script.stop = STR("Oslo");
    expect(script, "{C}`" OPEN("get_weather") "<parameter=city>\n{stop}");
}

static size_t most_held(Script script) {
    Transcript transcript = transcribe(&script, (Split){1, 1, true});
    transcript_free(&transcript);
    return transcript.most_held;
}

TEST(only_a_quoted_call_or_tag_waits) {
#define CODE "```html\n<p>1 < 2</p>\n<function=other>\n<tool_call> and more than a few words\n```\n"
#define WORDS "Then come many more words than any call above has bytes, and so they would show it "
    assert_in_range(most_held(answering(CODE CODE)), 1, strlen("\n<function=other>"));
    assert_in_range(most_held(answering("```\n" OSLO "\n```\n" WORDS WORDS)), 1,
                    strlen("\n" OSLO "\n```"));
    assert_in_range(most_held(thinking("`</think>` " WORDS)), 1, strlen("</think>`"));
    assert_in_range(most_held(thinking("` a" END_THINK WORDS)), 1, strlen(END_THINK));
}

TEST(a_quoted_think_tag_is_reasoning) {
    expect_parts("```\n</think>\n```", "b");
    expect_parts("~~~\na" END_THINK "b\n~~~", "c");
    expect_parts("```\n<think>\na" END_THINK "b\n```", "c");
    expect_parts("``<think>\n" END_THINK "``", "c `</think>`");
    expect(thinking("Say `</think>`"), "{R}Say `</think>`{stop}");
    expect(cut(thinking("```\n</think>\n")), "{R}```\n</think>{cut}");
    expect(thinking("```\n" OSLO "\n```" END_THINK), "{R}```\n" OSLO "\n```{stop}");
}

TEST(the_reasoning_ends_after_what_is_never_closed) {
    expect_parts("The ` key.", "Run `ls`.");
    expect_parts("```sh\nls", "Run:\n```\nls\n```\nNo `</think>`.");
    expect_tokens(thinking("The ` key.</think>Run `ls`."), true, "{R}The ` key.{C}Run `ls`.{stop}");
    expect_tokens(thinking("```\n<think>\n</think>b"), true, "{R}```\n<think>{C}b{stop}");
    expect(cut(thinking("```" END_THINK "b")), "{R}```{C}b{cut}");
    expect(thinking("```\n" OSLO END_THINK), "{R}```" ASKED("Oslo") "{tools}");
    expect(thinking("```" END_THINK OSLO), "{R}```" ASKED("Oslo") "{tools}");
}

TEST(tokens_in_doubt_are_counted_once_they_are_known) {
    static const char *const reasonings[] = {"`</think>`", "```\nls", "~~~\n</think>\n\n~~~"};
    for (size_t i = 0; i < COUNT_OF(reasonings); i++) {
        Buffer output = {0};
        buffer_printf(&output, "%s</think>\n\nDone.", reasonings[i]);
        const Script script = thinking(output.data);
        Transcript transcript = transcribe(&script, (Split){1, 1, true});
        const size_t joined = strstr(reasonings[i], THINK_CLOSE) ? strlen(THINK_CLOSE) - 1 : 0;
        assert_int_equal(transcript.reasoning_tokens, strlen(reasonings[i]) - joined);
        transcript_free(&transcript);
        buffer_free(&output);
    }
}

TEST(think_tags_do_not_begin_the_content) {
    expect(answering("<think>\na" END_THINK "b"), "{R}a{C}b{stop}");
    expect(answering("\n<think>" END_THINK "b"), "{C}b{stop}");
    expect(thinking("a" END_THINK "</think>\n\nb"), "{R}a{C}b{stop}");
    Script script = answering("<think></think>");
    script.start = START_PLAIN;
    expect(script, "{C}<think></think>{stop}");
}

TEST(stray_tags_are_dropped) {
    static const char *const outputs[] = {
        IN_OSLO "\n</parameter>\n</parameter>\n" CLOSE "\n</tool_call>",
        IN_OSLO "\n</paramter>\n" CLOSE,
        IN_OSLO "</city>\n" CLOSE,
        IN_OSLO "\n</parameter\n</function\n</tool_call>",
        IN_OSLO "\n</parameter>\n</city>\n</tool_call>\n</function>",
        IN_OSLO "\n</function>\n</parameter>\n</tool_call>",
        IN_OSLO "\n</parameter>\n</function>\n</toolcall>",
        IN_OSLO "\n</parameter>\n</function>",
        IN_OSLO "\n</tool_call>",
        "</tool_call>\n<tool_call>\n" OPEN("get_weather") "<function=get_weather>\n" ARG(
            "city", "<parameter=city>\nOslo") CLOSE,
        OPEN("get_weather") "</function>\n" ARG("city", "Oslo") CLOSE,
        OPEN("get_weather") "</tool_call>\n" ARG("city", "Oslo") CLOSE,
        "<tool_call>" JSON "}</function>\n</tool_call></tool_call>",
        OSLO "\n<tool_call>\n</tool_call>",
    };
    for (size_t i = 0; i < 2 * COUNT_OF(outputs); i++) {
        const char *syntax = i % 2 ? "hermes" : "qwen3_coder";
        expect(reply(syntax, outputs[i / 2]), ASKED("Oslo") "{tools}");
        Buffer two = {0};
        buffer_printf(&two, "%s\n" LIMA, outputs[i / 2]);
        expect(reply(syntax, two.data), ASKED("Oslo") ASKED("Lima") "{tools}");
        buffer_free(&two);
    }
    expect(answering(OSLO "\nDone.\n</tool_call>"), ASKED("Oslo") "{C}Done.{tools}");
    expect_text("Close it with\n</tool_call>");
}

TEST(a_value_keeps_the_tags_that_are_its_own) {
    static const char *const values[] = {
        "a</parameter>",
        "a</function>",
        "print('</parameter></function></tool_call>')",
        "a</parameter><parameter=other>b",
        "<parameter name='a'>\n1\n</parameter>",
        "1\n</parameter>\n</root>",
        "a\n</div>",
        "  <name>a</name>\n</parameters>",
        "</parameters>",
        "a\n</arguments>\n</invoke>",
        "a\n</function>",
        "a\n</tool_call>",
        "<tool_call>\n{}\n</tool_call>\n<tool_call>\n{}\n</tool_call>",
        "```\n" OSLO "\n" LIMA "\n```",
        ("<tool_call>" ONE_LINE "</tool_call>"),
        "Begin with `<function=f><parameter=a>`, or <function=g>",
    };
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        Buffer output = {0}, expected = {0};
        buffer_printf(&output, WRITE("%s"), values[i]);
        buffer_append(&expected, STR("{F}write_file{A}{\"text\": "));
        json_write_string(&expected, str_from(values[i]));
        buffer_append(&expected, STR("}{tools}"));
        expect(answering(output.data), expected.data);
        buffer_free(&output);
        buffer_free(&expected);
    }
    expect(answering(OPEN("write_file") "<parameter=text>\n<b>\n</b>\n" CLOSE),
           WROTE("<b>\\n</b>") "{tools}");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_reported_reply_gives_its_content_and_calls),
        cmocka_unit_test(a_fence_may_have_any_shape),
        cmocka_unit_test(a_span_may_have_any_length_and_many_lines),
        cmocka_unit_test(a_quotation_may_show_only_the_start_of_a_call),
        cmocka_unit_test(a_call_counts_after_what_is_never_closed),
        cmocka_unit_test(limits_apply_to_what_was_held_back),
        cmocka_unit_test(only_a_quoted_call_or_tag_waits),
        cmocka_unit_test(a_quoted_think_tag_is_reasoning),
        cmocka_unit_test(the_reasoning_ends_after_what_is_never_closed),
        cmocka_unit_test(tokens_in_doubt_are_counted_once_they_are_known),
        cmocka_unit_test(think_tags_do_not_begin_the_content),
        cmocka_unit_test(stray_tags_are_dropped),
        cmocka_unit_test(a_value_keeps_the_tags_that_are_its_own),
    };
    return cmocka_run_group_tests(tests, read_cases, free_cases);
}
