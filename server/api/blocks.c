#include "server/api/blocks.h"

#include <inttypes.h>
#include <stdio.h>

#include "engine/base/random_id.h"
#include "engine/base/sizes.h"
#include "server/api/generation.h"

enum {
    SCORE_COPIES = 4 // in a block, and in the event that repeats it, on its way out
};

Str block_arguments(const Block *block) {
    Json *input = NULL;
    Error unused;
    const bool is_whole = json_parse(buffer_str(&block->text), &input, &unused) == STATUS_OK;
    json_free(&input);
    return is_whole ? buffer_str(&block->text) : STR("{}");
}

Status block_reply_read_order(BlockReply *reply) {
    TRY(chat_read_order(reply->call, &reply->chat));
    reply->chat.params.split_reasoning = true;
    return STATUS_OK;
}

int64_t block_reply_room(const BlockReply *reply) {
    return engine_info(reply->call->engine)->max_model_len -
           (int64_t)reply->chat.prompt.tokens.count;
}

static void close_block(BlockReply *reply) {
    if (reply->count > 0 && reply->chat.order.stream)
        reply->events->close(reply, &reply->blocks[reply->count - 1]);
}

static Block *open_block(BlockReply *reply, BlockKind kind, Str name) {
    close_block(reply);
    reply->blocks = mem_grow(reply->blocks, &reply->capacity, reply->count + 1, sizeof(Block));
    Block *block = &reply->blocks[reply->count];
    *block = (Block){.kind = kind, .index = reply->count++};
    const RandomId id = random_id();
    snprintf(block->id, sizeof block->id, "%016" PRIx64 "%08" PRIx32, id.bits[0],
             (uint32_t)id.bits[1]);
    buffer_append(&block->name, name);
    if (reply->chat.order.stream)
        reply->events->open(reply, block);
    return block;
}

static void add_piece(BlockReply *reply, Piece piece) {
    if (piece.kind == PIECE_REASONING && !reply->chat.order.style.reasoning_fields)
        return;
    if (piece.kind == PIECE_CALL) {
        open_block(reply, BLOCK_CALL, piece.text);
        return;
    }
    const BlockKind kind = piece.kind == PIECE_REASONING ? BLOCK_REASONING
                           : piece.kind == PIECE_CONTENT ? BLOCK_TEXT
                                                         : BLOCK_CALL;
    const bool goes_on = reply->count > 0 && reply->blocks[reply->count - 1].kind == kind;
    Block *block = goes_on ? &reply->blocks[reply->count - 1] : open_block(reply, kind, STR(""));
    buffer_append(&block->text, piece.text);
    block->newest_scores = block->scores.size;
    if (kind == BLOCK_TEXT)
        text_scores_take(&reply->scores, piece.text, &block->scores);
    if (reply->chat.order.stream)
        reply->events->extend(reply, block, piece.text);
}

static void add_token(BlockReply *reply, const Event *event) {
    reply->cached_tokens = event->reuse.exact;
    if (reply->output_tokens == 0 && reply->chat.order.stream)
        reply->events->begin(reply);
    reply->output_tokens++;
    if (reply->chat.order.request.logprobs && !event->is_reasoning)
        text_scores_add(&reply->scores, reply->call->engine, event);
    reply->reasoning_tokens += event->reasoning_tokens;
    reply->finish = event->finish;
    reply->awaits_tools = event->awaits_tools;
    buffer_append(&reply->stop_string, event->stop_string);
    for (size_t i = 0; i < event->piece_count; i++)
        add_piece(reply, event->pieces[i]);
}

static Status generate(BlockReply *reply, Generation *generation) {
    Request request = reply->chat.order.request;
    request.prompt = reply->chat.prompt.tokens.ids;
    request.prompt_count = reply->chat.prompt.tokens.count;
    if (request.max_tokens > block_reply_room(reply)) // agents ask for more than they need
        request.max_tokens = MAX_TOKENS_FILL_CONTEXT;
    TRY(generation_submit(generation, &request));
    if (reply->chat.order.stream)
        http_begin_events(reply->call->http);
    while (!generation_is_over(generation)) {
        size_t index;
        Event event;
        TRY(generation_next(generation, &index, &event));
        if (event.kind == EVENT_TOKEN && request.logprobs) // held twice, and sent in three copies
            TRY(call_claim(reply->call, 5 * openai_count_score_bytes(reply->call->engine, &event)));
        if (event.kind == EVENT_TOKEN && request.logprobs)
            TRY(call_claim(reply->call,
                           SCORE_COPIES * openai_count_score_bytes(reply->call->engine, &event)));
        if (event.kind == EVENT_TOKEN)
            add_token(reply, &event);
    }
    if (reply->count > 0)
        reply->blocks[reply->count - 1].is_cut = reply->finish != FINISH_STOP;
    close_block(reply);
    return STATUS_OK;
}

Status block_reply_run(BlockReply *reply) {
    Generation generation = {
        .call = reply->call, .heartbeat = reply->events->heartbeat, .context = reply};
    const Status status = generate(reply, &generation);
    generation_close(&generation);
    return status;
}

void block_reply_send(BlockReply *reply, const char *type, Buffer *members) {
    Buffer json = {0};
    buffer_printf(&json, "{\"type\":\"%s\"%s}", type, buffer_str(members).data);
    http_send_named_event(reply->call->http, type, buffer_str(&json));
    reply->events_sent++;
    buffer_free(&json);
    buffer_free(members);
}

void block_reply_free(BlockReply *reply) {
    for (size_t i = 0; i < reply->count; i++) {
        buffer_free(&reply->blocks[i].name);
        buffer_free(&reply->blocks[i].text);
        buffer_free(&reply->blocks[i].scores);
    }
    free(reply->blocks);
    text_scores_free(&reply->scores);
    buffer_free(&reply->stop_string);
}

void write_string_member(Buffer *out, const char *name, Str text) {
    buffer_printf(out, ",\"%s\":", name);
    json_write_string(out, text);
}
