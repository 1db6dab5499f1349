#include "server/api/translation.h"

#include <string.h>

#include "engine/base/sizes.h"

static void write_member(Buffer *out, const char *name, const Json *value) {
    if (!value)
        return;
    buffer_printf(out, "\"%s\":", name);
    json_write(out, value);
    buffer_append_byte(out, ',');
}

// Moves `items` into a member, unless there are none.
static void write_list(Buffer *out, const char *name, Buffer *items) {
    if (items->size > 0)
        buffer_printf(out, "\"%s\":[%.*s],", name, (int)items->size - 1, items->data);
    buffer_free(items);
}

void translation_set(Translation *translation, const char *name, const Json *value) {
    write_member(&translation->members, name, value);
}

void translation_set_schema(Translation *translation, const Json *schema) {
    Buffer *out = &translation->members;
    buffer_append(out, STR("\"response_format\":{\"json_schema\":{\"schema\":"));
    json_write(out, schema);
    buffer_append(out, STR("},\"type\":\"json_schema\"},"));
}

void translation_set_forced_tool(Translation *translation, Str name) {
    buffer_append(&translation->members, STR("\"tool_choice\":{\"function\":{\"name\":"));
    json_write_string(&translation->members, name);
    buffer_append(&translation->members, STR("}},"));
}

void translation_add_tool(Translation *translation, ToolTranslation tool) {
    Buffer *out = &translation->tools;
    buffer_append(out, STR("{\"function\":{\"name\":"));
    json_write_string(out, tool.name);
    const Json *given = field_of_type(translation->call, tool.tool, "description", JSON_STRING);
    if (given || tool.notes.size > 0) {
        Buffer description = {0};
        buffer_append(&description, json_string(given));
        buffer_append(&description, description.size && tool.notes.size ? STR("\n\n") : STR(""));
        buffer_append(&description, tool.notes);
        buffer_append(out, STR(",\"description\":"));
        json_write_string(out, buffer_str(&description));
        buffer_free(&description);
    }
    buffer_append_byte(out, ',');
    write_member(out, "parameters", tool.schema);
    if (!tool.schema && tool.usual_schema)
        buffer_printf(out, "\"parameters\":%s,", tool.usual_schema);
    buffer_printf(out, "\"strict\":%s}},",
                  field_bool(translation->call, tool.tool, "strict", false) ? "true" : "false");
}

void translation_speak(Translation *translation, const char *role) {
    if (translation->role && strcmp(translation->role, role) != 0)
        translation_end_message(translation, NULL);
    translation->role = role;
}

void translation_add_text(Translation *translation, Str text) {
    json_write_string(&translation->parts, text);
    buffer_append_byte(&translation->parts, ',');
}

void translation_add_omission(Translation *translation, Str type) {
    translation_add_text(translation, STR("[unreadable "));
    translation_add_text(translation, type);
    translation_add_text(translation, STR(" left out]\n"));
}

void translation_add_call(Translation *translation, const Json *id, Str name, Str arguments) {
    Buffer *out = &translation->calls;
    buffer_append_byte(out, '{');
    write_member(out, "id", id);
    buffer_append(out, STR("\"function\":{\"name\":"));
    json_write_string(out, name);
    buffer_append(out, STR(",\"arguments\":"));
    json_write_string(out, arguments);
    buffer_append(out, STR("}},"));
}

void translation_end_message(Translation *translation, const Json *call_id) {
    Buffer *out = &translation->messages;
    if (!translation->role)
        return;
    buffer_append_byte(out, '{');
    write_member(out, "tool_call_id", call_id);
    write_list(out, "content", &translation->parts);
    write_list(out, "tool_calls", &translation->calls);
    if (translation->reasoning.size > 0) {
        buffer_append(out, STR("\"reasoning\":"));
        json_write_string(out, buffer_str(&translation->reasoning));
        buffer_append_byte(out, ',');
    }
    buffer_printf(out, "\"role\":\"%s\"},", translation->role);
    buffer_free(&translation->reasoning);
    translation->role = NULL;
}

// Fields of a chat completion that mean the same in the other APIs.
// clang-format off
static const char *const shared[] = {
    "allowed_token_ids", "bad_words", "cache_salt", "chat_template", "chat_template_kwargs",
    "documents", "enable_thinking", "frequency_penalty", "guided_choice", "guided_grammar",
    "guided_json", "guided_regex", "guided_whitespace_pattern", "ignore_eos", "include_reasoning",
    "include_stop_str_in_output", "logit_bias", "logits_processors", "media_io_kwargs", "min_p",
    "min_tokens", "mm_processor_kwargs", "prefix_reuse", "presence_penalty", "priority",
    "repetition_detection", "repetition_penalty", "response_format", "seed", "skip_special_tokens",
    "stop", "stop_token_ids", "stream", "structural_tag", "structured_outputs", "temperature",
    "thinking_token_budget", "top_k", "top_p", "truncate_prompt_tokens", "truncation_side",
    "use_beam_search", "vl_high_resolution_images", "watermarking"};
// clang-format on

// Items of `input` that define tools stay, since the response points into them.
static void free_conversation(Json *original) {
    json_remove(original, json_member(original, "messages"));
    json_remove(original, json_member(original, "system"));
    Json *input = (Json *)json_member(original, "input");
    for (const Json *item = json_first(input), *next; item; item = next) {
        next = json_next(item);
        if (!json_get(item, "tools"))
            json_remove(input, item);
    }
    if (!json_first(input))
        json_remove(original, input);
}

Status translation_finish(Translation *translation) {
    Call *call = translation->call;
    field_integer(call, call->body, "n", 1, 1, 1);
    translation_end_message(translation, NULL);
    Buffer body = {0};
    buffer_append_byte(&body, '{');
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        write_member(&body, shared[i], json_get(call->body, shared[i]));
    buffer_append(&body, buffer_str(&translation->members));
    buffer_free(&translation->members);
    write_list(&body, "messages", &translation->messages);
    write_list(&body, "tools", &translation->tools);
    buffer_append(&body, STR("\"n\":1}"));

    Error error;
    call->original = call->body;
    call->body = NULL;
    free_conversation(call->original);
    if (call_status(call) == STATUS_OK)
        call_relay(call, NULL, json_parse(buffer_str(&body), &call->body, &error), &error);
    buffer_free(&body);
    return call_status(call);
}
