// The blocks of a reply as the items of a response's output.
#pragma once

#include "server/chat/blocks.h"
#include "server/responses/tools.h"

typedef struct {
    const char *type, *id_prefix;
    const char *stream; // what the events of its text are named after
} ItemNames;

extern const ItemNames item_names[BLOCK_CALL + 1];

// The tool that a block calls; or else a zeroed one.
ClientTool output_tool_of(const ClientTools *tools, const Block *block);

// What was written for a custom tool, which is nothing if it was cut off.
Str output_custom_input(const Block *block);

// The item as it is stored, with no logprobs. The caller frees it.
Json *output_make_item(const ClientTools *tools, const Block *block, bool is_done);

// These have the logprobs. The part is the one of a block that is no call.
void output_put_item(JsonWriter *out, const char *key, const ClientTools *tools, const Block *block,
                     bool is_done);
void output_put_part(JsonWriter *out, const char *key, const Block *block);
