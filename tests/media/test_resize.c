// The choice of a size. test_pixels.py checks the filter.
#include "engine/base/random.h"
#include "engine/base/sizes.h"
#include "engine/media/resize.h"
#include "tests/unit.h"

static const SizeRule published = {32, 1 << 16, 1 << 24};

// As transformers' smart_resize gives them.
TEST(sizes_are_the_processors) {
    static const Extent pairs[][2] = {
        {{640, 480}, {640, 480}},     {{1280, 720}, {1280, 704}},   {{1920, 1080}, {1920, 1088}},
        {{4032, 3024}, {4032, 3008}}, {{100, 100}, {256, 256}},     {{336, 336}, {320, 320}},
        {{300, 10}, {1408, 64}},      {{8000, 6000}, {4704, 3520}},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        Extent chosen;
        assert_ok(resize_choose(pairs[i][0], published, &chosen, &error));
        assert_int_equal(chosen.width, pairs[i][1].width);
        assert_int_equal(chosen.height, pairs[i][1].height);
    }
}

TEST(a_sliver_is_refused) {
    Extent chosen;
    assert_ok(resize_choose((Extent){3, 600}, published, &chosen, &error));
    assert_fails(resize_choose((Extent){3, 601}, published, &chosen, &error), STATUS_INVALID,
                 "over 200 times");
}

// The tower's memory is sized by that bound.
TEST(no_size_passes_the_bound) {
    Random random = {1};
    for (int i = 0; i < 200000; i++) {
        const int most = 1 + random_below(&random, 1 << (1 + i % 22));
        const SizeRule rule = {32, i % 3 ? most : 1 + random_below(&random, most), most};
        const int height = 1 + random_below(&random, 1 << i % 11);
        const Extent extent = {height * (i % 5 ? 1 + random_below(&random, 200) : 200), height};
        Extent chosen;
        assert_ok(resize_choose(extent, rule, &chosen, &error));
        assert_in_range(extent_area(chosen) / 32 / 32, 1, resize_most_squares(rule));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_the_processors),
        cmocka_unit_test(a_sliver_is_refused),
        cmocka_unit_test(no_size_passes_the_bound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
