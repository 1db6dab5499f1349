// Writes replies from prose, quotations, calls and stray tags, in each syntax, and notes what it
// means by them. They must be read as that in any tokens, and as a beginning of it when cut off.
#include "engine/base/random.h"
#include "engine/base/sizes.h"
#include "tests/text/expect_reply.h"
#include "tests/text/json_chat.h"

enum {
    ROUNDS = 1500,
    SPLITS = 4,
    CUTS = 12,
};

typedef struct {
    Random random;
    const ToolSyntax *syntax;
    Buffer output;
    Buffer reasoning, content, arguments; // as in a Transcript
} Writer;

#define PICK(writer, ...)                                                                          \
    ((const char *[]){__VA_ARGS__})[random_below(                                                  \
        &(writer)->random, sizeof((const char *[]){__VA_ARGS__}) / sizeof(const char *))]

static bool one_in(Writer *writer, int count) {
    return random_below(&writer->random, count) == 0;
}

static void put(Buffer *out, const char *text) {
    buffer_append(out, str_from(text));
}

static void write_prose(Writer *writer, Buffer *out) {
    put(out, PICK(writer, "So", "Voilà", "- Item", "1. Step", "> Quote"));
    for (int words = random_below(&writer->random, 4); words > 0; words--)
        put(out, PICK(writer, " it is", " 1 < 2", " `ls`", " ``a`b``", " <b>x</b>", " ~5", " 🦊",
                      " {a}", " [1]", "\nand", " `<tool_call>`", " `</tool_call>`"));
    put(out, ".");
}

// No tag begins its line, where it could be taken for a stray one.
static void write_value(Writer *writer, Buffer *out) {
    put(out, PICK(writer, "a", " b", "}", "```\nc", "\"d"));
    for (int words = random_below(&writer->random, 4); words > 0; words--)
        put(out, PICK(writer, " `", "\n```\ne", "\n~~~\nf", "\n\ng", " </parameter> h", " é",
                      " </function>.", " </tool_call>,", " <i>j</i>", "\\"));
}

static const char *stray_tag(Writer *writer, bool has_slips) {
    if (!has_slips || !one_in(writer, 3))
        return "";
    return PICK(writer, "</function>\n", "</parameter>\n", "</function_invocation>\n", "</invoke>");
}

static void write_xml_body(Writer *writer, Buffer *out, const Json *arguments, bool has_slips) {
    put(out, "<function=f>\n");
    JSON_FOR_EACH (argument, arguments) {
        // A misspelled tag before a right one could be the value's last line, and so it is.
        const bool misspells = has_slips && one_in(writer, 4);
        const char *stray = stray_tag(writer, has_slips);
        buffer_printf(out, "<parameter=%s>\n%s\n%s\n%s", json_key(argument).data,
                      json_string(argument).data, misspells ? "</paramter>" : "</parameter>",
                      misspells && str_is(str_from(stray), "</parameter>\n") ? "" : stray);
    }
    put(out, has_slips && one_in(writer, 4) ? "</function_call>" : "</function>");
}

// Appends the arguments to `meant`.
static void write_call(Writer *writer, Buffer *out, Buffer *meant, bool has_slips) {
    Buffer json = {0};
    put(&json, "{");
    for (int i = 0, count = random_below(&writer->random, 3); i < count; i++) {
        Buffer value = {0};
        write_value(writer, &value);
        buffer_printf(&json, "%s\"%c\": ", i > 0 ? ", " : "", 'a' + i);
        json_write_string(&json, buffer_str(&value));
        buffer_free(&value);
    }
    put(&json, "}");
    buffer_printf(meant, "\f%s", json.data);

    const CallBody body = has_slips && one_in(writer, 5) ? BODY_JSON : writer->syntax->body;
    const bool is_list = body == BODY_JSON_LIST;
    put(out, has_slips && one_in(writer, 5) ? "<tool_call>\n" : "");
    put(out, is_list ? PICK(writer, "<tool_call>[", "<|tool_call|>[") : "<tool_call>\n");
    Json *arguments;
    assert_ok(json_parse(buffer_str(&json), &arguments, &error));
    if (body == BODY_XML)
        write_xml_body(writer, out, arguments, has_slips);
    else if (one_in(writer, 3))
        buffer_printf(out, "{\"arguments\": %s, \"name\": \"f\"}", json.data);
    else
        buffer_printf(out, "{\"name\": \"f\", \"arguments\": %s}", json.data);
    put(out, stray_tag(writer, has_slips));
    put(out, is_list ? "]" : "\n</tool_call>");
    put(out, has_slips && one_in(writer, 5) ? "\n</tool_call>" : "");
    json_free(&arguments);
    buffer_free(&json);
}

static void write_quotation(Writer *writer, Buffer *out, bool may_quote_think) {
    const bool is_span = one_in(writer, 3);
    const char *mark =
        is_span ? PICK(writer, "`", "``", "```") : PICK(writer, "```", "~~~", "`````");
    const char *indent = PICK(writer, "", "", "  ", "    ", "> ");
    if (is_span)
        buffer_printf(out, "Write %s", mark);
    else
        buffer_printf(out, "%s%s%s\n%s", indent, mark, PICK(writer, "", "xml"), indent);
    Buffer unmeant = {0};
    if (may_quote_think && one_in(writer, 2))
        put(out, is_span ? "</think>" : PICK(writer, "</think>", "<think>\na\n</think>\n\nb"));
    else if (one_in(writer, 6))
        put(out, "<function=f></function>");
    else if (may_quote_think) // where backticks in arguments are not told from others
        put(out, "<tool_call>{\"name\": \"f\"}</tool_call>");
    else
        write_call(writer, out, &unmeant, one_in(writer, 4));
    buffer_free(&unmeant);
    if (is_span)
        buffer_printf(out, "%s so.", mark);
    else
        buffer_printf(out, "\n%s%s", indent, mark);
}

static void write_text(Writer *writer, Buffer *out, bool is_reasoning) {
    write_prose(writer, out);
    for (int parts = random_below(&writer->random, 4); parts > 0; parts--) {
        put(out, PICK(writer, "\n", "\n\n"));
        if (one_in(writer, 3))
            write_prose(writer, out);
        else
            write_quotation(writer, out, is_reasoning);
    }
}

static void write_unclosed(Writer *writer, Buffer *out) {
    put(out, PICK(writer, "\n```sh\nls", "\n~~~\nls", "\nThe ` key", "\nA `` b"));
}

static void write_reply(Writer *writer, bool thinks) {
    if (thinks) {
        write_text(writer, &writer->reasoning, true);
        if (one_in(writer, 4))
            write_unclosed(writer, &writer->reasoning);
        buffer_printf(&writer->output, "%s\n</think>\n\n", writer->reasoning.data);
    }
    for (int parts = 1 + random_below(&writer->random, 2); parts > 0; parts--) {
        Buffer text = {0};
        put(&text, writer->content.size > 0 ? "\n" : "");
        write_text(writer, &text, false);
        if (parts == 1 && one_in(writer, 3))
            write_unclosed(writer, &text);
        buffer_append(&writer->output, buffer_str(&text));
        buffer_append(&writer->content, buffer_str(&text));
        buffer_free(&text);
        for (int calls = random_below(&writer->random, 3); calls > 0; calls--) {
            put(&writer->output, PICK(writer, "\n", "\n\n"));
            write_call(writer, &writer->output, &writer->arguments, one_in(writer, 2));
        }
    }
}

static void check(bool holds, const Script *script, const Transcript *transcript) {
    if (!holds)
        fail_msg("%.*s\nis read as\n%s", STR_ARG(script->output), transcript->text.data);
}

static Split any_split(Writer *writer) {
    return (Split){1 + random_below(&writer->random, (int)writer->output.size),
                   1 + random_below(&writer->random, one_in(writer, 2) ? 3 : 50),
                   one_in(writer, 2)};
}

static void check_whole(Writer *writer, const Script *script) {
    Transcript read = transcribe(script, any_split(writer));
    check(str_equal(buffer_str(&read.reasoning), buffer_str(&writer->reasoning)) &&
              str_equal(buffer_str(&read.content), buffer_str(&writer->content)) &&
              str_equal(buffer_str(&read.arguments), buffer_str(&writer->arguments)) &&
              read.awaits_tools == (writer->arguments.size > 0),
          script, &read);
    transcript_free(&read);
}

// No quoted call runs, and no stray tag gets into a real one. Up to the first call, no text is
// lost.
static void check_cut(Writer *writer, Script script) {
    script = cut(script);
    script.output.size = 1 + random_below(&writer->random, (int)script.output.size);
    while ((script.output.data[script.output.size] & 0xC0) == 0x80)
        script.output.size++;
    Split split = any_split(writer);
    Transcript read = transcribe(&script, split);
    check(str_starts_with(buffer_str(&writer->arguments), buffer_str(&read.arguments)) &&
              !read.awaits_tools,
          &script, &read);
    if (script.start == START_ANSWER && writer->arguments.size == 0)
        check(str_equal(buffer_str(&read.content), script.output), &script, &read);
    split.first = split.size = script.output.size;
    expect_split(&script, split, read.text.data);
    transcript_free(&read);
}

TEST(replies_are_read_as_they_were_meant) {
    static const char *const syntaxes[] = {"qwen3_coder", "hermes", "granite"};
    Json *tools;
    assert_ok(json_parse(STR("[{\"function\": {\"name\": \"f\", \"parameters\": {\"properties\": "
                             "{\"a\": {}, \"b\": {}}}}}]"),
                         &tools, &error));
    for (int round = 0; round < ROUNDS; round++) {
        Writer writer = {.random = {round}, .syntax = tool_syntax_named(syntaxes[round % 3])};
        const bool thinks = one_in(&writer, 2);
        write_reply(&writer, thinks);
        const Script script = {
            .output = buffer_str(&writer.output),
            .finish = FINISH_STOP,
            .start = thinks ? START_THINKING : START_ANSWER,
            .syntax = writer.syntax,
            .params = {.split_reasoning = true, .tools = tools_from_json(tools)}};
        for (int i = 0; i < SPLITS; i++)
            check_whole(&writer, &script);
        for (int i = 0; i < CUTS; i++)
            check_cut(&writer, script);
        buffer_free(&writer.output);
        buffer_free(&writer.reasoning);
        buffer_free(&writer.content);
        buffer_free(&writer.arguments);
    }
    json_free(&tools);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(replies_are_read_as_they_were_meant)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
