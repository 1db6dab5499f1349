#include "server/responses/output.h"

#include "engine/base/memory.h"

const ItemNames item_names[] = {
    [BLOCK_REASONING] = {"reasoning", "rs", "reasoning_text"},
    [BLOCK_TEXT] = {"message", "msg", "output_text"},
    [BLOCK_CALL] = {"function_call", "fc", "function_call_arguments"},
};

ClientTool output_tool_of(const ClientTools *tools, const Block *block) {
    return block->kind == BLOCK_CALL ? client_tools_find(tools, buffer_str(&block->name))
                                     : (ClientTool){0};
}

Str output_custom_input(const Block *block) {
    const Json *input = json_get(block->arguments, CUSTOM_INPUT);
    return json_string(input ? input : json_first(block->arguments));
}

static void add_id(Json *item, const char *key, const char *prefix, const Block *block) {
    AUTO_FREE char *id = mem_format("%s_%s", prefix, block->id);
    json_add_string(item, key, str_from(id));
}

static Json *make_part(const Block *block) {
    Json *part = json_new_object();
    json_add_string(part, "type", str_from(item_names[block->kind].stream));
    json_add_string(part, "text", buffer_str(&block->text));
    if (block->kind == BLOCK_TEXT) {
        json_add(part, "annotations", json_new_array());
        json_add(part, "logprobs", json_new_array());
    }
    return part;
}

static void describe_call(Json *item, ClientTool tool, const Block *block) {
    static const char *const types[] = {[TOOL_FUNCTION] = "function_call",
                                        [TOOL_CUSTOM] = "custom_tool_call",
                                        [TOOL_SEARCH_BY_CLIENT] = "tool_search_call"};
    json_add_string(item, "type", str_from(types[tool.kind]));
    add_id(item, "call_id", "call", block);
    if (tool.kind == TOOL_SEARCH_BY_CLIENT) {
        json_add_string(item, "execution", STR("client"));
        json_add(item, "arguments",
                 block->arguments ? json_clone(block->arguments) : json_new_object());
        return;
    }
    json_add_string(item, "name", tool.name);
    if (tool.space.size > 0)
        json_add_string(item, "namespace", tool.space);
    if (tool.kind == TOOL_CUSTOM)
        json_add_string(item, "input", output_custom_input(block));
    else
        json_add_string(item, "arguments", buffer_str(&block->text));
}

Json *output_make_item(const ClientTools *tools, const Block *block, bool is_done) {
    Json *item = json_new_object();
    add_id(item, "id", item_names[block->kind].id_prefix, block);
    json_add_string(item, "status",
                    str_from(!is_done        ? "in_progress"
                             : block->is_cut ? "incomplete"
                                             : "completed"));
    if (block->kind == BLOCK_CALL) {
        describe_call(item, output_tool_of(tools, block), block);
        return item;
    }
    json_add_string(item, "type", str_from(item_names[block->kind].type));
    if (block->kind == BLOCK_TEXT)
        json_add_string(item, "role", STR("assistant"));
    else
        json_add(item, "summary", json_new_array());
    Json *content = json_add(item, "content", json_new_array());
    if (is_done)
        json_add(content, NULL, make_part(block));
    return item;
}

// Logprobs would be large as a tree, so they join it only as it is written.
static void put_scored(JsonWriter *out, const char *key, const Json *value, Str scores) {
    const bool is_object = json_type(value) == JSON_OBJECT;
    if (str_is(json_key(value), "logprobs")) {
        json_put_items(out, key, scores);
    } else if (scores.size > 0 && json_first(value)) {
        (is_object ? json_begin_object : json_begin_array)(out, key);
        JSON_FOR_EACH (item, value)
            put_scored(out, is_object ? json_key(item).data : NULL, item, scores);
        json_end(out);
    } else {
        json_put_value(out, key, value);
    }
}

void output_put_item(JsonWriter *out, const char *key, const ClientTools *tools, const Block *block,
                     bool is_done) {
    AUTO(json_free) Json *item = output_make_item(tools, block, is_done);
    put_scored(out, key, item, buffer_str(&block->scores.text));
}

void output_put_part(JsonWriter *out, const char *key, const Block *block) {
    AUTO(json_free) Json *part = make_part(block);
    put_scored(out, key, part, buffer_str(&block->scores.text));
}
