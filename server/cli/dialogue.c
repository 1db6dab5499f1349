#include "server/cli/dialogue.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/log.h"
#include "engine/base/memory.h"

void turn_free(Turn *turn) {
    buffer_free(&turn->question);
    buffer_free(&turn->answer);
    image_list_free(&turn->images);
    *turn = (Turn){0};
}

static void add_question(Console *console, const Turn *turn) {
    console_add_message(console, MESSAGE_USER, buffer_str(&turn->question), &turn->images);
}

static Status tokenize(Dialogue *dialogue, size_t earlier, const Turn *turn, TokenList *prompt,
                       Error *error) {
    Console *console = &dialogue->console;
    console_start(console, dialogue->system);
    for (size_t i = 0; i < earlier; i++) {
        add_question(console, &dialogue->turns[i]);
        console_add_message(console, MESSAGE_ASSISTANT, buffer_str(&dialogue->turns[i].answer),
                            &(ImageList){0});
    }
    add_question(console, turn);
    TRY(console_tokenize(console, prompt, error));

    const int context = engine_info(console->engine)->max_model_len;
    const int reply = console->options->max_tokens;
    if (!dialogue->suggests_commands || prompt->count + (reply ? reply : 1) <= (size_t)context)
        return STATUS_OK; // for a script, the engine has the words
    return FAIL(error, STATUS_INVALID,
                "the context is full: %zu tokens leave no room for a reply%s in %d; %s",
                prompt->count, reply ? " of --max-tokens" : "", context,
                earlier > 0 ? "/trim forgets the older half of the chat, and then /retry sends "
                              "this again; /clear starts afresh"
                            : "send less, or start again with a larger --max-model-len");
}

static void log_reply(const Dialogue *dialogue, size_t prompt_tokens, const Reply *reply) {
    const int context = engine_info(dialogue->console.engine)->max_model_len;
    const size_t used = prompt_tokens + (size_t)reply->tokens;
    AUTO(buffer_free) Buffer speeds = {0};
    console_write_speeds(&speeds, prompt_tokens, reply);
    log_info("%s; context %zu of %d", speeds.data, used, context);
    if (reply->finish != FINISH_LENGTH)
        return;
    const bool is_full = dialogue->suggests_commands && used >= (size_t)context;
    log_info("the reply reached the token limit%s",
             is_full ? ", as the context is full; /trim forgets the older half of the chat, /retry "
                       "asks again, and /clear starts afresh"
                     : "");
}

// Asks `turn`'s question after the `earlier` first turns.
static Status ask(Dialogue *dialogue, size_t earlier, Turn *turn, bool *is_answered, Error *error) {
    AUTO(token_list_free) TokenList prompt = {0};
    Reply reply = {0};
    Status status = tokenize(dialogue, earlier, turn, &prompt, error);
    if (status == STATUS_OK)
        status = console_reply(&dialogue->console, &prompt, MAX_TOKENS_FILL_CONTEXT, &reply, error);
    *is_answered = status == STATUS_OK && reply.tokens > 0;
    if (*is_answered) {
        log_reply(dialogue, prompt.count, &reply);
        buffer_free(&turn->answer);
        turn->answer = reply.text;
    } else {
        buffer_free(&reply.text);
    }
    return status;
}

Status dialogue_ask(Dialogue *dialogue, Error *error) {
    bool is_answered;
    TRY(ask(dialogue, dialogue->count, &dialogue->next, &is_answered, error));
    if (!is_answered)
        return STATUS_OK;
    ARRAY_PUSH(dialogue->turns, dialogue->count, dialogue->capacity, dialogue->next);
    dialogue->next = (Turn){0};
    return STATUS_OK;
}

Status dialogue_ask_again(Dialogue *dialogue, Error *error) {
    assert(dialogue->count > 0);
    const size_t last = dialogue->count - 1;
    return ask(dialogue, last, &dialogue->turns[last], &(bool){false}, error);
}

void dialogue_drop_turns(Dialogue *dialogue, size_t begin, size_t end) {
    assert(begin <= end && end <= dialogue->count);
    if (begin == end)
        return;
    for (size_t i = begin; i < end; i++)
        turn_free(&dialogue->turns[i]);
    memmove(dialogue->turns + begin, dialogue->turns + end, (dialogue->count - end) * sizeof(Turn));
    dialogue->count -= end - begin;
}

void dialogue_close(Dialogue *dialogue) {
    dialogue_drop_turns(dialogue, 0, dialogue->count);
    turn_free(&dialogue->next);
    free(dialogue->turns);
    free(dialogue->system);
    console_close(&dialogue->console);
}
