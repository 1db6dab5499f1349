// The rule alone: no socket is opened. The ranges are those of IANA's special-purpose registries.
#include <arpa/inet.h>

#include "engine/base/sizes.h"
#include "engine/media/address.h"
#include "tests/unit.h"

static void assert_all(const char *const *texts, size_t count, bool is_public) {
    for (size_t i = 0; i < count; i++) {
        struct sockaddr_in v4 = {.sin_family = AF_INET};
        struct sockaddr_in6 v6 = {.sin6_family = AF_INET6};
        const bool is_v4 = inet_pton(AF_INET, texts[i], &v4.sin_addr) == 1;
        assert_true(is_v4 || inet_pton(AF_INET6, texts[i], &v6.sin6_addr) == 1);
        if (address_is_public(is_v4 ? (void *)&v4 : (void *)&v6) != is_public)
            fail_msg("%s is taken to be %s", texts[i], is_public ? "private" : "public");
    }
}

TEST(both_ends_of_each_special_range_are_refused) {
    static const char *const texts[] = {"0.0.0.0",       "0.255.255.255",
                                        "10.0.0.0",      "10.255.255.255",
                                        "100.64.0.0",    "100.127.255.255",
                                        "127.0.0.0",     "127.255.255.255",
                                        "169.254.0.0",   "169.254.255.255",
                                        "172.16.0.0",    "172.31.255.255",
                                        "192.0.0.0",     "192.0.0.255",
                                        "192.0.2.1",     "192.88.99.1",
                                        "192.168.0.0",   "192.168.255.255",
                                        "198.18.0.0",    "198.19.255.255",
                                        "198.51.100.1",  "203.0.113.1",
                                        "224.0.0.0",     "255.255.255.255",
                                        "168.63.129.16", "::",
                                        "::1",           "fc00::",
                                        "fdff::1",       "fe80::1",
                                        "fec0::1",       "ff02::1",
                                        "100::1",        "2001::1",
                                        "2001:1ff::1",   "2001:db8::1",
                                        "3fff:fff::1",   "64:ff9b:1::808:808"};
    assert_all(texts, COUNT_OF(texts), false);
}

TEST(their_neighbours_are_public) {
    static const char *const texts[] = {
        "1.0.0.0",         "9.255.255.255",   "11.0.0.0",        "100.63.255.255", "100.128.0.0",
        "126.255.255.255", "128.0.0.0",       "169.253.255.255", "169.255.0.0",    "172.15.255.255",
        "172.32.0.0",      "192.0.1.0",       "192.167.255.255", "192.169.0.0",    "198.17.255.255",
        "198.20.0.0",      "223.255.255.255", "168.63.129.17",   "2000::1",        "2001:200::1",
        "2001:db9::1",     "3fff:1000::1"};
    assert_all(texts, COUNT_OF(texts), true);
}

TEST(an_ipv4_address_inside_ipv6_is_judged_as_itself) {
    static const char *const refused[] = {"::ffff:127.0.0.1", "::ffff:10.0.0.1", "::127.0.0.1",
                                          "64:ff9b::169.254.0.1", "2002:c0a8:101::1"};
    static const char *const taken[] = {"::ffff:11.0.0.1", "64:ff9b::11.0.0.1", "2002:b00:1::1"};
    assert_all(refused, COUNT_OF(refused), false);
    assert_all(taken, COUNT_OF(taken), true);
}

TEST(other_families_are_refused) {
    assert_false(address_is_public(&(struct sockaddr){.sa_family = AF_UNIX}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_ends_of_each_special_range_are_refused),
        cmocka_unit_test(their_neighbours_are_public),
        cmocka_unit_test(an_ipv4_address_inside_ipv6_is_judged_as_itself),
        cmocka_unit_test(other_families_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
