#include "engine/cache/prefix.h"

#include <openssl/sha.h>

Digest digest_of(const Str *parts, int count) {
    AUTO(buffer_free) Buffer whole = {0};
    for (int i = 0; i < count; i++)
        buffer_append(&whole, parts[i]);
    uint8_t hash[SHA256_DIGEST_LENGTH];
    if (!SHA256((const uint8_t *)buffer_str(&whole).data, whole.size, hash))
        abort(); // only for want of memory
    Digest digest;
    memcpy(digest.bytes, hash, sizeof digest.bytes);
    return digest;
}

int tokens_in_common(const Token *a, const Token *b, int most) {
    const int stride = 64;
    int count = 0;
    while (count + stride <= most && memcmp(a + count, b + count, stride * sizeof *a) == 0)
        count += stride;
    while (count < most && a[count] == b[count])
        count++;
    return count;
}
