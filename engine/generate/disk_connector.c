#include "engine/generate/disk_connector.h"

#include "engine/base/clock.h"
#include "engine/model/transfer.h"
#include "numa/affinity.h"

static const double last_writes_seconds = 4; // Kubernetes allows 5 beyond --shutdown-timeout

// Some pages and a slot, which stay as they are while the lock is not held.
typedef struct {
    const Replica *replica;
    Direction direction;
    const int *pages;
    int slot;
} Parcel;

static void move_kv(void *context, Range tokens, char *rows) {
    const Parcel *parcel = context;
    transfer_kv(parcel->replica, parcel->direction, parcel->pages, tokens, rows);
}

static void move_state(void *context, float *floats) {
    const Parcel *parcel = context;
    transfer_state(parcel->replica, parcel->direction, parcel->slot, floats);
}

// False if there was nothing to do. Nothing else changes a sequence while it is loading.
static bool load_one(DiskConnector *connector) {
    Sequence *sequence = TAILQ_FIRST(&connector->scheduler->running);
    while (sequence && !sequence->loading)
        sequence = TAILQ_NEXT(sequence, link);
    if (!sequence)
        return false;
    Prefix prefix = sequence_prefix(sequence);
    prefix.count = sequence->stored;
    Parcel parcel = {connector->replica, TRANSFER_IN, sequence->pages, sequence->slot};

    pthread_mutex_unlock(connector->lock);
    const double start = clock_seconds();
    const bool succeeded = disk_load(connector->disk, prefix, sequence->computed,
                                     (DiskPort){move_kv, move_state, &parcel});
    prefix.count--;
    const int stored = succeeded ? sequence->stored : disk_find(connector->disk, prefix);
    pthread_mutex_lock(connector->lock);

    sequence->stored = stored;
    scheduler_loaded(connector->scheduler, sequence, succeeded);
    connector->on_loaded(connector->scheduler, sequence, clock_seconds() - start);
    return true;
}

static void change_holds(PrefixTree *tree, const Parcel *parcel, int tokens,
                         void (*change)(BlockPool *pool, int item)) {
    for (int i = 0; i < CEIL_DIV(tokens, PAGE_TOKENS); i++)
        change(&tree->pages, parcel->pages[i]);
    if (parcel->slot != NO_SLOT)
        change(&tree->slots, parcel->slot);
}

static bool save_one(DiskConnector *connector) {
    PrefixTree *tree = &connector->scheduler->tree;
    if (connector->deadline > 0 && clock_seconds() > connector->deadline)
        return false;
    PrefixNode *node = tree_take_unsaved(tree);
    if (!node)
        return false;
    const Place end = {node, node->span.end};
    AUTO_FREE Token *tokens = tree_list_tokens(end);
    AUTO_FREE int *pages = tree_list_pages(end);
    const Prefix prefix = {tokens, end.position, node->salt};
    Parcel parcel = {connector->replica, TRANSFER_OUT, pages, node->slot};

    change_holds(tree, &parcel, prefix.count, block_pool_hold);
    connector->is_saving = true;
    pthread_mutex_unlock(connector->lock);
    disk_save(connector->disk, prefix, (DiskPort){move_kv, move_state, &parcel});
    pthread_mutex_lock(connector->lock);
    connector->is_saving = false;
    connector->saves++;
    pthread_cond_broadcast(&connector->wake);
    change_holds(tree, &parcel, prefix.count, block_pool_drop);
    return true;
}

static void *serve(DiskConnector *connector, bool (*do_one)(DiskConnector *connector)) {
    avoid_compute_cpus(connector->replica->model->plan);
    pthread_mutex_lock(connector->lock);
    for (;;) {
        if (do_one(connector))
            pthread_cond_signal(connector->work);
        else if (connector->deadline > 0)
            break;
        else
            pthread_cond_wait(&connector->wake, connector->lock);
    }
    pthread_mutex_unlock(connector->lock);
    return NULL;
}

static void *run_loader(void *connector) {
    return serve(connector, load_one);
}

static void *run_saver(void *connector) {
    return serve(connector, save_one);
}

int disk_connector_start(DiskConnector *connector) {
    pthread_cond_init(&connector->wake, NULL);
    void *(*const routines[])(void *) = {run_loader, run_saver};
    for (; connector->disk && connector->thread_count < (int)COUNT_OF(routines);
         connector->thread_count++) {
        const int i = connector->thread_count;
        const int failure = pthread_create(&connector->threads[i], NULL, routines[i], connector);
        if (failure)
            return failure;
    }
    return 0;
}

void disk_connector_stop(DiskConnector *connector) {
    pthread_mutex_lock(connector->lock);
    connector->deadline = clock_seconds() + last_writes_seconds;
    pthread_cond_broadcast(&connector->wake);
    pthread_mutex_unlock(connector->lock);
    for (int i = 0; i < connector->thread_count; i++)
        pthread_join(connector->threads[i], NULL);
    pthread_cond_destroy(&connector->wake);
}

void disk_connector_await_saver(DiskConnector *connector) {
    for (const uint64_t saves = connector->saves;
         connector->is_saving && connector->saves == saves;)
        pthread_cond_wait(&connector->wake, connector->lock);
}

void disk_connector_notify(DiskConnector *connector) {
    if (connector->scheduler->loading_count > 0 || connector->scheduler->tree.unsaved_count > 0)
        pthread_cond_broadcast(&connector->wake);
}
