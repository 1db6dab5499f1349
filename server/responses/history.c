#include "server/responses/history.h"

#include <inttypes.h>
#include <stdio.h>

#include "engine/base/memory.h"
#include "engine/base/random_id.h"
#include "server/chat/builder.h"

enum {
    ITEM_BYTES = 8 * (JSON_VALUE_BYTES + 2 * JSON_KEY_BYTES), // that completing one may add
};

StoredId responses_make_id(const char *prefix) {
    const RandomId random = random_id();
    StoredId id;
    snprintf(id.text, sizeof id.text, "%s_%016" PRIx64 "%016" PRIx64, prefix, random.bits[0],
             random.bits[1]);
    return id;
}

const StoredResponse *responses_find(Call *call, Str id, Error *why) {
    if (!str_starts_with(id, STR("resp_"))) { // the store knows items by their ids too
        error_set(why, "A response's id begins with resp_; send the id that came with it");
        return NULL;
    }
    return response_store_acquire(call->service->responses, call_owner(call), id, &(Str){0}, why);
}

// What comes from the store costs as much as if the body had brought it.
static Status unpack(Call *call, Str packed, ResponseItems *list) {
    call->body_bytes += packed.size;
    if (call->body_bytes > 2 * (size_t)MAX_BODY_BYTES)
        return CALL_FAIL(call, 413, NULL,
                         "with its stored items the conversation is larger than %d MiB; begin a "
                         "new one",
                         2 * MAX_BODY_BYTES >> 20);
    TRY(call_claim(call, TEXT_COPIES * packed.size));
    Error error;
    return call_relay(call, NULL, packed_items_unpack(packed, list, &error), &error);
}

Status responses_unpack_input(Call *call, const StoredResponse *last, ResponseItems *list) {
    size_t count = 0;
    for (const StoredResponse *turn = last; turn; turn = turn->previous)
        count++;
    AUTO_FREE Str *pieces = mem_alloc(2 * count, sizeof *pieces);
    Str *piece = pieces; // the newest first
    for (const StoredResponse *turn = last; turn; turn = turn->previous) {
        *piece++ = turn == last ? STR("") : turn->output;
        *piece++ = turn->input;
    }
    while (piece > pieces)
        TRY(unpack(call, *--piece, list));
    return STATUS_OK;
}

// The request's own items

// As input_items lists it: with an id, a type, a status, and a message's content in parts.
static void complete_item(Json *item) {
    if (!json_get(item, "type"))
        json_add_string(item, "type", STR("message"));
    const bool is_message = has_type(item, "message");
    const StoredId id = responses_make_id(is_message ? "msg" : "item");
    if (json_get_string(item, "id").size == 0)
        json_add_string(item, "id", str_from(id.text));
    if (!json_get(item, "status"))
        json_add_string(item, "status", STR("completed"));
    if (!is_message || json_type(json_get(item, "content")) != JSON_STRING)
        return;
    const bool is_assistant = str_is(json_get_string(item, "role"), "assistant");
    Json *part = json_new_object();
    json_add_string(part, "type", is_assistant ? STR("output_text") : STR("input_text"));
    if (is_assistant)
        json_add(part, "annotations", json_new_array());
    json_add(part, "text", json_take(item, json_get(item, "content")));
    json_add(json_add(item, "content", json_new_array()), NULL, part);
}

static bool is_reference(const Json *item) {
    return has_type(item, "item_reference") ||
           (json_get(item, "id") && !json_get(item, "type") && !json_get(item, "role"));
}

static Status add_referenced(Call *call, Str id, ResponseItems *list) {
    ResponseStore *store = call->service->responses;
    Error why = {"It is a response's id; send that as previous_response_id"};
    Str item;
    const StoredResponse *holder =
        str_starts_with(id, STR("resp_"))
            ? NULL
            : response_store_acquire(store, call_owner(call), id, &item, &why);
    if (!holder)
        return CALL_FAIL(call, 404, "input", "Item with id '%.80s' not found. %s", id.data,
                         why.message);
    const Status status = unpack(call, item, list);
    response_store_release(store, &holder);
    return status;
}

static Status take_items(Call *call, ResponsesHistory *history, Json *input) {
    for (const Json *given; (given = json_first(input));) {
        if (json_type(given) != JSON_OBJECT)
            return REJECT(call, "input", "each item of input must be an object");
        if (is_reference(given)) {
            TRY(add_referenced(call, json_get_string(given, "id"), &history->input));
            json_remove(input, given);
            continue;
        }
        TRY(call_claim(call, 2 * sizeof(ResponseItem) + (history->stores ? ITEM_BYTES : 0)));
        const ResponseItem item = {json_take(input, given),
                                   tool_call_parse_arguments(json_get_string(given, "arguments"))};
        response_items_add(&history->input, item);
        if (history->stores)
            complete_item(item.json);
    }
    for (size_t i = 0; history->stores && i < history->input.count; i++) {
        const ResponseItem item = history->input.items[i];
        const size_t before = history->packed_input.size;
        packed_items_add(&history->packed_input, item.json, item.arguments);
        TRY(call_claim(call, history->packed_input.size - before));
    }
    return STATUS_OK;
}

static Status find_previous(Call *call, ResponsesHistory *history) {
    const char *name = "previous_response_id";
    const Str id = json_string(field_of_type(call, call->body, name, JSON_STRING));
    TRY(call_status(call));
    Error why;
    if (id.size == 0 || (history->previous = responses_find(call, id, &why)))
        return STATUS_OK;
    call_reject(call, name, "Previous response with id '%.80s' not found. %s", id.data,
                why.message);
    call->failure.name = "previous_response_not_found";
    return STATUS_INVALID;
}

Status responses_history_open(Call *call, ResponsesHistory *history) {
    history->stores = field_bool(call, call->body, "store", true) &&
                      response_store_is_on(call->service->responses);
    TRY(find_previous(call, history));
    const Json *given = json_get(call->body, "input");
    const bool is_text = json_type(given) == JSON_STRING, is_list = json_type(given) == JSON_ARRAY;
    const bool is_empty = !given || (is_list && !json_first(given));
    if (is_empty ? !history->previous : !is_list && !is_text)
        return REJECT(call, "input", "input must be a string, or a list of at least one item");
    if (history->previous) {
        TRY(responses_unpack_input(call, history->previous, &history->earlier));
        TRY(unpack(call, history->previous->output, &history->earlier));
    }
    AUTO(json_free) Json *input = json_take(call->body, given);
    if (is_text) {
        Json *message = json_new_object();
        json_add_string(message, "role", STR("user"));
        json_add(message, "content", input);
        input = json_new_array();
        json_add(input, NULL, message);
    }
    return take_items(call, history, input);
}

// Items that define tools stay, since the response points into them.
static size_t trim(ResponseItems *list) {
    for (size_t i = 0; i < list->count; i++) {
        json_free(&list->items[i].arguments);
        if (!json_get(list->items[i].json, "tools"))
            json_free(&list->items[i].json);
    }
    return response_items_bytes(list);
}

size_t responses_history_trim(ResponsesHistory *history) {
    return trim(&history->earlier) + trim(&history->input) + history->packed_input.size;
}

void responses_history_close(Call *call, ResponsesHistory *history) {
    response_items_free(&history->earlier);
    response_items_free(&history->input);
    buffer_free(&history->packed_input);
    response_store_release(call->service->responses, &history->previous);
}
