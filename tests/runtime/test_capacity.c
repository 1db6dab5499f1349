#include "engine/runtime/capacity.h"
#include "tests/unit.h"

#define MIB ((size_t)1 << 20)

// 10,000 MiB are left beside the weights.
static const MemoryNeeds needs = {.available = 16000 * MIB,
                                  .weights = 5000 * MIB,
                                  .activations = 1000 * MIB,
                                  .page = MIB,
                                  .slot = 100 * MIB};

static Capacity plan(EngineOptions options, int model_len, MemoryNeeds with) {
    Capacity capacity;
    assert_ok(capacity_plan(&options, model_len, with, &capacity, &error));
    return capacity;
}

TEST(defaults_shrink_to_fit) {
    const Capacity capacity = plan((EngineOptions){0}, 1 << 20, needs);
    assert_int_equal(capacity.max_num_seqs, 22); // a quarter of 9,000 MiB
    assert_int_equal(capacity.page_count, 9000 - 2200);
    assert_int_equal(capacity.max_model_len, 6800 * 64);
}

TEST(a_share_of_ram_is_a_cap) {
    MemoryNeeds with = needs;
    with.total = 28000 * MIB;
    EngineOptions options = {.max_num_seqs = 1, .gpu_memory_utilization = 0.25F};
    assert_int_equal(plan(options, 1 << 20, with).page_count, 900 - 100);
    options.gpu_memory_utilization = 0.75F; // more than is available
    assert_int_equal(plan(options, 1 << 20, with).page_count, 9000 - 100);
}

TEST(no_page_is_kept_that_no_sequence_could_use) {
    const Capacity capacity =
        plan((EngineOptions){.max_num_seqs = 3, .max_model_len = 65}, 999, needs);
    assert_int_equal(capacity.page_count, 6);
    assert_int_equal(capacity.max_model_len, 65);
}

TEST(a_model_may_lack_either_kind_of_cache) {
    assert_int_equal(
        plan((EngineOptions){0}, 640, (MemoryNeeds){.available = MIB, .slot = 1}).page_count, 320);
    assert_int_equal(
        plan((EngineOptions){0}, 640, (MemoryNeeds){.available = MIB, .page = 1}).max_num_seqs, 32);
}

TEST(the_prefix_cache_takes_half_of_what_is_left_unless_told_otherwise) {
    Capacity capacity = plan((EngineOptions){.max_num_seqs = 10}, 6400, needs);
    assert_int_equal(capacity.page_count, 1000);
    assert_int_equal(capacity.prefix_bytes, 4000 * MIB);
    assert_int_equal(capacity.pool_bytes, 5000 * MIB);
    assert_int_equal(capacity.mapped_pages, 5000);
    assert_int_equal(capacity.mapped_slots, 50);

    capacity = plan((EngineOptions){.max_num_seqs = 10}, 1 << 20, needs);
    assert_int_equal(capacity.pool_bytes, 8000 * MIB); // running requests may take it all

    EngineOptions options = {.max_num_seqs = 10, .kv_cache_memory_bytes = 300 * MIB};
    capacity = plan(options, 6400, needs);
    assert_true(capacity.prefix_bytes == 300 * MIB && capacity.pool_bytes == 300 * MIB);
    options.prefix_cache_memory_bytes = 500 * MIB;
    capacity = plan(options, 6400, needs);
    assert_true(capacity.prefix_bytes == 500 * MIB && capacity.pool_bytes == 800 * MIB);
    options.no_prefix_caching = true;
    capacity = plan(options, 6400, needs);
    assert_int_equal(capacity.prefix_bytes, 0);
    assert_true(capacity.mapped_pages == 300 && capacity.mapped_slots == 10);
}

static size_t all_bytes(Capacity capacity) {
    return capacity.pool_bytes + capacity.max_num_seqs * capacity.slot_bytes +
           capacity.request_bytes;
}

TEST(requests_and_caches_fit_together) {
    for (size_t left = 1024 * MIB; left <= MIB * MIB; left *= 2) {
        MemoryNeeds with = needs;
        with.available = 6000 * MIB + left;
        for (int length = 64; length <= 1 << 20; length *= 4) {
            Capacity capacity = plan((EngineOptions){0}, length, with);
            assert_in_range(capacity.request_bytes, left / 14, left / 4);
            assert_true(all_bytes(capacity) < left);
            capacity = plan((EngineOptions){.request_memory_bytes = left / 2}, length, with);
            assert_int_equal(capacity.request_bytes, left / 2);
            assert_true(all_bytes(capacity) < left);
        }
    }
}

TEST(requests_get_room_for_the_largest_body_unless_that_shortens_the_context) {
    MemoryNeeds with = needs;
    with.available = (6000 + 4000) * MIB;
    assert_in_range(plan((EngineOptions){0}, 1000 * 64, with).request_bytes, 703 * MIB, 705 * MIB);
    const Capacity capacity = plan((EngineOptions){0}, 2700 * 64, with);
    assert_int_equal(capacity.max_model_len, 2700 * 64);
    assert_int_equal(capacity.request_bytes, 300 * MIB);
}

TEST(what_is_mapped_stays_within_a_limit_on_address_space) {
    MemoryNeeds with = needs;
    with.mappable = (6000 + 4000) * MIB;
    const Capacity capacity = plan((EngineOptions){0}, 1 << 20, with);
    assert_true(capacity.mapped_pages * with.page + capacity.mapped_slots * with.slot +
                    capacity.request_bytes <
                3000 * MIB);
}

static void assert_refused(EngineOptions options, MemoryNeeds with, Status status,
                           const char *words) {
    Capacity capacity;
    assert_fails(capacity_plan(&options, 1 << 20, with, &capacity, &error), status, words);
}

TEST(the_image_cache_takes_its_room_from_the_others) {
    MemoryNeeds with = needs;
    with.image_cache = 1000 * MIB;
    const EngineOptions asked = {.max_num_seqs = 1, .images.has_cache_size = true};
    const Capacity capacity = plan(asked, 1 << 20, with);
    assert_int_equal(capacity.image_bytes, 1000 * MIB);
    assert_int_equal(capacity.page_count, 8100 - 100);

    with.image_cache = 10000 * MIB;
    assert_refused(asked, with, STATUS_NO_MEMORY, "lower --mm-processor-cache-gb");
    // The default is an eighth of what a slot, 9,028 pages, and 72 MiB for requests leave.
    assert_int_equal(plan((EngineOptions){0}, 9028 * 64, with).image_bytes, 100 * MIB);
    assert_int_equal(plan((EngineOptions){0}, 1 << 20, with).image_bytes, 0);
}

TEST(what_was_asked_for_and_does_not_fit_is_refused) {
    MemoryNeeds tight = needs;
    tight.available = 6100 * MIB;
    assert_refused((EngineOptions){0}, tight, STATUS_NO_MEMORY, "4.9 GiB of it for weights");
    assert_refused((EngineOptions){.max_num_seqs = 101}, needs, STATUS_NO_MEMORY, "--max-num-seqs");
    assert_refused((EngineOptions){.kv_cache_memory_bytes = SIZE_MAX}, needs, STATUS_NO_MEMORY,
                   "--kv-cache-memory-bytes");
    assert_refused((EngineOptions){.prefix_cache_memory_bytes = 9000 * MIB}, needs,
                   STATUS_NO_MEMORY, "--prefix-cache-memory-bytes");
    assert_refused(
        (EngineOptions){.request_memory_bytes = 3000 * MIB, .kv_cache_memory_bytes = 6000 * MIB},
        needs, STATUS_NO_MEMORY, "--request-memory-bytes");
    assert_refused((EngineOptions){.kv_cache_memory_bytes = 4096}, needs, STATUS_NO_MEMORY,
                   "only 0");
    assert_refused((EngineOptions){.kv_cache_memory_bytes = 4}, needs, STATUS_NO_MEMORY,
                   "write 4G");
    assert_refused((EngineOptions){.max_model_len = 6800 * 64 + 1}, needs, STATUS_NO_MEMORY,
                   "only 435200 tokens");
    assert_refused((EngineOptions){.max_model_len = 1 << 21}, needs, STATUS_INVALID, "YaRN");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_shrink_to_fit),
        cmocka_unit_test(a_share_of_ram_is_a_cap),
        cmocka_unit_test(no_page_is_kept_that_no_sequence_could_use),
        cmocka_unit_test(a_model_may_lack_either_kind_of_cache),
        cmocka_unit_test(the_prefix_cache_takes_half_of_what_is_left_unless_told_otherwise),
        cmocka_unit_test(requests_and_caches_fit_together),
        cmocka_unit_test(requests_get_room_for_the_largest_body_unless_that_shortens_the_context),
        cmocka_unit_test(what_is_mapped_stays_within_a_limit_on_address_space),
        cmocka_unit_test(the_image_cache_takes_its_room_from_the_others),
        cmocka_unit_test(what_was_asked_for_and_does_not_fit_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
