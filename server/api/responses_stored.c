// GET and DELETE /v1/responses/ID, and GET /v1/responses/ID/input_items
#include <string.h>

#include "engine/base/sizes.h"
#include "server/api/responses_history.h"
#include "server/api/routes.h"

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
    http_respond(call->http, 200, "application/json", response->body);
    return STATUS_OK;
}

Status route_get_response(Call *call) {
    return with_response(call, send_body);
}

static Status delete_response(Call *call, const StoredResponse *response) {
    response_store_delete(call->service->responses, response);
    Buffer json = {0};
    buffer_printf(&json, "{\"id\":\"%s\",\"object\":\"response.deleted\",\"deleted\":true}",
                  response->id.text);
    call_respond(call, &json);
    return STATUS_OK;
}

Status route_delete_response(Call *call) {
    return with_response(call, delete_response);
}

typedef struct {
    size_t limit;
    bool is_ascending;
    Buffer after; // an id, as JSON; or empty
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
    if (http_query(call->http, "after", value, sizeof value))
        json_write_string(&page->after, str_from(value));
    return STATUS_OK;
}

// As JSON. It is every stored item's first member.
static Str id_of(Str item) {
    const size_t begin = STR("{\"id\":").size;
    size_t end = begin + 1;
    while (item.data[end] != '"')
        end += item.data[end] == '\\' ? 2 : 1;
    return str_slice(item, begin, end + 1);
}

// Of items to which a client gave one id, `after` means the last, so that paging always ends.
static Status send_page(Call *call, const Page *page, const Str *items, size_t count) {
    size_t begin = 0;
    for (size_t i = 0; i < count; i++)
        begin = str_equal(id_of(items[i]), buffer_str(&page->after)) ? i + 1 : begin;
    if (page->after.size > 0 && begin == 0)
        return REJECT(call, "after", "after names no item of this response; give a page's last_id");
    const size_t end = MIN(begin + page->limit, count);
    const Str first = begin < end ? id_of(items[begin]) : STR("null");
    const Str last = begin < end ? id_of(items[end - 1]) : STR("null");
    Buffer json = {0};
    buffer_printf(&json,
                  "{\"object\":\"list\",\"first_id\":%.*s,\"last_id\":%.*s,\"has_more\":%s,"
                  "\"data\":[",
                  STR_ARG(first), STR_ARG(last), end < count ? "true" : "false");
    for (size_t i = begin; i < end; i++) {
        buffer_append(&json, i > begin ? STR(",") : STR(""));
        buffer_append(&json, items[i]);
    }
    buffer_append(&json, STR("]}"));
    call_respond(call, &json);
    return STATUS_OK;
}

static Status list_items(Call *call, const StoredResponse *response) {
    Page page = {0};
    TRY(read_page(call, &page));
    Buffer text = {0};
    Status status = responses_write_input(call, response, &text);
    size_t count = 0;
    for (Str rest = buffer_str(&text); rest.size > 0; stored_items_take(&rest))
        count++;
    Str *items = arena_alloc(&call->arena, count, sizeof *items), rest = buffer_str(&text);
    for (size_t i = 0; i < count; i++)
        items[page.is_ascending ? i : count - 1 - i] = stored_items_take(&rest);
    if (status == STATUS_OK)
        status = send_page(call, &page, items, count);
    buffer_free(&text);
    buffer_free(&page.after);
    return status;
}

Status route_input_items(Call *call) {
    return with_response(call, list_items);
}
