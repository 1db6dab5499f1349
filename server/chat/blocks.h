// A chat's reply as a list of blocks, each of reasoning, text or one call. Anthropic's Messages and
// OpenAI's Responses both have this shape, and differ in how they spell it.
#pragma once

#include "server/chat/chat_request.h"
#include "server/chat/text_scores.h"

typedef enum {
    BLOCK_REASONING,
    BLOCK_TEXT,
    BLOCK_CALL,
} BlockKind;

typedef struct {
    BlockKind kind;
    size_t index;
    char id[25]; // random
    Buffer name; // of the tool
    Buffer text; // or the arguments
    bool is_cut; // the reply has ended inside it

    // Of a call, once it is closed. NULL if it was cut off, so that half a file never looks whole.
    Json *arguments;
    JsonWriter scores; // of text, if they were asked for: the items of its logprobs
} Block;

typedef struct BlockReply BlockReply;

// How a stream is spelled. `begin` comes with the first token.
typedef struct {
    void (*begin)(BlockReply *reply);
    void (*open)(BlockReply *reply, const Block *block);
    void (*extend)(BlockReply *reply, const Block *block, Str text, Str scores);
    void (*close)(BlockReply *reply, const Block *block);
    void (*heartbeat)(void *reply);
} BlockEvents;

// Begin with {.call = call, .events = events}, and end with block_reply_free.
struct BlockReply {
    Call *call;
    const BlockEvents *events;
    ChatRequest request; // which the dialect reads

    JsonWriter event; // in the making
    char event_type[64];
    size_t events_sent;

    Block *blocks;
    size_t count, capacity;
    size_t cached_tokens, output_tokens, reasoning_tokens;
    Finish finish;
    bool awaits_tools;
    Buffer stop_string;
    TextScores scores;
};

// The tokens that the context has left for a reply.
int64_t block_reply_room(const BlockReply *reply);

// Generates, within the room that there is. A stream is left for the caller to end.
Status block_reply_run(BlockReply *reply);

// Begins the event {"type": TYPE}. The caller puts its other members, and sends it.
JsonWriter *block_reply_begin_event(BlockReply *reply, const char *format, ...) PRINTF_LIKE(2, 3);
void block_reply_send(BlockReply *reply);

void block_reply_free(BlockReply *reply);
