// What a slab keeps in memory, as mincore reports it, and that no item loses its contents.
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "engine/base/memory.h"
#include "engine/base/random.h"
#include "engine/base/sizes.h"
#include "numa/slab.h"
#include "tests/unit.h"

enum {
    SMALL_PAGE = 4096,
    ITEM_BYTES = 640 << 10, // a page of KV in a slice of the 35B model: 16 fill 5 huge pages
    ITEMS = 32,
};

static const Home homes[] = {
    {.node = ANY_NODE, .huge_pages = true},
    {.node = ANY_NODE, .huge_pages = true, .by_first_touch = true},
    {.node = ANY_NODE},
};

static size_t resident_bytes(const Slab *slab) {
    const size_t pages = slab->region.size / SMALL_PAGE;
    unsigned char *flags = mem_alloc(pages, 1);
    assert_int_equal(mincore(slab->region.base, slab->region.size, flags), 0);
    size_t bytes = 0;
    for (size_t i = 0; i < pages; i++)
        bytes += flags[i] & 1 ? SMALL_PAGE : 0;
    free(flags);
    return bytes;
}

static int mapping_count(const Slab *slab) {
    FILE *maps = fopen("/proc/self/maps", "re");
    assert_non_null(maps);
    int count = 0;
    for (char line[4096]; fgets(line, sizeof line, maps);)
        count += strtoull(line, NULL, 16) - (uintptr_t)slab->region.base < slab->region.size;
    fclose(maps);
    return count;
}

static char *item_start(const Slab *slab, int item) {
    return slab->region.base + item * slab->item_bytes;
}

static void take(Slab *slab, int item) {
    SlabPieces pieces = {0};
    slab_take(slab, item);
    slab_list_missing(slab, item, false, &pieces);
    slab_populate(&pieces, 0, 1);
    free(pieces.items);

    const size_t before = resident_bytes(slab);
    memset(item_start(slab, item), 1 + item, slab->item_bytes);
    assert_int_equal(resident_bytes(slab), before); // so a step would not have faulted
}

TEST(a_huge_page_goes_back_whole_and_is_split_only_by_a_trim) {
    Slab slab;
    assert_ok(slab_map(&slab, ITEMS, ITEM_BYTES, homes[0], "a test", &error));
    for (int item = 0; item < ITEMS; item++)
        take(&slab, item);
    for (int item = 0; item < ITEMS; item += 2)
        slab_discard(&slab, item);
    assert_int_equal(resident_bytes(&slab), 10 * HUGE_PAGE);
    assert_int_equal(slab_slack(&slab), 4 * HUGE_PAGE);

    slab_discard(&slab, 1);
    slab_discard(&slab, 3); // which reaches into the second
    assert_int_equal(resident_bytes(&slab), 9 * HUGE_PAGE);

    const size_t trimmed = slab_trim(&slab, 1);
    assert_in_range(trimmed, 1, HUGE_PAGE);
    assert_int_equal(resident_bytes(&slab), 9 * HUGE_PAGE - trimmed);
    slab_unmap(&slab);
}

static void churn(Home home, size_t item_bytes) {
    Slab slab;
    assert_ok(slab_map(&slab, ITEMS, item_bytes, home, "a test", &error));
    slab_populate_anchors(&slab, 0, 1);
    const size_t anchors = resident_bytes(&slab);
    const size_t edges = item_bytes % SMALL_PAGE ? 2 * ITEMS * SMALL_PAGE : 0;
    bool is_taken[ITEMS] = {0};
    size_t taken = 0;
    Random random = {0};
    for (int turn = 0; turn < 200; turn++) {
        const int item = (int)random_below(&random, ITEMS);
        is_taken[item] = !is_taken[item];
        (is_taken[item] ? take : slab_discard)(&slab, item);
        taken += is_taken[item] ? item_bytes : -item_bytes;
        if (turn % 16 == 15) {
            slab_trim(&slab, SIZE_MAX);
            assert_int_equal(slab_slack(&slab), 0);
        }
        const size_t allowed = slab_slack(&slab) + (home.huge_pages ? HUGE_PAGE : 0);
        assert_in_range(resident_bytes(&slab), taken, taken + allowed + anchors + edges);
        for (int i = 0; i < ITEMS; i++)
            for (size_t at = 0; is_taken[i] && at < item_bytes + SMALL_PAGE; at += SMALL_PAGE)
                assert_int_equal(item_start(&slab, i)[MIN(at, item_bytes - 1)], 1 + i);
    }
    assert_int_equal(mapping_count(&slab), 1); // Linux allows a process only so many
    slab_unmap(&slab);
}

TEST(memory_stays_within_the_taken_items_and_the_slack) {
    for (size_t i = 0; i < COUNT_OF(homes); i++) {
        churn(homes[i], ITEM_BYTES);
        churn(homes[i], 300032); // not in whole small pages
    }
    churn(homes[0], HUGE_PAGE + 320);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_huge_page_goes_back_whole_and_is_split_only_by_a_trim),
        cmocka_unit_test(memory_stays_within_the_taken_items_and_the_slack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
