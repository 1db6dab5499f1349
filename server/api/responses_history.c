#include "server/api/responses_history.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/random_id.h"
#include "server/api/blocks.h"
#include "server/api/translation.h"

enum {
    ITEM_BYTES = 160, // that writing an item out in full may add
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
static Status claim_stored(Call *call, size_t bytes) {
    call->body_bytes += bytes;
    if (call->body_bytes > 2 * (size_t)MAX_BODY_BYTES)
        return CALL_FAIL(call, 413, NULL,
                         "with its stored items the conversation is larger than %d MiB; begin a "
                         "new one",
                         2 * MAX_BODY_BYTES >> 20);
    return call_claim(call, (2 + TEXT_COPIES) * bytes);
}

Status responses_write_input(Call *call, const StoredResponse *last, Buffer *items) {
    size_t count = 0, bytes = 0;
    for (const StoredResponse *turn = last; turn; turn = turn->previous, count++)
        bytes += turn->input.size + turn->output.size;
    TRY(claim_stored(call, bytes));
    Str *pieces = mem_alloc(2 * count, sizeof *pieces), *piece = pieces; // the newest first
    for (const StoredResponse *turn = last; turn; turn = turn->previous) {
        *piece++ = turn == last ? STR("") : turn->output;
        *piece++ = turn->input;
    }
    while (piece > pieces)
        buffer_append(items, *--piece);
    free(pieces);
    return STATUS_OK;
}

// The request's own items

static void write_text_parts(Buffer *out, const Json *text, bool is_assistant) {
    buffer_append(out, is_assistant ? STR("[{\"type\":\"output_text\",\"annotations\":[]")
                                    : STR("[{\"type\":\"input_text\""));
    write_string_member(out, "text", json_string(text));
    buffer_append(out, STR("}]"));
}

// As input_items lists it: with an id, a type, a status, and a message's content in parts.
static void write_item(Buffer *out, const Json *item) {
    const bool is_message = !json_get(item, "type") || has_type(item, "message");
    const Str id = json_string(json_get(item, "id"));
    const StoredId made = responses_make_id(is_message ? "msg" : "item");
    buffer_append(out, STR("{\"id\":"));
    json_write_string(out, id.size > 0 ? id : str_from(made.text));
    buffer_append(out, json_get(item, "type") ? STR("") : STR(",\"type\":\"message\""));
    buffer_append(out, json_get(item, "status") ? STR("") : STR(",\"status\":\"completed\""));
    if (json_type(item) == JSON_STRING) {
        buffer_append(out, STR(",\"role\":\"user\",\"content\":"));
        write_text_parts(out, item, false);
    }
    const bool is_assistant = str_is(json_string(json_get(item, "role")), "assistant");
    JSON_FOR_EACH (member, item) {
        if (str_is(json_key(member), "id") || json_type(member) == JSON_NULL)
            continue;
        buffer_append_byte(out, ',');
        json_write_string(out, json_key(member));
        buffer_append_byte(out, ':');
        if (is_message && str_is(json_key(member), "content") && json_type(member) == JSON_STRING)
            write_text_parts(out, member, is_assistant);
        else
            json_write(out, member);
    }
    buffer_append(out, STR("}" ITEM_END));
}

static bool is_reference(const Json *item) {
    return has_type(item, "item_reference") ||
           (json_get(item, "id") && !json_get(item, "type") && !json_get(item, "role"));
}

static Status write_referenced(Call *call, Buffer *out, Str id) {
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
    const Status status = claim_stored(call, item.size);
    if (status == STATUS_OK) {
        buffer_append(out, item);
        buffer_append(out, STR(ITEM_END));
    }
    response_store_release(store, &holder);
    return status;
}

static Status write_own_items(Call *call, const Json *input, Buffer *out) {
    TRY(call_claim(call, (size_t)TEXT_COPIES * ITEM_BYTES * json_count(input)));
    if (json_type(input) == JSON_STRING)
        write_item(out, input);
    JSON_FOR_EACH (item, input) {
        if (json_type(item) != JSON_OBJECT)
            return REJECT(call, "input", "each item of input must be an object");
        if (is_reference(item))
            TRY(write_referenced(call, out, json_string(json_get(item, "id"))));
        else
            write_item(out, item);
    }
    return STATUS_OK;
}

// The whole conversation

static Status find_previous(Call *call, ResponsesHistory *history) {
    const char *name = "previous_response_id";
    const Str id = json_string(field_of_type(call, call->body, name, JSON_STRING));
    TRY(call_status(call));
    Error why;
    if (id.size == 0 || (history->previous = responses_find(call, id, &why)))
        return STATUS_OK;
    call_set_failure(call, 400, name, "Previous response with id '%.80s' not found. %s", id.data,
                     why.message);
    call->failure.name = "previous_response_not_found";
    return STATUS_INVALID;
}

// `json` holds the start of an object, whose member `input` it begins.
static Status gather(Call *call, ResponsesHistory *history, Buffer *json) {
    const Json *input = json_get(call->body, "input");
    bool draws_on_store = history->previous;
    JSON_FOR_EACH (item, input)
        draws_on_store |= is_reference(item);
    if (!draws_on_store && !history->stores)
        return STATUS_OK;

    TRY(responses_write_input(call, history->previous, json));
    buffer_append(json, history->previous ? history->previous->output : STR(""));
    const size_t begin = json->size;
    TRY(write_own_items(call, input, json));
    if (history->stores) {
        const size_t size = json->size - begin;
        TRY(call_claim(call, size));
        history->input =
            (Str){memcpy(arena_alloc(&call->arena, size, 1), json->data + begin, size), size};
    }
    if (!draws_on_store)
        return STATUS_OK;

    buffer_truncate(json, json->size - STR(ITEM_END).size);
    buffer_append(json, STR("]}"));
    Json *whole;
    Error error;
    TRY(call_relay(call, "input", json_parse(buffer_str(json), &whole, &error), &error));
    json_move_members(call->body, &whole);
    return STATUS_OK;
}

Status responses_history_open(Call *call, ResponsesHistory *history) {
    history->stores = field_bool(call, call->body, "store", true) &&
                      response_store_is_on(call->service->responses);
    TRY(find_previous(call, history));
    const Json *input = json_get(call->body, "input");
    const bool is_list = json_type(input) == JSON_ARRAY;
    const bool is_empty = !input || (is_list && !json_first(input));
    if (is_empty ? !history->previous : !is_list && json_type(input) != JSON_STRING)
        return REJECT(call, "input", "input must be a string, or a list of at least one item");
    Buffer json = {0};
    buffer_append(&json, STR("{\"input\":["));
    const Status status = gather(call, history, &json);
    buffer_free(&json);
    return status;
}

void responses_history_close(Call *call, ResponsesHistory *history) {
    response_store_release(call->service->responses, &history->previous);
}
