#include "engine/kernel/kv_page.h"

static size_t place(KvHalf half, size_t head_size, size_t token, size_t element) {
    return half == KV_KEYS ? element * PAGE_TOKENS + token : token * head_size + element;
}

static FloatType float_type(KvType type) {
    return type == KV_F32 ? FLOAT_F32 : FLOAT_BF16;
}

// Rounded up, so that no code passes 127. A value that is not finite makes it a NaN.
static uint16_t group_scale(const float *x, int count) {
    const float scale = largest_magnitude(x, count) / 127;
    return isfinite(scale) ? (uint16_t)((float_to_bits(scale) + 0xFFFF) >> 16)
                           : bf16_from_float(NAN);
}

void kv_store(KvType type, KvHalf half, void *page, int head_size, int token, const float *from) {
    if (type != KV_INT8) {
        for (int i = 0; i < head_size; i++)
            float_store(float_type(type), page, place(half, head_size, token, i), from[i]);
        return;
    }
    for (int first = 0; first < head_size; first += KV_GROUP) {
        const int count = MIN(KV_GROUP, head_size - first);
        const uint16_t bits = group_scale(from + first, count);
        kv_scales(page, head_size, first)[token] = bits;
        const float scale = float_from_bf16(bits);
        for (int i = first; i < first + count; i++)
            ((int8_t *)page)[place(half, head_size, token, i)] =
                (int8_t)(scale > 0 ? lrintf(from[i] / scale) : 0);
    }
}

void kv_load(KvType type, KvHalf half, const void *page, int head_size, int token, float *out) {
    for (int i = 0; i < head_size; i++) {
        const size_t at = place(half, head_size, token, i);
        out[i] = type == KV_INT8 ? (float)((const int8_t *)page)[at] *
                                       float_from_bf16(kv_scales(page, head_size, i)[token])
                                 : float_load(float_type(type), page, at);
    }
}

// Strides count elements. With a size that is known, each copy is one move.
static void copy_elements(char *to, size_t to_stride, const char *from, size_t from_stride,
                          size_t count, size_t size) {
    for (size_t i = 0; i < count; i++, to += to_stride * size, from += from_stride * size) {
        if (size == 4)
            memcpy(to, from, 4);
        else if (size == 2)
            memcpy(to, from, 2);
        else
            *to = *from;
    }
}

void kv_read_raw(KvType type, KvHalf half, const void *page, int head_size, int token, void *row) {
    const size_t size = kv_element_size(type), stride = place(half, head_size, 0, 1);
    copy_elements(row, 1, (const char *)page + place(half, head_size, token, 0) * size, stride,
                  head_size, size);
    if (type == KV_INT8)
        copy_elements((char *)row + head_size, 1, (char *)(kv_scales(page, head_size, 0) + token),
                      PAGE_TOKENS, CEIL_DIV(head_size, KV_GROUP), sizeof(uint16_t));
}

void kv_write_raw(KvType type, KvHalf half, void *page, int head_size, int token, const void *row) {
    const size_t size = kv_element_size(type), stride = place(half, head_size, 0, 1);
    copy_elements((char *)page + place(half, head_size, token, 0) * size, stride, row, 1, head_size,
                  size);
    if (type == KV_INT8)
        copy_elements((char *)(kv_scales(page, head_size, 0) + token), PAGE_TOKENS,
                      (const char *)row + head_size, 1, CEIL_DIV(head_size, KV_GROUP),
                      sizeof(uint16_t));
}
