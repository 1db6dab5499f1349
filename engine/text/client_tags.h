// Some clients, such as Qwen-Agent, format tools themselves: they teach the call in the system
// message, and wrap results in a user's. The model was trained on those tags as tokens. This finds
// the ones that the client wrote, and none that a result or a fetched page brought with it.
#pragma once

#include "engine/base/json.h"

// The stock templates do not count a user message inside these tags as a query.
#define RESULT_OPEN STR("<tool_response>")
#define RESULT_CLOSE STR("</tool_response>")

// What a message is. Zeroed, it has no such tags.
typedef struct {
    enum {
        CLIENT_TAGS_NONE,
        CLIENT_TAGS_INSTRUCTIONS, // the leading system message of a chat without tools
        CLIENT_TAGS_RESULTS,      // a user's message that begins and ends with a result's tags
    } kind;
    size_t calls; // that the results answer
} ClientTags;

// `previous` is the message before, or NULL.
ClientTags client_tags_of_results(const Json *message, const Json *previous);

typedef struct {
    Str rest;
    bool takes_all;      // the tags of calls and results, wherever they stand
    bool takes_opening;  // of the first result
    bool takes_partings; // between results
    Str closing;         // of the last result, or empty
} TagSearch;

// `turn` is the message as the template has rendered it.
TagSearch client_tags_search(ClientTags tags, Str turn);

// Gives the next tag, as a slice of the turn.
bool client_tags_next(TagSearch *search, Str *tag);
