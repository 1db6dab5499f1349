#include "server/chat/tool_results.h"

#include <assert.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "engine/base/utf8.h"

enum {
    LABEL_BYTES = 256 // of the name, and of the arguments, by which a late result names its call
};

typedef struct {
    const MessageToolCall *call;
    const ChatMessage *result; // NULL until one is found
    size_t answered;           // of this call and the turn's later ones with its id
    Str label;                 // empty until a result needs it
} CallRecord;

// A result that is missing has no message.
typedef struct {
    const ChatMessage *message;
    CallRecord *late; // the call of one that is missing or out of its place
} Result;

typedef struct {
    Result *items;
    size_t count, capacity;
} Results;

typedef struct {
    ChatBuilder *builder; // which gets the messages anew
    CallRecord *calls;    // [count], as they were made
    CallRecord **by_id;
    size_t count;
} History;

static size_t count_calls(const ChatMessage *message) {
    return message->role == MESSAGE_ASSISTANT ? message->tool_call_count : 0;
}

static void push(Results *list, Result item) {
    ARRAY_PUSH(list->items, list->count, list->capacity, item);
}

// By id, and then by `place`, since some clients number their calls anew in each turn.
static int compare_to(const CallRecord *record, Str id, const CallRecord *place) {
    const int order = str_compare(record->call->id, id);
    return order != 0 ? order : (record > place) - (record < place);
}

static int compare_calls(const void *a, const void *b) {
    const CallRecord *other = *(CallRecord *const *)b;
    return compare_to(*(CallRecord *const *)a, other->call->id, other);
}

static History list_calls(ChatBuilder *builder) {
    size_t count = 0;
    for (size_t i = 0; i < builder->count; i++)
        count += count_calls(&builder->messages[i]);
    History history = {builder, mem_alloc(count, sizeof(CallRecord)),
                       .by_id = (CallRecord **)mem_alloc(count, sizeof(CallRecord *))};
    for (size_t i = 0; i < builder->count; i++) {
        for (size_t k = 0; k < count_calls(&builder->messages[i]); k++, history.count++) {
            history.calls[history.count].call = &builder->messages[i].tool_calls[k];
            history.by_id[history.count] = &history.calls[history.count];
        }
    }
    qsort((void *)history.by_id, count, sizeof(CallRecord *), compare_calls);
    return history;
}

// The assistant's messages in a row, and all others up to its next.
typedef struct {
    CallRecord *calls, *end_of_calls;
    const ChatMessage *first, *end; // of the other messages
} Turn;

// The turn's first unanswered call with this id; or else the latest call with it, or NULL.
static CallRecord *find_call(const History *history, const Turn *turn, Str id) {
    size_t low = 0, high = history->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (compare_to(history->by_id[middle], id, turn->calls) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    CallRecord *const *found = history->by_id + low;
    const size_t rest = history->count - low;
    const bool is_own =
        rest > 0 && *found < turn->end_of_calls && str_equal((*found)->call->id, id);
    const size_t answered = is_own ? (*found)->answered : 0;
    if (is_own && answered < rest && found[answered] < turn->end_of_calls &&
        str_equal(found[answered]->call->id, id))
        return found[(*found)->answered++];
    found += answered;
    return found > history->by_id && str_equal(found[-1]->call->id, id) ? found[-1] : NULL;
}

// Gives the turn's results, with a place kept for each call before the last that is answered.
static Results order_results(const History *history, const Turn *turn) {
    Results unnamed = {0}, late = {0}, results = {0};
    for (const ChatMessage *message = turn->first; message < turn->end; message++) {
        if (message->role != MESSAGE_TOOL)
            continue;
        const Str id = message->tool_call_id;
        CallRecord *call = id.size > 0 ? find_call(history, turn, id) : NULL;
        if (call && call >= turn->calls && !call->result)
            call->result = message;
        else
            push(call ? &late : &unnamed, (Result){message, call});
    }
    size_t taken = 0;
    for (CallRecord *call = turn->calls; call < turn->end_of_calls; call++)
        push(&results, call->result            ? (Result){call->result, NULL}
                       : taken < unnamed.count ? unnamed.items[taken++]
                                               : (Result){NULL, call});
    while (results.count > 0 && !results.items[results.count - 1].message)
        results.count--;
    while (taken < unnamed.count)
        push(&results, unnamed.items[taken++]);
    for (size_t i = 0; i < late.count; i++)
        push(&results, late.items[i]);
    free(unnamed.items);
    free(late.items);
    return results;
}

static Str label_of(ChatBuilder *builder, CallRecord *record) {
    if (record->label.size == 0) {
        const Str text = builder_spell_arguments(builder, record->call);
        AUTO_FREE char *label = mem_format("[result of the earlier call %.*s %.*s%s]\n",
                                           LABEL_BYTES, record->call->name.data, LABEL_BYTES,
                                           text.data, text.size > LABEL_BYTES ? "..." : "");
        record->label = utf8_copy_repaired(&builder->arena, str_from(label));
    }
    return record->label;
}

static void add_result(ChatBuilder *builder, Result result) {
    const ChatMessage *message = result.message;
    if (!message) {
        builder_append(builder, (ChatMessage){MESSAGE_TOOL, .content = STR("[no result]"),
                                              .tool_call_id = result.late->call->id});
    } else if (!result.late) {
        builder_append(builder, *message);
    } else if (call_claim(builder->call, (size_t)TEXT_COPIES * 3 * LABEL_BYTES) == STATUS_OK) {
        builder_speak(builder, MESSAGE_TOOL);
        builder->message.name = message->name;
        builder->message.reasoning = message->reasoning;
        builder->message.tool_call_id = message->tool_call_id;
        builder_add_text(builder, label_of(builder, result.late));
        builder_add_text(builder, message->content);
        for (size_t i = 0; i < message->part_count; i++) {
            builder_add_text(builder, message->parts[i].text);
            if (message->parts[i].image)
                builder_add_image(builder, message->parts[i].image);
        }
        builder_end_message(builder);
    }
}

// The results take the places that results had, so that no other message moves.
static void add_answers(const History *history, const Turn *turn) {
    Results results = order_results(history, turn);
    size_t taken = 0;
    for (const ChatMessage *message = turn->first; message < turn->end; message++) {
        if (message->role != MESSAGE_TOOL) {
            builder_append(history->builder, *message);
            continue;
        }
        do {
            assert(taken < results.count);
            add_result(history->builder, results.items[taken]);
        } while (!results.items[taken++].message);
    }
    free(results.items);
}

void tool_results_order(ChatBuilder *builder) {
    History history = list_calls(builder);
    ChatMessage *given = builder->messages;
    const ChatMessage *end = given + builder->count;
    builder->messages = NULL;
    builder->count = builder->capacity = 0;
    for (Turn turn = {.end_of_calls = history.calls, .end = given}; turn.end < end;) {
        turn.calls = turn.end_of_calls;
        for (; turn.end < end && turn.end->role == MESSAGE_ASSISTANT; turn.end++) {
            turn.end_of_calls += turn.end->tool_call_count;
            builder_append(builder, *turn.end);
        }
        for (turn.first = turn.end; turn.end < end && turn.end->role != MESSAGE_ASSISTANT;)
            turn.end++;
        add_answers(&history, &turn);
    }
    free(given);
    free(history.calls);
    free((void *)history.by_id);
}
