#include "server/api/tool_results.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

typedef struct {
    const Json *call;
    Str id;
    OrderedMessage result; // its message is NULL until one is found
    size_t answered;       // of this call and the turn's later ones with its id
} ToolCall;

typedef struct {
    ToolCall *calls; // [count], as they were made
    ToolCall **by_id;
    size_t count;
    OrderedMessages out;
} History;

static bool has_role(const Json *message, const char *role) {
    return str_is(json_string(json_get(message, "role")), role);
}

static bool is_result(const Json *message) {
    return has_role(message, "tool") || has_role(message, "function");
}

static const Json *calls_of(const Json *message) {
    return has_role(message, "assistant") ? json_get(message, "tool_calls") : NULL;
}

static void push(OrderedMessages *list, OrderedMessage item) {
    list->items = mem_grow(list->items, &list->capacity, list->count + 1, sizeof item);
    list->items[list->count++] = item;
}

// By id, and then by `place`, since some clients number their calls anew in each turn.
static int compare_to(const ToolCall *call, Str id, const ToolCall *place) {
    const int order = str_compare(call->id, id);
    return order != 0 ? order : (call > place) - (call < place);
}

static int compare_calls(const void *a, const void *b) {
    const ToolCall *other = *(ToolCall *const *)b;
    return compare_to(*(ToolCall *const *)a, other->id, other);
}

static History list_calls(const Json *messages) {
    History history = {0};
    size_t count = 0;
    JSON_FOR_EACH (message, messages)
        count += json_count(calls_of(message));
    history.calls = mem_alloc(count, sizeof *history.calls);
    history.by_id = (ToolCall **)mem_alloc(count, sizeof(ToolCall *));
    JSON_FOR_EACH (message, messages) {
        JSON_FOR_EACH (call, calls_of(message)) {
            history.calls[history.count] =
                (ToolCall){call, .id = json_string(json_get(call, "id"))};
            history.by_id[history.count] = &history.calls[history.count];
            history.count++;
        }
    }
    qsort((void *)history.by_id, count, sizeof(ToolCall *), compare_calls);
    return history;
}

// The assistant's messages in a row, and all others up to its next.
typedef struct {
    ToolCall *calls, *end_of_calls;
    const Json *first, *end; // of the other messages
    size_t index;            // of `first`
} Turn;

// The turn's first unanswered call with this id; or else the latest call with it, or NULL.
static ToolCall *find_call(const History *history, const Turn *turn, Str id) {
    size_t low = 0, high = history->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (compare_to(history->by_id[middle], id, turn->calls) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    ToolCall *const *found = history->by_id + low;
    const size_t rest = history->count - low;
    const bool is_own = rest > 0 && *found < turn->end_of_calls && str_equal((*found)->id, id);
    const size_t answered = is_own ? (*found)->answered : 0;
    if (is_own && answered < rest && found[answered] < turn->end_of_calls &&
        str_equal(found[answered]->id, id))
        return found[(*found)->answered++];
    found += answered;
    return found > history->by_id && str_equal(found[-1]->id, id) ? found[-1] : NULL;
}

// Gives the turn's results, with a place kept for each call before the last that is answered.
static OrderedMessages order_results(const History *history, const Turn *turn) {
    OrderedMessages unnamed = {0}, late = {0}, results = {0};
    size_t index = turn->index;
    for (const Json *message = turn->first; message != turn->end;
         message = json_next(message), index++) {
        if (!is_result(message))
            continue;
        const Str id = json_string(json_get(message, "tool_call_id"));
        ToolCall *call = id.size > 0 ? find_call(history, turn, id) : NULL;
        if (call && call >= turn->calls && !call->result.message)
            call->result = (OrderedMessage){message, index, NULL};
        else
            push(call ? &late : &unnamed,
                 (OrderedMessage){message, index, call ? call->call : NULL});
    }
    size_t taken = 0;
    for (const ToolCall *call = turn->calls; call < turn->end_of_calls; call++)
        push(&results, call->result.message    ? call->result
                       : taken < unnamed.count ? unnamed.items[taken++]
                                               : (OrderedMessage){.call = call->call});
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

// The results take the places that results had, so that no other message moves.
static void add_answers(History *history, Turn *turn) {
    OrderedMessages results = order_results(history, turn);
    size_t taken = 0;
    for (; turn->first != turn->end; turn->first = json_next(turn->first), turn->index++) {
        if (!is_result(turn->first)) {
            push(&history->out, (OrderedMessage){turn->first, turn->index, NULL});
            continue;
        }
        do {
            assert(taken < results.count);
            push(&history->out, results.items[taken]);
        } while (!results.items[taken++].message);
    }
    free(results.items);
}

OrderedMessages tool_results_order(const Json *messages) {
    History history = list_calls(messages);
    Turn turn = {.end_of_calls = history.calls, .first = json_first(messages)};
    while (turn.first) {
        turn.calls = turn.end_of_calls;
        for (; has_role(turn.first, "assistant"); turn.first = json_next(turn.first)) {
            turn.end_of_calls += json_count(calls_of(turn.first));
            push(&history.out, (OrderedMessage){turn.first, turn.index++, NULL});
        }
        for (turn.end = turn.first; turn.end && !has_role(turn.end, "assistant");)
            turn.end = json_next(turn.end);
        add_answers(&history, &turn);
    }
    free(history.calls);
    free((void *)history.by_id);
    return history.out;
}
