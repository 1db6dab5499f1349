#include "numa/slab.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"

typedef struct SlabPage {
    uint32_t taken; // bytes
    bool is_populated;
    bool is_split; // each of its items is populated and discarded by itself
} SlabPage;

typedef struct {
    size_t begin, end;
} Bytes;

static size_t page_count(const Slab *slab) {
    return CEIL_DIV(slab->item_count * slab->item_bytes, HUGE_PAGE);
}

static Bytes item_bytes(const Slab *slab, size_t item) {
    return (Bytes){item * slab->item_bytes, (item + 1) * slab->item_bytes};
}

static Bytes page_bytes(size_t page) {
    return (Bytes){page * HUGE_PAGE, (page + 1) * HUGE_PAGE};
}

static Bytes overlap(Bytes a, Bytes b) {
    return (Bytes){MAX(a.begin, b.begin), MIN(a.end, b.end)};
}

Status slab_map(Slab *slab, int count, size_t item_bytes, Home home, const char *purpose,
                Error *error) {
    *slab = (Slab){.home = home, .item_bytes = item_bytes, .item_count = count};
    region_take(&slab->region, count, item_bytes);
    TRY(region_map(&slab->region, home, purpose, error));
    slab->has_anchors = home.by_first_touch && home.huge_pages && memory_can_collapse();
    slab->bars_huge_pages = slab->has_anchors;
    if (slab->bars_huge_pages)
        memory_allow_huge_pages(slab->region.base, slab->region.size, false);
    pthread_mutex_init(&slab->lock, NULL);
    slab->items = mem_alloc(count, sizeof *slab->items);
    slab->pages = mem_alloc(page_count(slab), sizeof *slab->pages);
    return STATUS_OK;
}

void slab_unmap(Slab *slab) {
    if (slab->items)
        pthread_mutex_destroy(&slab->lock);
    region_unmap(&slab->region);
    free(slab->items);
    free(slab->pages);
    *slab = (Slab){0};
}

void slab_populate_anchors(const Slab *slab, int rank, int count) {
    const Range own = range_share((Range){0, (int)page_count(slab)}, 1, rank, count);
    for (int page = own.begin; page < own.end && slab->has_anchors; page++)
        memory_populate(slab->region.base + page_bytes(page).begin, 1, slab->home);
}

static bool is_split(const Slab *slab, const SlabPage *page) {
    return page->is_split || !slab->home.huge_pages;
}

static size_t slack_of(const Slab *slab, const SlabPage *page) {
    return page->taken > 0 && !is_split(slab, page) ? HUGE_PAGE - page->taken : 0;
}

static void set_taken(Slab *slab, SlabPage *page, size_t taken) {
    slab->slack -= slack_of(slab, page);
    page->taken = (uint32_t)taken;
    if (taken == 0)
        page->is_split = page->is_populated = false;
    slab->slack += slack_of(slab, page);
}

void slab_take(Slab *slab, int item) {
    const Bytes whole = item_bytes(slab, item);
    pthread_mutex_lock(&slab->lock);
    const bool is_new = !slab->items[item].is_taken;
    slab->items[item].is_taken = true;
    for (size_t p = whole.begin / HUGE_PAGE; is_new && p * HUGE_PAGE < whole.end; p++) {
        const Bytes part = overlap(whole, page_bytes(p));
        set_taken(slab, &slab->pages[p], slab->pages[p].taken + part.end - part.begin);
    }
    pthread_mutex_unlock(&slab->lock);
}

// Of one huge page.
static void give_back(const Slab *slab, Bytes bytes) {
    const bool keeps_anchor = slab->has_anchors && bytes.begin % HUGE_PAGE == 0;
    bytes.begin += keeps_anchor;
    if (bytes.begin < bytes.end)
        memory_discard(slab->region.base + bytes.begin, bytes.end - bytes.begin);
}

// A huge page whose last item has gone.
static void release(const Slab *slab, size_t p) {
    const SlabPage *page = &slab->pages[p];
    char *start = slab->region.base + page_bytes(p).begin;
    if (slab->has_anchors && page->is_populated && !page->is_split) {
        *start = 1; // a split drops pages of zeros
        memory_split(start);
    }
    if (page->is_split && !slab->has_anchors)
        memory_renew(start, slab->home);
    else
        give_back(slab, page_bytes(p));
}

void slab_discard(Slab *slab, int item) {
    const Bytes whole = item_bytes(slab, item);
    pthread_mutex_lock(&slab->lock);
    assert(slab->items[item].is_taken);
    slab->items[item].is_taken = false;
    slab->items[item].is_populated = false;
    for (size_t p = whole.begin / HUGE_PAGE; p * HUGE_PAGE < whole.end; p++) {
        SlabPage *page = &slab->pages[p];
        const Bytes part = overlap(whole, page_bytes(p));
        const size_t left = page->taken - (part.end - part.begin);
        if (left == 0)
            release(slab, p);
        else if (is_split(slab, page))
            give_back(slab, part);
        set_taken(slab, page, left);
    }
    pthread_mutex_unlock(&slab->lock);
}

size_t slab_slack(const Slab *slab) {
    return slab->slack - MIN(slab->slack, HUGE_PAGE);
}

static void split(Slab *slab, size_t p) {
    if (!slab->bars_huge_pages)
        memory_allow_huge_pages(slab->region.base, slab->region.size, false);
    slab->bars_huge_pages = true;
    slab->slack -= slack_of(slab, &slab->pages[p]);
    slab->pages[p].is_split = true;

    Bytes rest = page_bytes(p);
    memory_split(slab->region.base + rest.begin);
    const size_t end = MIN(CEIL_DIV(rest.end, slab->item_bytes), (size_t)slab->item_count);
    for (size_t item = rest.begin / slab->item_bytes; item < end; item++) {
        if (slab->items[item].is_taken) {
            give_back(slab, (Bytes){rest.begin, item_bytes(slab, item).begin});
            rest.begin = item_bytes(slab, item).end;
        }
    }
    give_back(slab, rest);
}

size_t slab_trim(Slab *slab, size_t bytes) {
    pthread_mutex_lock(&slab->lock);
    const size_t before = slab_slack(slab);
    while (before - slab_slack(slab) < MIN(bytes, before)) {
        if (slack_of(slab, &slab->pages[slab->next_to_split]) > 0)
            split(slab, slab->next_to_split);
        slab->next_to_split = (slab->next_to_split + 1) % page_count(slab);
    }
    pthread_mutex_unlock(&slab->lock);
    return before - slab_slack(slab);
}

void slab_list_missing(Slab *slab, int item, bool is_urgent, SlabPieces *pieces) {
    if (slab->items[item].is_populated)
        return;
    const Bytes whole = item_bytes(slab, item);
    pthread_mutex_lock(&slab->lock);
    slab->items[item].is_populated = true;
    for (size_t p = whole.begin / HUGE_PAGE; p * HUGE_PAGE < whole.end; p++) {
        SlabPage *page = &slab->pages[p];
        const bool is_whole = !is_split(slab, page);
        const bool is_new = is_whole && !page->is_populated;
        if (is_whole && !is_new && !is_urgent)
            continue;
        const Bytes bytes = is_whole ? page_bytes(p) : overlap(whole, page_bytes(p));
        ARRAY_PUSH(pieces->items, pieces->count, pieces->capacity,
                   (SlabPiece){slab, bytes.begin, bytes.end, is_new && slab->bars_huge_pages});
        page->is_populated = true;
    }
    pthread_mutex_unlock(&slab->lock);
}

static void populate(SlabPiece run) {
    char *start = run.slab->region.base + run.begin;
    const size_t size = run.end - run.begin;
    if (run.lifts_bar && run.slab->has_anchors)
        memory_collapse(start, size);
    else if (run.lifts_bar)
        memory_allow_huge_pages(start, size, true);
    memory_populate(start, size, run.slab->home);
    if (run.lifts_bar)
        memory_allow_huge_pages(start, size, false);
}

// Neighbours share their system calls.
void slab_populate(const SlabPieces *pieces, int rank, int count) {
    const Range own = range_share((Range){0, (int)pieces->count}, 1, rank, count);
    for (int i = own.begin; i < own.end;) {
        SlabPiece run = pieces->items[i++];
        while (i < own.end && pieces->items[i].slab == run.slab &&
               pieces->items[i].begin == run.end && pieces->items[i].lifts_bar == run.lifts_bar)
            run.end = pieces->items[i++].end;
        populate(run);
    }
}
