#include "engine/files/hub/listing.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/file.h"
#include "engine/base/json.h"
#include "engine/base/memory.h"

#define COMMIT_HEADER "X-Repo-Commit"

enum {
    MAX_ANSWER_BYTES = 16 << 20,
    MAX_PAGES = 200, // the Hub puts 1,000 entries on a page
    MAX_FILES = 200000,
};

// Keeps the sum of all sizes from overflowing.
#define MAX_FILE_BYTES (INT64_MAX / MAX_FILES)

bool hub_is_hash(const char *text, size_t digits) {
    return strspn(text, "0123456789abcdef") == digits && text[digits] == '\0';
}

static Status unexpected(const char *what, Error *error) {
    return FAIL(error, STATUS_IO, "the Hub's answer %s; check HF_ENDPOINT and any proxy", what);
}

static Status collect(void *context, uint64_t offset, Str piece, Error *error) {
    if (offset + piece.size > MAX_ANSWER_BYTES)
        return unexpected("is too long", error);
    buffer_truncate(context, offset);
    buffer_append(context, piece);
    return STATUS_OK;
}

static Status get_json(const HubQuery *query, const char *path, Json **answer, Error *error) {
    *answer = NULL;
    AUTO(buffer_free) Buffer body = {0};
    const HubRequest request = {
        .path = path,
        .timeout_seconds = query->timeout_seconds,
        .retries = query->retries,
        .receive = collect,
        .context = &body,
    };
    TRY(hub_http_request(query->http, &request, error));
    if (json_parse(buffer_str(&body), answer, error) != STATUS_OK)
        return unexpected("is not JSON", error);
    return STATUS_OK;
}

static const char *keep_string(HubListing *listing, const Json *value) {
    return arena_copy(&listing->strings, json_string(value)).data;
}

static Status add_file(HubListing *listing, const Json *path, const Json *etag, uint64_t size,
                       Error *error) {
    if (listing->count == MAX_FILES)
        return unexpected("lists too many files", error);
    ARRAY_PUSH(listing->files, listing->count, listing->capacity,
               (HubFile){keep_string(listing, path), keep_string(listing, etag), size});
    return STATUS_OK;
}

static bool take_commit(HubListing *listing, const char *text) {
    const bool is_commit = hub_is_hash(text, HUB_SHA1_DIGITS);
    if (is_commit)
        memcpy(listing->commit, text, sizeof listing->commit);
    return is_commit;
}

Status hub_outline_fetch(const HubQuery *query, HubListing *outline, Error *error) {
    *outline = (HubListing){0};
    AUTO(buffer_free) Buffer path = {0};
    buffer_printf(&path, "/api/models/%s/revision/", query->repo);
    hub_http_append_encoded(&path, query->revision, false);
    AUTO(json_free) Json *answer = NULL;
    TRY(get_json(query, path.data, &answer, error));
    if (!take_commit(outline, json_get_string(answer, "sha").data))
        return unexpected("names no commit", error);
    JSON_FOR_EACH (sibling, json_get(answer, "siblings"))
        TRY(add_file(outline, json_get(sibling, "rfilename"), NULL, 0, error));
    return STATUS_OK;
}

// False if the Hub does not say.
static bool find_served_commit(const HubQuery *query, const char *file, HubListing *listing) {
    if (hub_is_hash(query->revision, HUB_SHA1_DIGITS) || !path_stays_inside(str_from(file)))
        return false;
    AUTO(buffer_free) Buffer path = {0};
    buffer_printf(&path, "/%s/resolve/", query->repo);
    hub_http_append_encoded(&path, query->revision, false);
    buffer_append_byte(&path, '/');
    hub_http_append_encoded(&path, file, true);
    const HubRequest request = {
        .path = path.data,
        .timeout_seconds = query->timeout_seconds,
        .retries = query->retries,
        .wanted_header = COMMIT_HEADER,
    };
    return hub_http_request(query->http, &request, &(Error){{0}}) == STATUS_OK &&
           take_commit(listing, hub_http_first_header(query->http, COMMIT_HEADER));
}

static Status add_page(HubListing *listing, const Json *page, Error *error) {
    if (json_type(page) != JSON_ARRAY)
        return unexpected("is not a list of files", error);
    JSON_FOR_EACH (entry, page) {
        if (!has_type(entry, "file"))
            continue;
        const Json *lfs = json_get(entry, "lfs"), *contents = lfs ? lfs : entry;
        int64_t size;
        if (!json_to_int64(json_get(contents, "size"), &size) || size < 0 || size > MAX_FILE_BYTES)
            return unexpected("gives a file an impossible size", error);
        TRY(add_file(listing, json_get(entry, "path"), json_get(contents, "oid"), size, error));
    }
    return STATUS_OK;
}

// The "?..." of the next page in a Link header, or "". The rest of the link is not followed: a
// mirror's links may name the host that it mirrors, and the token is not for that host.
static Str next_page_query(const char *links) {
    const char *relation = strstr(links, "rel=\"next\"");
    const char *url = relation ? memrchr(links, '<', (size_t)(relation - links)) : NULL;
    const char *query = url ? url + strcspn(url, "?>") : "";
    return (Str){query, strcspn(query, ">")};
}

static Status fetch_tree(const HubQuery *query, HubListing *listing, Error *error) {
    listing->count = 0;
    Str page_query = STR("?recursive=true");
    for (int pages = 0; page_query.size > 0; pages++) {
        if (pages == MAX_PAGES)
            return unexpected("lists too many files", error);
        AUTO(buffer_free) Buffer path = {0};
        buffer_printf(&path, "/api/models/%s/tree/", query->repo);
        hub_http_append_encoded(&path, listing->revision, false);
        buffer_append(&path, page_query);
        AUTO(json_free) Json *page = NULL;
        TRY(get_json(query, path.data, &page, error));
        TRY(add_page(listing, page, error));
        page_query = next_page_query(hub_http_header(query->http, "Link"));
    }
    return STATUS_OK;
}

// The files' hashes hold the downloads to this listing, even if the revision moves on.
static Status fetch_tree_by_name(const HubQuery *query, const char *file, HubListing *listing,
                                 Error *error) {
    listing->revision = query->revision;
    TRY(fetch_tree(query, listing, error));
    HubListing later = {0};
    if (find_served_commit(query, file, &later) && strcmp(later.commit, listing->commit) == 0)
        return STATUS_OK;
    return FAIL(error, STATUS_IO, "the revision moved while it was listed; try again");
}

Status hub_listing_fetch(const HubQuery *query, const HubListing *outline, const char *file,
                         HubListing *listing, Error *error) {
    *listing = (HubListing){.revision = listing->commit};
    HubListing served = {0};
    const bool is_served = find_served_commit(query, file, &served);
    Status status = STATUS_REFUSED;
    if (is_served && strcmp(served.commit, outline->commit) != 0) {
        take_commit(listing, served.commit);
        status = fetch_tree(query, listing, error);
    }
    if (status == STATUS_REFUSED) {
        take_commit(listing, outline->commit);
        status = fetch_tree(query, listing, error);
    }
    if (status != STATUS_REFUSED || !is_served)
        return status;
    take_commit(listing, served.commit);
    return fetch_tree_by_name(query, file, listing, error);
}

void hub_listing_free(HubListing *listing) {
    free(listing->files);
    arena_free(&listing->strings);
}

const HubFile *hub_listing_find(const HubListing *listing, const char *path) {
    for (size_t i = 0; i < listing->count; i++)
        if (strcmp(listing->files[i].path, path) == 0)
            return &listing->files[i];
    return NULL;
}
