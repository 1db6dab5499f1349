// Gathers the messages of a request, whatever its dialect. A dialect's reader says who speaks and
// what, in the client's order. Once the call has failed, nothing more is kept.
#pragma once

#include "server/api/fields.h"

// Begin with {.call = call, .field = field}, and end with builder_free.
typedef struct {
    Call *call;
    const char *field; // errors say that they are in field[index]
    size_t index;

    ChatMessage *messages;
    size_t count, capacity;
    Arena arena;         // what they point to, unless that is the body's
    Json *arguments;     // a list that owns those which were made for their calls
    size_t broken_calls; // whose arguments are no JSON object

    // The message in progress. A reader may set its optional texts.
    bool is_open, has_content;
    ChatMessage message;
    Buffer text, reasoning; // `text` follows the last of the parts
    ContentPart *parts;
    MessageToolCall *calls;
    size_t part_capacity, call_capacity;
} ChatBuilder;

// Begins a message, unless the one in progress has this role.
void builder_speak(ChatBuilder *builder, MessageRole role);
void builder_end_message(ChatBuilder *builder);

// A whole message, while none is in progress.
void builder_append(ChatBuilder *builder, ChatMessage message);

// Texts are joined with nothing between them, as the Qwen3.5 templates join them.
void builder_add_text(ChatBuilder *builder, Str text);

// The call's list of images holds it.
void builder_add_image(ChatBuilder *builder, Image *image);

// In place of a part of a tool's result that the model cannot read. To refuse it would end the
// conversation, since a client sends the result again with every turn.
void builder_add_omission(ChatBuilder *builder, Str type);

// Borrows from the call, which must have a name.
void builder_add_call(ChatBuilder *builder, MessageToolCall call);

// Takes a call's arguments, which may be NULL, and gives them back on loan.
const Json *builder_keep(ChatBuilder *builder, Json *arguments);

// The object that the text holds, or NULL. Other text is most likely from a call that the token
// limit cut off. The client will replay it for ever, so it must not fail the request.
Json *tool_call_parse_arguments(Str text);

// As the client wrote them, or else as JSON in the builder's arena.
Str builder_spell_arguments(ChatBuilder *builder, const MessageToolCall *call);

// A member that is a string or absent, as an optional text.
Str builder_read_optional(ChatBuilder *builder, const Json *object, const char *name);

// Fails the call unless `status` is good. `error` starts with the path of a member of the message.
void builder_relay(ChatBuilder *builder, Status status, const Error *error);

// `BUILDER_FAIL(builder, "name must be ...", ...)`
#define BUILDER_FAIL(builder, ...)                                                                 \
    do {                                                                                           \
        Error fault;                                                                               \
        builder_relay(builder, FAIL(&fault, STATUS_INVALID, __VA_ARGS__), &fault);                 \
    } while (0)

void builder_free(ChatBuilder *builder);
