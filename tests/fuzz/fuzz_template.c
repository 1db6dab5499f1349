// An input is a template, and perhaps a form feed and a list of messages. Whatever renders is valid
// UTF-8 that its spans tile; and so is the prompt that is made from it after adapting the messages.
#include "engine/base/memory.h"
#include "engine/base/utf8.h"
#include "engine/text/conversation.h"
#include "tests/fuzz/fuzz.h"
#include "tests/text/json_chat.h"
#include "tests/text/json_variables.h"

static const char usual_messages[] =
    "[{\"role\": \"system\", \"content\": \" Be \\u00e9 \"}, {\"role\": \"user\", \"content\": "
    "\"a\\nb\"}, {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"function\": "
    "{\"name\": \"f\", \"arguments\": {\"k\": [1.5, null, true]}}}]}, {\"role\": \"tool\", "
    "\"content\": \"7\"}, {\"role\": \"system\", \"content\": \"late\"}, {\"role\": \"assistant\", "
    "\"content\": \"So \"}]";

static void check_spans(const ChatTemplate *template, JsonVariables variables) {
    RenderedChat rendered;
    Error error;
    if (render_json(template, variables, &rendered, &error) != STATUS_OK)
        return;
    REQUIRE(utf8_is_valid(buffer_str(&rendered.text)));
    const int message_count = (int)json_count(variables.messages);
    size_t end = 0;
    for (size_t i = 0; i < rendered.span_count; i++) {
        const Span span = rendered.spans[i];
        REQUIRE(span.begin == end && span.end > end);
        REQUIRE(span.message >= -1 && span.message < message_count);
        end = span.end;
    }
    REQUIRE(end == rendered.text.size);
    rendered_chat_free(&rendered);
}

static void check_prompt(const ChatTemplate *template, const Chat *chat) {
    const TemplateTraits traits = {.needs_query = true, .needs_system_first = true};
    PromptText prompt;
    Error error;
    if (conversation_render(template, traits, chat, NULL, &prompt, &error) == STATUS_OK) {
        REQUIRE(utf8_is_valid(buffer_str(&prompt.text)));
        size_t end = 0;
        for (size_t i = 0; i < prompt.plain_count; i++) {
            REQUIRE(prompt.plain[i].begin >= end);
            end = prompt.plain[i].end;
        }
        REQUIRE(end <= prompt.text.size);
    }
    prompt_text_free(&prompt);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const Str input = {(const char *)data, size};
    const size_t cut = str_find(input, STR("\f"));
    const bool has_messages = cut != STR_NOT_FOUND;

    // The tag keeps the text from being taken for a path.
    char *source =
        mem_format("{{ '' }}%.*s", STR_ARG(str_slice(input, 0, has_messages ? cut : size)));
    ChatTemplate *template = NULL;
    Json *messages = NULL;
    Error error;
    if (chat_template_open("tests/fuzz", source, &template, &error) == STATUS_OK &&
        json_parse(has_messages ? str_slice(input, cut + 1, size) : str_from(usual_messages),
                   &messages, &error) == STATUS_OK &&
        json_type(messages) == JSON_ARRAY) {
        Arena arena = {0};
        Chat chat = chat_from_json(&arena, messages);
        chat.add_generation_prompt = size % 2 == 0;
        chat.continue_final_message = size % 4 == 1;
        if (size % 8 < 4)
            check_prompt(template, &chat);
        else
            check_spans(template,
                        (JsonVariables){messages, .add_generation_prompt = size % 2 == 0});
        arena_free(&arena);
    }
    json_free(&messages);
    chat_template_close(&template);
    free(source);
    return 0;
}
