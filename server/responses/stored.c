// GET and DELETE /v1/responses/ID, and GET /v1/responses/ID/input_items
#include <string.h>

#include "engine/base/sizes.h"
#include "server/responses/history.h"
#include "server/responses/responses.h"

enum {
    USUAL_PAGE_ITEMS = 20,
    MAX_PAGE_ITEMS = 100,
    MAX_QUERY_BYTES = 256, // of one value
};

static Status with_response(Call *call, Status (*answer)(Call *, const StoredResponse *)) {
    const Str id = call->path_parameter;
    Error why;
    const StoredResponse *response = responses_find(call, id, &why);
    if (!response)
        return CALL_FAIL(call, 404, NULL, "Response with id '%.*s' not found. %s",
                         (int)MIN(id.size, 80), id.data, why.message);
    const Status status = answer(call, response);
    response_store_release(call->service->responses, &response);
    return status;
}

static Status send_body(Call *call, const StoredResponse *response) {
    char stream[MAX_QUERY_BYTES];
    if (http_query(call->http, "stream", stream, sizeof stream) && str_truth(str_from(stream)) != 0)
        return REJECT(call, "stream", "a stored response cannot be streamed; leave out stream");
    TRY(call_claim(call, response->body.size)); // a slow reader may outlast its eviction
    return call_respond_with(call, response->body);
}

Status route_get_response(Call *call) {
    return with_response(call, send_body);
}

static Status delete_response(Call *call, const StoredResponse *response) {
    response_store_delete(call->service->responses, response);
    JsonWriter out = json_object_writer();
    json_put_text(&out, "id", response->id.text);
    json_put_text(&out, "object", "response.deleted");
    json_put_bool(&out, "deleted", true);
    return call_respond(call, &out);
}

Status route_delete_response(Call *call) {
    return with_response(call, delete_response);
}

typedef struct {
    size_t limit;
    bool is_ascending, has_after;
    char after[MAX_QUERY_BYTES]; // an id
} Page;

static Status read_page(Call *call, Page *page) {
    char value[MAX_QUERY_BYTES], *end = value;
    const bool has_limit = http_query(call->http, "limit", value, sizeof value);
    page->limit = has_limit ? strtoul(value, &end, 10) : USUAL_PAGE_ITEMS;
    if (*end || page->limit < 1 || page->limit > MAX_PAGE_ITEMS)
        return REJECT(call, "limit", "limit must be an integer from 1 to %d", MAX_PAGE_ITEMS);
    const bool has_order = http_query(call->http, "order", value, sizeof value);
    page->is_ascending = strcmp(value, "asc") == 0;
    if (has_order && !page->is_ascending && strcmp(value, "desc") != 0)
        return REJECT(call, "order", "order must be asc or desc");
    page->has_after = http_query(call->http, "after", page->after, sizeof page->after);
    return STATUS_OK;
}

static const Json *item_at(ResponseItems list, const Page *page, size_t place) {
    return list.items[page->is_ascending ? place : list.count - 1 - place].json;
}

static void put_without_nulls(JsonWriter *out, const Json *item) {
    json_begin_object(out, NULL);
    JSON_FOR_EACH (member, item) {
        if (json_type(member) != JSON_NULL) {
            json_put_key(out, json_key(member));
            json_put_value(out, NULL, member);
        }
    }
    json_end(out);
}

// Of items to which a client gave one id, `after` means the last, so that paging always ends.
static Status send_page(Call *call, const Page *page, ResponseItems list) {
    size_t begin = 0;
    for (size_t i = 0; page->has_after && i < list.count; i++)
        begin = str_is(json_get_string(item_at(list, page, i), "id"), page->after) ? i + 1 : begin;
    if (page->has_after && begin == 0)
        return REJECT(call, "after", "after names no item of this response; give a page's last_id");
    const size_t end = MIN(begin + page->limit, list.count);
    const Json *first = begin < end ? item_at(list, page, begin) : NULL;
    const Json *last = begin < end ? item_at(list, page, end - 1) : NULL;
    JsonWriter out = json_object_writer();
    json_put_text(&out, "object", "list");
    json_put_value(&out, "first_id", json_get(first, "id"));
    json_put_value(&out, "last_id", json_get(last, "id"));
    json_put_bool(&out, "has_more", end < list.count);
    json_begin_array(&out, "data");
    for (size_t i = begin; i < end; i++)
        put_without_nulls(&out, item_at(list, page, i));
    return call_respond(call, &out);
}

static Status list_items(Call *call, const StoredResponse *response) {
    Page page = {0};
    TRY(read_page(call, &page));
    AUTO(response_items_free) ResponseItems list = {0};
    mem_charge_to(&call->account); // as for a call that has a body
    TRY(responses_unpack_input(call, response, &list));
    return send_page(call, &page, list);
}

Status route_input_items(Call *call) {
    return with_response(call, list_items);
}
