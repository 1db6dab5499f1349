#include "server/chat/blocks.h"

#include <inttypes.h>
#include <stdio.h>

#include "engine/base/random_id.h"
#include "engine/base/sizes.h"
#include "server/api/generation.h"

enum {
    SCORE_COPIES = 5 // held twice, and sent in three copies
};

int64_t block_reply_room(const BlockReply *reply) {
    return engine_info(reply->call->engine)->max_model_len -
           (int64_t)reply->request.prompt.tokens.count;
}

static void close_block(BlockReply *reply) {
    if (reply->count == 0)
        return;
    Block *block = &reply->blocks[reply->count - 1];
    if (block->kind == BLOCK_CALL)
        block->arguments = tool_call_parse_arguments(buffer_str(&block->text));
    if (reply->request.completion.stream)
        reply->events->close(reply, block);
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
    if (reply->request.completion.stream)
        reply->events->open(reply, block);
    return block;
}

static void add_piece(BlockReply *reply, Piece piece) {
    if (piece.kind == PIECE_REASONING && reply->request.hides_reasoning)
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
    AUTO(json_writer_free) JsonWriter scores = {0};
    if (kind == BLOCK_TEXT)
        text_scores_take(&reply->scores, piece.text, &scores);
    json_put_raw(&block->scores, NULL, json_finish(&scores));
    if (reply->request.completion.stream)
        reply->events->extend(reply, block, piece.text, json_finish(&scores));
}

static bool add_event(void *context, size_t index, const Event *event) {
    BlockReply *reply = context;
    (void)index;
    if (event->kind != EVENT_TOKEN)
        return true;
    reply->cached_tokens = event->reuse.exact;
    if (reply->output_tokens == 0 && reply->request.completion.stream)
        reply->events->begin(reply);
    reply->output_tokens++;
    if (reply->request.completion.request.logprobs && !event->is_reasoning)
        text_scores_add(&reply->scores, reply->call->engine, event);
    reply->reasoning_tokens += event->reasoning_tokens;
    reply->finish = event->finish;
    reply->awaits_tools = event->awaits_tools;
    buffer_append(&reply->stop_string, event->stop_string);
    for (size_t i = 0; i < event->piece_count; i++)
        add_piece(reply, event->pieces[i]);
    return true;
}

Status block_reply_run(BlockReply *reply) {
    const EventHandlers handlers = {
        .context = reply,
        .on_event = add_event,
        .heartbeat = reply->events->heartbeat,
        .score_copies = SCORE_COPIES,
        .clamps_max_tokens = true, // agents ask for more than they need
    };
    TRY(generation_run(reply->call, &reply->request.completion, handlers));
    if (reply->count > 0)
        reply->blocks[reply->count - 1].is_cut = reply->finish != FINISH_STOP;
    close_block(reply);
    return STATUS_OK;
}

JsonWriter *block_reply_begin_event(BlockReply *reply, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reply->event_type, sizeof reply->event_type, format, arguments);
    va_end(arguments);
    json_begin_object(&reply->event, NULL);
    json_put_text(&reply->event, "type", reply->event_type);
    return &reply->event;
}

void block_reply_send(BlockReply *reply) {
    event_send(reply->call->http, reply->event_type, &reply->event);
    reply->events_sent++;
}

void block_reply_free(BlockReply *reply) {
    for (size_t i = 0; i < reply->count; i++) {
        buffer_free(&reply->blocks[i].name);
        buffer_free(&reply->blocks[i].text);
        buffer_free(&reply->blocks[i].scores.text);
        json_free(&reply->blocks[i].arguments);
    }
    free(reply->blocks);
    text_scores_free(&reply->scores);
    buffer_free(&reply->stop_string);
}
