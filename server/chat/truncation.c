#include "server/chat/truncation.h"

#include "server/api/prompt.h"

// Roughly.
enum {
    BYTES_PER_TOKEN = 4,
    MESSAGE_MARKUP_BYTES = 28,
    CALL_MARKUP_BYTES = 96,
};

// With JSON's escapes, since quotes and control characters take more tokens than letters do.
static size_t escaped_size(Str text) {
    AUTO(buffer_free) Buffer escaped = {0};
    json_write_string(&escaped, text);
    return escaped.size;
}

static size_t estimate_bytes(ChatBuilder *builder, const ChatMessage *message) {
    size_t bytes =
        MESSAGE_MARKUP_BYTES + escaped_size(message->content) + escaped_size(message->reasoning);
    for (size_t i = 0; i < message->part_count; i++) {
        const ContentPart part = message->parts[i];
        bytes += part.image ? (size_t)image_tokens(part.image) * BYTES_PER_TOKEN
                            : escaped_size(part.text);
    }
    for (size_t i = 0; i < message->tool_call_count; i++) {
        const MessageToolCall *call = &message->tool_calls[i];
        bytes += CALL_MARKUP_BYTES + call->name.size + builder_spell_arguments(builder, call).size;
    }
    return bytes;
}

// The cuts to choose from, in order. None parts a result from its call. They lie about a quarter of
// the context apart, and stay where they are as the conversation grows, so that one serves many
// turns and the prefix cache holds. Gives their number.
static size_t list_cuts(ChatBuilder *builder, size_t *cuts) {
    const size_t context = engine_info(builder->call->engine)->max_model_len;
    size_t count = 0, bytes = 0, last = 0; // bytes since the latest cut; the last that could be one
    for (size_t i = 0; i < builder->count; i++) {
        const ChatMessage *message = &builder->messages[i];
        last = message->role == MESSAGE_USER || message->role == MESSAGE_ASSISTANT ? i : last;
        if (last == i && bytes >= context / 4 * BYTES_PER_TOKEN && i > 0) {
            cuts[count++] = i;
            bytes = 0;
        }
        bytes += estimate_bytes(builder, message);
    }
    if (last > (count > 0 ? cuts[count - 1] : 0))
        cuts[count++] = last;
    return count;
}

// `kept` has room for all of the builder's messages.
static Status try_cut(const ChatBuilder *builder, size_t cut, ChatMessage *kept, Chat *chat,
                      TokenList *tokens) {
    size_t leading = 0, task = SIZE_MAX;
    while (leading < builder->count && builder->messages[leading].role == MESSAGE_SYSTEM)
        leading++;
    for (size_t i = 0; i < builder->count; i++)
        task = builder->messages[i].role == MESSAGE_USER ? i : task;
    chat->messages = kept;
    chat->message_count = tokens->count = 0;
    for (size_t i = 0; i < builder->count; i++)
        if (i < leading || i >= cut || i == task)
            kept[chat->message_count++] = builder->messages[i];
    return prompt_append_chat(builder->call, chat, builder->field, tokens);
}

Status truncate_chat(ChatBuilder *builder, Chat *chat, size_t most, TokenList *tokens) {
    size_t *cuts = arena_alloc(&builder->arena, builder->count, sizeof *cuts);
    ChatMessage *kept = arena_alloc(&builder->arena, builder->count, sizeof *kept);
    const size_t count = list_cuts(builder, cuts);
    if (count == 0)
        return STATUS_OK;
    size_t low = 0, high = count - 1;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        TRY(try_cut(builder, cuts[middle], kept, chat, tokens));
        if (tokens->count > most)
            low = middle + 1;
        else
            high = middle;
    }
    return try_cut(builder, cuts[low], kept, chat, tokens);
}
