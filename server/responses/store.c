#include "server/responses/store.h"

#include <assert.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "engine/base/clock.h"
#include "engine/base/memory.h"
#include "server/responses/items.h"

enum {
    REMEMBERED_LOSSES = 4096,
    HEAP_BYTES = 32, // for a node of the tree, or beside a block
};

typedef enum {
    LOSS_UNKNOWN,
    LOSS_DELETED,
    LOSS_EXPIRED,
    LOSS_EVICTED,
    LOSS_TOO_LARGE,
} LossCause;

typedef struct {
    StoredId id;
    int owner;
    LossCause cause;
} Loss;

typedef struct Entry Entry;

typedef struct {
    StoredId id; // first, so that an id alone is a key of the tree
    Entry *entry;
    Str text;
} Name;

struct Entry {
    StoredResponse response; // first, so that its pointer is the entry's too
    Name *names;             // the response's, and then those of its output
    size_t name_count;
    size_t chain_bytes; // of its items, and those of all that it continues

    // Under the store's lock.
    TAILQ_ENTRY(Entry) link;
    bool is_listed;
    double last_use;
    size_t readers;       // calls, and the store while it is listed: they keep the body
    size_t continuations; // they keep the items too
};

struct ResponseStore {
    size_t capacity;
    double lifetime;
    pthread_mutex_t lock;
    size_t bytes;
    TAILQ_HEAD(, Entry) by_use; // the least recent first
    void *names;                // tsearch's tree
    Loss losses[REMEMBERED_LOSSES];
    size_t loss_count, evictions; // from the start
};

static int compare_ids(const void *a, const void *b) {
    return strcmp(a, b);
}

static size_t item_bytes(const Entry *entry) {
    return sizeof *entry + entry->response.input.size + entry->response.output.size +
           3 * (size_t)HEAP_BYTES;
}

static size_t body_bytes(const Entry *entry) {
    return entry->response.body.size + entry->name_count * (sizeof(Name) + HEAP_BYTES) +
           2 * (size_t)HEAP_BYTES;
}

static Str copy_of(Str text) {
    return (Str){mem_copy(text.data, text.size, 1), text.size};
}

// In a loop, since a conversation may be deeper than the stack.
static void stop_reading(ResponseStore *store, Entry *entry) {
    if (--entry->readers > 0)
        return;
    store->bytes -= body_bytes(entry);
    free((void *)entry->response.body.data);
    free(entry->names);
    while (entry && entry->readers == 0 && entry->continuations == 0) {
        Entry *previous = (Entry *)entry->response.previous;
        store->bytes -= item_bytes(entry);
        free((void *)entry->response.input.data);
        free((void *)entry->response.output.data);
        free(entry);
        if (previous)
            previous->continuations--;
        entry = previous;
    }
}

static void note_loss(ResponseStore *store, const StoredResponse *response, LossCause cause) {
    store->evictions += cause == LOSS_EVICTED || cause == LOSS_TOO_LARGE;
    store->losses[store->loss_count++ % REMEMBERED_LOSSES] =
        (Loss){response->id, response->owner, cause};
}

static void drop(ResponseStore *store, Entry *entry, LossCause cause) {
    note_loss(store, &entry->response, cause);
    for (size_t i = 0; i < entry->name_count; i++)
        tdelete(&entry->names[i], &store->names, compare_ids);
    TAILQ_REMOVE(&store->by_use, entry, link);
    entry->is_listed = false;
    stop_reading(store, entry);
}

static void lock_and_expire(ResponseStore *store) {
    pthread_mutex_lock(&store->lock);
    const double oldest = clock_seconds() - store->lifetime;
    Entry *entry = store->lifetime > 0 ? TAILQ_FIRST(&store->by_use) : NULL;
    for (Entry *next; entry && entry->last_use < oldest; entry = next) {
        next = TAILQ_NEXT(entry, link);
        drop(store, entry, LOSS_EXPIRED);
    }
}

static void list_as_newest(ResponseStore *store, Entry *entry) {
    if (entry->is_listed)
        TAILQ_REMOVE(&store->by_use, entry, link);
    TAILQ_INSERT_TAIL(&store->by_use, entry, link);
    entry->is_listed = true;
    entry->last_use = clock_seconds();
}

ResponseStore *response_store_create(size_t capacity, double lifetime) {
    ResponseStore *store = mem_alloc(1, sizeof *store);
    store->capacity = capacity;
    store->lifetime = lifetime;
    pthread_mutex_init(&store->lock, NULL);
    TAILQ_INIT(&store->by_use);
    return store;
}

void response_store_free(ResponseStore **store) {
    if (!*store)
        return;
    for (Entry *entry; (entry = TAILQ_FIRST(&(*store)->by_use));)
        drop(*store, entry, LOSS_DELETED);
    assert((*store)->bytes == 0);
    pthread_mutex_destroy(&(*store)->lock);
    free(*store);
    *store = NULL;
}

bool response_store_is_on(const ResponseStore *store) {
    return store->capacity > 0;
}

// Gives `draft` copies of its texts, and their names.
static Entry *create_entry(const Entry *draft, const StoredId *output_ids) {
    Entry *entry = mem_copy(draft, 1, sizeof *entry);
    StoredResponse *response = &entry->response;
    response->input = copy_of(response->input);
    response->output = copy_of(response->output);
    response->body = copy_of(response->body);
    entry->names = mem_alloc(entry->name_count, sizeof *entry->names);
    entry->names[0] = (Name){response->id, entry, response->body};
    Str rest = response->output;
    for (size_t i = 1; i < entry->name_count; i++)
        entry->names[i] = (Name){output_ids[i - 1], entry, packed_items_take(&rest)};
    return entry;
}

static void insert(ResponseStore *store, Entry *entry) {
    if (entry->response.previous)
        ((Entry *)entry->response.previous)->continuations++;
    store->bytes += item_bytes(entry) + body_bytes(entry);
    for (Entry *oldest; store->bytes > store->capacity && (oldest = TAILQ_FIRST(&store->by_use));)
        drop(store, oldest, LOSS_EVICTED);
    for (size_t i = 0; i < entry->name_count; i++)
        tsearch(&entry->names[i], &store->names, compare_ids);
    list_as_newest(store, entry);
}

bool response_store_add(ResponseStore *store, const StoredResponse *response,
                        const StoredId *output_ids) {
    const Entry *previous = (const Entry *)response->previous;
    Entry draft = {.response = *response, .name_count = 1, .readers = 1};
    for (Str rest = response->output; rest.size > 0; packed_items_take(&rest))
        draft.name_count++;
    draft.chain_bytes = item_bytes(&draft) + (previous ? previous->chain_bytes : 0);
    const bool fits = draft.chain_bytes + body_bytes(&draft) <= store->capacity;
    Entry *entry = fits ? create_entry(&draft, output_ids) : NULL;
    lock_and_expire(store);
    if (fits)
        insert(store, entry);
    else
        note_loss(store, response, LOSS_TOO_LARGE);
    pthread_mutex_unlock(&store->lock);
    return fits;
}

static void explain_absence(const ResponseStore *store, int owner, Str id, Error *why) {
    LossCause cause = LOSS_UNKNOWN;
    for (const Loss *loss = store->losses; loss < store->losses + REMEMBERED_LOSSES; loss++)
        if (loss->owner == owner && str_is(id, loss->id.text))
            cause = loss->cause;
#define RESEND "; send the whole conversation as input"
    if (store->capacity == 0)
        error_set(why, "This server stores nothing, as --responses-store-bytes is 0" RESEND);
    else if (cause == LOSS_DELETED)
        error_set(why, "It was deleted" RESEND);
    else if (cause == LOSS_EXPIRED)
        error_set(why,
                  "It expired after %g seconds without use" RESEND
                  ", or raise --responses-store-ttl",
                  store->lifetime);
    else if (cause != LOSS_UNKNOWN)
        error_set(why, "%s the store's %zu bytes" RESEND ", or raise --responses-store-bytes",
                  cause == LOSS_EVICTED ? "It was evicted when newer ones filled"
                                        : "Its conversation did not fit in",
                  store->capacity);
    else
        error_set(why, "It was made with store set to false or with another API key, was no "
                       "output, did not finish, or has been evicted or lost in a restart" RESEND);
}

const StoredResponse *response_store_acquire(ResponseStore *store, int owner, Str id, Str *named,
                                             Error *why) {
    StoredId key = {{0}};
    if (id.size < sizeof key.text && !memchr(id.data, '\0', id.size))
        memcpy(key.text, id.data, id.size);
    lock_and_expire(store);
    Name *const *found = (Name *const *)tfind(&key, &store->names, compare_ids);
    Entry *entry = found && (*found)->entry->response.owner == owner ? (*found)->entry : NULL;
    if (entry) {
        *named = (*found)->text;
        entry->readers++;
        list_as_newest(store, entry);
    } else {
        explain_absence(store, owner, id, why);
    }
    pthread_mutex_unlock(&store->lock);
    return (const StoredResponse *)entry;
}

void response_store_release(ResponseStore *store, const StoredResponse **response) {
    if (!*response)
        return;
    pthread_mutex_lock(&store->lock);
    stop_reading(store, (Entry *)*response);
    pthread_mutex_unlock(&store->lock);
    *response = NULL;
}

void response_store_delete(ResponseStore *store, const StoredResponse *response) {
    Entry *entry = (Entry *)response;
    pthread_mutex_lock(&store->lock);
    if (entry->is_listed)
        drop(store, entry, LOSS_DELETED);
    pthread_mutex_unlock(&store->lock);
}

void response_store_write_metrics(ResponseStore *store, MetricsPage page) {
    lock_and_expire(store);
    const size_t bytes = store->bytes, evictions = store->evictions;
    pthread_mutex_unlock(&store->lock);
    prometheus_gauge(page, "responses_store_bytes", "Memory of stored responses.", (double)bytes);
    prometheus_gauge(page, "responses_store_capacity_bytes", "The most that they may take.",
                     (double)store->capacity);
    prometheus_counter(page, "responses_store_evictions_total", "Responses lost for lack of room.",
                       (double)evictions);
}
