#include "engine/files/read_ahead.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "engine/base/memory.h"
#include "engine/files/tensor_file.h"

enum {
    CHUNK_BYTES = 8 << 20,
    WINDOW_CHUNKS = 16, // that may wait in the page cache for their first use
    READERS = 4,        // threads, which mostly sleep. Each keeps up to 4 MiB in flight
    READER_STACK_BYTES = 256 << 10,
};

// An aligned part of a file.
typedef struct {
    const TensorFile *file;
    off_t offset;
    pthread_mutex_t lock; // held while it is fetched
    bool is_fetched;
    atomic_bool is_used;
    atomic_int reads; // that are not done
} Chunk;

typedef struct {
    const TensorFile *file;
    Chunk *chunks; // all of the file's; those that nothing reads are zeroed
} FileChunks;

typedef struct {
    Chunk **items;
    size_t count, capacity;
} ChunkList;

struct ReadAhead {
    FileChunks *files;
    size_t file_count, file_capacity;
    ChunkList reads;
    ChunkList order; // each chunk once, by its first read

    pthread_t readers[READERS];
    int reader_count;
    sem_t window;
    atomic_size_t next; // in `order`
    atomic_bool is_cold, drops;
};

ReadAhead *read_ahead_create(void) {
    ReadAhead *ahead = mem_alloc(1, sizeof *ahead);
    sem_init(&ahead->window, false, WINDOW_CHUNKS);
    return ahead;
}

static Chunk *chunks_of(ReadAhead *ahead, const TensorFile *file) {
    for (size_t i = ahead->file_count; i-- > 0;)
        if (ahead->files[i].file == file)
            return ahead->files[i].chunks;
    ahead->files =
        mem_grow(ahead->files, &ahead->file_capacity, ahead->file_count + 1, sizeof(FileChunks));
    Chunk *chunks = mem_alloc(CEIL_DIV(file->size, CHUNK_BYTES), sizeof *chunks);
    ahead->files[ahead->file_count++] = (FileChunks){file, chunks};
    return chunks;
}

static void push(ChunkList *list, Chunk *chunk) {
    ARRAY_PUSH(list->items, list->count, list->capacity, chunk);
}

void read_ahead_add(ReadAhead *ahead, const StoredTensor *tensor, size_t offset, size_t size) {
    Chunk *chunks = chunks_of(ahead, tensor->file);
    const uint64_t begin = tensor->file_offset + offset;
    for (size_t i = begin / CHUNK_BYTES; i < CEIL_DIV(begin + size, CHUNK_BYTES); i++) {
        if (!chunks[i].file) {
            chunks[i] =
                (Chunk){tensor->file, (off_t)i * CHUNK_BYTES, .lock = PTHREAD_MUTEX_INITIALIZER};
            push(&ahead->order, &chunks[i]);
        }
        chunks[i].reads++;
        push(&ahead->reads, &chunks[i]);
    }
}

int read_ahead_count(const ReadAhead *ahead) {
    return (int)ahead->reads.count;
}

static size_t chunk_bytes(const Chunk *chunk) {
    return MIN(chunk->file->size - chunk->offset, CHUNK_BYTES);
}

// By one byte. mincore would say yes for any file that the process may not write.
static bool is_cached(const Chunk *chunk) {
    const struct iovec byte = {&(char){0}, 1};
    return preadv2(chunk->file->descriptor, &byte, 1, chunk->offset + (off_t)chunk_bytes(chunk) / 2,
                   RWF_NOWAIT) == 1;
}

// Through a mapping that asks for huge pages, Linux reads 2 MiB at a time, whatever the device's
// read_ahead_kb, and into large folios. POSIX_FADV_WILLNEED takes it thirty times the CPU time.
// The mapping is never touched, so a file that shrinks raises no SIGBUS.
static void populate(const Chunk *chunk) {
    const size_t size = chunk_bytes(chunk);
    void *pages = mmap(NULL, size, PROT_READ, MAP_SHARED, chunk->file->descriptor, chunk->offset);
    if (pages == MAP_FAILED)
        return;
    madvise(pages, size, MADV_HUGEPAGE);
    madvise(pages, size, MADV_POPULATE_READ);
    munmap(pages, size);
}

// Whoever comes first does it, and the others wait. So with many threads, more is in flight.
static void fetch(ReadAhead *ahead, Chunk *chunk) {
    pthread_mutex_lock(&chunk->lock);
    // A probe that misses leaves a small folio behind, so one miss ends the probing.
    if (!chunk->is_fetched && (ahead->is_cold || !is_cached(chunk))) {
        ahead->is_cold = true;
        populate(chunk);
    }
    chunk->is_fetched = true;
    pthread_mutex_unlock(&chunk->lock);
}

static void *run_reader(void *context) {
    ReadAhead *ahead = context;
    for (;;) {
        sem_wait(&ahead->window); // a signal only widens the window
        const size_t index = ahead->next++;
        if (index >= ahead->order.count)
            return NULL;
        fetch(ahead, ahead->order.items[index]);
    }
}

void read_ahead_start(ReadAhead *ahead) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, READER_STACK_BYTES);
    while ((size_t)ahead->reader_count < MIN(ahead->order.count, READERS) &&
           pthread_create(&ahead->readers[ahead->reader_count], &attributes, run_reader, ahead) ==
               0)
        ahead->reader_count++;
    pthread_attr_destroy(&attributes);
}

void read_ahead_wait(ReadAhead *ahead, Range reads) {
    for (int i = reads.begin; i < reads.end; i++) {
        Chunk *chunk = ahead->reads.items[i];
        if (!atomic_exchange(&chunk->is_used, true))
            sem_post(&ahead->window);
        fetch(ahead, chunk);
    }
}

static void drop(const Chunk *chunk) {
    posix_fadvise(chunk->file->descriptor, chunk->offset, (off_t)chunk_bytes(chunk),
                  POSIX_FADV_DONTNEED);
}

void read_ahead_done(ReadAhead *ahead, Range reads) {
    for (int i = reads.begin; i < reads.end; i++)
        if (--ahead->reads.items[i]->reads == 0 && ahead->drops)
            drop(ahead->reads.items[i]);
}

void read_ahead_drop_done(ReadAhead *ahead) {
    if (atomic_exchange(&ahead->drops, true))
        return;
    for (size_t i = 0; i < ahead->order.count; i++)
        if (ahead->order.items[i]->reads == 0)
            drop(ahead->order.items[i]);
}

void read_ahead_drop_all(const ReadAhead *ahead) {
    for (size_t i = 0; i < ahead->order.count; i++)
        drop(ahead->order.items[i]);
}

void read_ahead_close(ReadAhead **ahead) {
    ReadAhead *self = *ahead;
    self->next = self->order.count;
    for (int i = 0; i < self->reader_count; i++)
        sem_post(&self->window);
    for (int i = 0; i < self->reader_count; i++)
        pthread_join(self->readers[i], NULL);
    sem_destroy(&self->window);
    for (size_t i = 0; i < self->file_count; i++)
        free(self->files[i].chunks);
    free(self->files);
    free(self->reads.items);
    free(self->order.items);
    free(self);
    *ahead = NULL;
}
