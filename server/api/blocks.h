// A chat's reply as a list of blocks, each of reasoning, text or one call. Anthropic's Messages and
// OpenAI's Responses both have this shape, and differ in how they spell it.
#pragma once

#include "server/api/chat_completions.h"
#include "server/api/text_scores.h"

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

    // Of text, if they were asked for: its tokens' logprobs as JSON, each behind a comma.
    Buffer scores;
    size_t newest_scores; // where those of the last piece begin
} Block;

// A call's arguments, or {} if it was cut off, so that half a file does not look whole.
Str block_arguments(const Block *block);

typedef struct BlockReply BlockReply;

// How a stream is spelled. `begin` comes with the first token.
typedef struct {
    void (*begin)(BlockReply *reply);
    void (*open)(BlockReply *reply, const Block *block);
    void (*extend)(BlockReply *reply, const Block *block, Str text);
    void (*close)(BlockReply *reply, const Block *block);
    void (*heartbeat)(void *reply);
} BlockEvents;

// Begin with {.call = call, .events = events}, and end with block_reply_free.
struct BlockReply {
    Call *call;
    const BlockEvents *events;
    ChatOrder chat;
    size_t events_sent;

    Block *blocks;
    size_t count, capacity;
    size_t cached_tokens, output_tokens, reasoning_tokens;
    Finish finish;
    bool awaits_tools;
    Buffer stop_string;
    TextScores scores;
};

// Reads the call's body, which is that of a chat completion.
Status block_reply_read_order(BlockReply *reply);

// The tokens that the context has left for a reply.
int64_t block_reply_room(const BlockReply *reply);

// Generates, within the room that there is. A stream is left for the caller to end.
Status block_reply_run(BlockReply *reply);

// Sends {"type": TYPE ...}, where `members` has a comma before each. Frees `members`.
void block_reply_send(BlockReply *reply, const char *type, Buffer *members);

void block_reply_free(BlockReply *reply);

// Appends a comma, and a member that holds a string.
void write_string_member(Buffer *out, const char *name, Str text);
