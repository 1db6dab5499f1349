// An input is a byte of settings, a model's output, and perhaps a form feed and a list of tools.
// In each syntax, however the output is split, it reads the same, as valid UTF-8; and if the reply
// awaits tools, every call's arguments are a JSON object.
#include <string.h>

#include "engine/base/sizes.h"
#include "engine/base/utf8.h"
#include "tests/fuzz/fuzz.h"
#include "tests/text/json_chat.h"
#include "tests/text/scripted_reply.h"

static const char usual_tools[] =
    "[{\"function\": {\"name\": \"f\", \"parameters\": {\"required\": [\"i\"], \"properties\": {"
    "\"s\": {\"type\": \"string\"}, \"i\": {\"type\": \"integer\"}, \"l\": {\"type\": \"array\"}, "
    "\"u\": {\"type\": [\"string\", \"null\", \"boolean\", \"number\", \"object\"]}}}}}]";

static void check_arguments(const Transcript *transcript) {
    for (Str rest = buffer_str(&transcript->arguments); rest.size > 0;) {
        rest = str_slice(rest, 1, rest.size);
        const size_t next = str_find(rest, STR("\f"));
        const size_t end = next == STR_NOT_FOUND ? rest.size : next;
        Json *arguments = NULL;
        Error error;
        if (json_parse(str_slice(rest, 0, end), &arguments, &error) == STATUS_OK)
            REQUIRE(json_type(arguments) == JSON_OBJECT);
        else if (!strstr(error.message, "nest")) // the object adds a level to its values'
            REQUIRE(!transcript->awaits_tools);
        json_free(&arguments);
        rest = str_slice(rest, end, rest.size);
    }
}

static void check(const Script *script, bool has_think_token) {
    const size_t size = script->output.size;
    Transcript whole = transcribe(script, (Split){size, size + 1, has_think_token});
    REQUIRE(utf8_is_valid(buffer_str(&whole.text)));
    check_arguments(&whole);
    const Split splits[] = {{1, 1, has_think_token}, {size / 3, 2 + size % 11, has_think_token}};
    for (int i = 0; i < 2; i++) {
        Transcript split = transcribe(script, splits[i]);
        REQUIRE(str_equal(buffer_str(&split.text), buffer_str(&whole.text)));
        transcript_free(&split);
    }
    transcript_free(&whole);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0;
    const unsigned settings = data[0];
    const Str input = {(const char *)data + 1, size - 1};
    const size_t cut = str_find(input, STR("\f"));
    const bool has_tools = cut != STR_NOT_FOUND;
    Json *tools = NULL;
    Error error;
    json_parse(has_tools ? str_slice(input, cut + 1, input.size) : str_from(usual_tools), &tools,
               &error);
    Script script = {
        .output = str_slice(input, 0, has_tools ? cut : input.size),
        .start = (ReplyStart)(settings % 4),
        .finish = settings & 4 ? FINISH_LENGTH : FINISH_STOP,
        .params = {.tools = tools_from_json(tools),
                   .single_call = settings & 8,
                   .split_reasoning = settings & 16,
                   .continues_message = settings & 128},
        .stop = settings & 32 ? STR("Q:\n") : STR(""),
    };
    static const char *const syntaxes[] = {"qwen3_coder", "hermes", "granite"};
    for (size_t i = 0; i < COUNT_OF(syntaxes); i++) {
        script.syntax = tool_syntax_named(syntaxes[i]);
        check(&script, settings & 64);
    }
    json_free(&tools);
    return 0;
}
