#include "engine/generate/archive.h"

#include "engine/base/clock.h"
#include "engine/model/transfer.h"
#include "numa/aside.h"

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
static bool load_one(Archive *archive) {
    Sequence *sequence = TAILQ_FIRST(&archive->scheduler->running);
    while (sequence && !sequence->loading)
        sequence = TAILQ_NEXT(sequence, link);
    if (!sequence)
        return false;
    Prefix prefix = sequence_prefix(sequence);
    prefix.count = sequence->stored;
    Parcel parcel = {archive->replica, TRANSFER_IN, sequence->pages, sequence->slot};

    pthread_mutex_unlock(archive->lock);
    const double start = clock_seconds();
    const bool succeeded = disk_load(archive->disk, prefix, sequence->computed,
                                     (DiskPort){move_kv, move_state, &parcel});
    prefix.count--;
    const int stored = succeeded ? sequence->stored : disk_find(archive->disk, prefix);
    pthread_mutex_lock(archive->lock);

    sequence->stored = stored;
    scheduler_loaded(archive->scheduler, sequence, succeeded);
    archive->on_loaded(archive->scheduler, sequence, clock_seconds() - start);
    return true;
}

static void change_holds(PrefixTree *tree, const Parcel *parcel, int tokens,
                         void (*change)(Stock *stock, int item)) {
    for (int i = 0; i < CEIL_DIV(tokens, PAGE_TOKENS); i++)
        change(&tree->pages, parcel->pages[i]);
    if (parcel->slot != NO_SLOT)
        change(&tree->slots, parcel->slot);
}

static bool save_one(Archive *archive) {
    PrefixTree *tree = &archive->scheduler->tree;
    if (archive->deadline > 0 && clock_seconds() > archive->deadline)
        return false;
    PrefixNode *node = tree_take_unsaved(tree);
    if (!node)
        return false;
    const Place end = {node, node->span.end};
    Token *tokens = tree_list_tokens(end);
    int *pages = tree_list_pages(end);
    const Prefix prefix = {tokens, end.position, node->salt};
    Parcel parcel = {archive->replica, TRANSFER_OUT, pages, node->slot};

    change_holds(tree, &parcel, prefix.count, stock_hold);
    archive->is_saving = true;
    pthread_mutex_unlock(archive->lock);
    disk_save(archive->disk, prefix, (DiskPort){move_kv, move_state, &parcel});
    pthread_mutex_lock(archive->lock);
    archive->is_saving = false;
    archive->saves++;
    pthread_cond_broadcast(&archive->wake);
    change_holds(tree, &parcel, prefix.count, stock_drop);
    free(tokens);
    free(pages);
    return true;
}

static void *serve(Archive *archive, bool (*do_one)(Archive *archive)) {
    step_aside(archive->replica->model->plan);
    pthread_mutex_lock(archive->lock);
    for (;;) {
        if (do_one(archive))
            pthread_cond_signal(archive->work);
        else if (archive->deadline > 0)
            break;
        else
            pthread_cond_wait(&archive->wake, archive->lock);
    }
    pthread_mutex_unlock(archive->lock);
    return NULL;
}

static void *run_loader(void *archive) {
    return serve(archive, load_one);
}

static void *run_saver(void *archive) {
    return serve(archive, save_one);
}

int archive_start(Archive *archive) {
    pthread_cond_init(&archive->wake, NULL);
    void *(*const routines[])(void *) = {run_loader, run_saver};
    for (; archive->disk && archive->thread_count < (int)COUNT_OF(routines);
         archive->thread_count++) {
        const int i = archive->thread_count;
        const int failure = pthread_create(&archive->threads[i], NULL, routines[i], archive);
        if (failure)
            return failure;
    }
    return 0;
}

void archive_stop(Archive *archive) {
    pthread_mutex_lock(archive->lock);
    archive->deadline = clock_seconds() + last_writes_seconds;
    pthread_cond_broadcast(&archive->wake);
    pthread_mutex_unlock(archive->lock);
    for (int i = 0; i < archive->thread_count; i++)
        pthread_join(archive->threads[i], NULL);
    pthread_cond_destroy(&archive->wake);
}

void archive_await_saver(Archive *archive) {
    for (const uint64_t saves = archive->saves; archive->is_saving && archive->saves == saves;)
        pthread_cond_wait(&archive->wake, archive->lock);
}

void archive_notify(Archive *archive) {
    if (archive->scheduler->loading_count > 0 || archive->scheduler->tree.unsaved_count > 0)
        pthread_cond_broadcast(&archive->wake);
}
