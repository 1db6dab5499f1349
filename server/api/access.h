// Who may call: API keys, and the origins of web pages (CORS).
#pragma once

#include "engine/base/json.h"
#include "server/api/local_names.h"
#include "server/http/http.h"

// The values of the flags of the same names, which an Access borrows.
typedef struct {
    Words keys; // which access_check_key has passed
    const char *host;
    const Json *allowed_origins, *allowed_methods, *allowed_headers; // arrays of strings, or NULL
    bool allow_credentials;
} AccessOptions;

typedef struct {
    uint8_t bytes[32];
} KeyDigest;

// A zeroed Access asks for no key, and allows no origin.
typedef struct {
    KeyDigest *keys;
    size_t key_count;
    const Json *origins, *methods, *headers; // arrays of strings, of which "*" is any
    bool allow_credentials;
    LocalNames local;
} Access;

// Fails, without quoting it, if no client could send the key or anyone could guess it. White space
// around a key is no part of it, as in a header.
Status access_check_key(const char *text, Error *error);

// Call access_free even if this fails.
Status access_init(Access *access, const AccessOptions *options, Error *error);
void access_free(Access *access);

// True if the request has a key, or none is needed. The time taken says nothing about the keys.
bool access_is_granted(const Access *access, const HttpExchange *http);

// The place of the request's key among the keys, from 1; or 0 if it has none of them.
int access_find_key(const Access *access, const HttpExchange *http);

// Fails if a browser has sent the request for a page that is neither the server's own nor allowed.
Status access_check_page(const Access *access, const HttpExchange *http, Error *error);

// Adds the headers that let an allowed origin read the response.
void access_add_cors_headers(const Access *access, HttpExchange *http);

// Answers a browser's preflight request, if this is one and is allowed.
bool access_answer_preflight(const Access *access, HttpExchange *http);
