#include "engine/load/format/repack.h"

size_t shuffle_index(Shuffle shuffle, size_t index) {
    if (!shuffle_applies(shuffle) || index < (size_t)shuffle.first)
        return index;
    const size_t run = (index - shuffle.first) / shuffle.unit;
    const size_t within = run % ((size_t)shuffle.major * shuffle.minor);
    const size_t stored = within % shuffle.minor * shuffle.major + within / shuffle.minor;
    return index + (stored - within) * shuffle.unit;
}

int shuffle_run(Shuffle shuffle, size_t index, int most) {
    if (!shuffle_applies(shuffle))
        return most;
    const size_t first = shuffle.first;
    const size_t left =
        index < first ? first - index : shuffle.unit - (index - first) % shuffle.unit;
    return (int)MIN(left, (size_t)most);
}

static int common_divisor(int a, int b) {
    return b == 0 ? a : common_divisor(b, a % b);
}

// The largest size of group whose borders include those of `size` and the multiples of `step`.
static int finer(int size, int step) {
    if (step == 0 || step == WHOLE_ROW)
        step = size;
    const int both = size == WHOLE_ROW ? step : common_divisor(size, step);
    return both % DEPTH_STEP == 0 ? both : HALF_BLOCK;
}

// With scales and offsets in F32, which can stand for those of any other type.
static Layout flatten(Layout layout) {
    layout.scale = SCALE_F32;
    layout.offset = layout.codes == CODES_FP8 ? OFFSET_NONE : OFFSET_ADDED;
    layout.span = layout.zero = layout.divisor = 0;
    return layout;
}

Layout layout_cut(Layout layout, Columns columns) {
    if (layout.codes == CODES_NONE)
        return layout;
    const int step = common_divisor(columns.range.begin,
                                    shuffle_applies(columns.order) ? columns.order.unit : 0);
    if (layout.group != WHOLE_ROW)
        layout.group = finer(layout.group, step);
    if (layout.span != WHOLE_ROW && layout.span > 0)
        layout.span = finer(layout.span, step);
    return layout.span == HALF_BLOCK ? flatten(layout) : layout;
}

// As a LooseRow holds them.
static bool have_same_codes(const Layout *a, const Layout *b) {
    const bool has_indices = codes_are_indices(a->codes) || codes_are_indices(b->codes);
    return a->levels == b->levels && (a->codes == b->codes || !has_indices);
}

// Indices become the codes that they stand for.
static Codes without_indices(Codes codes) {
    return codes_are_indices(codes) ? CODES_4 : codes;
}

static bool have_same_scales(const Layout *a, const Layout *b) {
    return a->scale == b->scale && a->offset == b->offset && a->zero == b->zero &&
           a->divisor == b->divisor && (a->span > 0) == (b->span > 0);
}

Layout layout_join(Layout a, Layout b) {
    if (a.codes == CODES_NONE && layout_is_float(&b, a.type))
        return a;
    if (a.codes == CODES_NONE || b.codes == CODES_NONE ||
        (a.codes == CODES_FP8) != (b.codes == CODES_FP8))
        return float_layout(FLOAT_F32);

    Layout both = have_same_scales(&a, &b) && a.span == b.span ? a : flatten(a);
    both.group = finer(a.group, b.group);
    both.top = MAX(a.top, b.top);
    if (a.codes != b.codes)
        both.codes = MAX(without_indices(a.codes), without_indices(b.codes));
    if (a.levels != b.levels) { // the levels become the codes
        both.codes = both.top < 32 ? CODES_5 : both.top < 64 ? CODES_6 : CODES_8;
        both.levels = NULL;
    }
    return both;
}

// Of the 16 columns from `first` on. They may be put in `space`.
static const uint8_t *half_block_codes(const Layout *from, LooseRow row, int first,
                                       uint8_t space[HALF_BLOCK]) {
    if (!codes_are_indices(from->codes))
        return row.codes + first;
    Octet octets[2];
    memcpy(octets, row.codes + first, sizeof octets);
    const Codebook book = codebook_of(from->codes);
    const uint64_t codes[2] = {octet_codes(book, octets[0]), octet_codes(book, octets[1])};
    return memcpy(space, codes, sizeof codes);
}

static void to_f32(const Layout *from, LooseRow row, int first, int count, float *out) {
    for (int k = first; k < first + count && from->codes == CODES_NONE; k++)
        *out++ = float_load(from->type, row.codes, k);
    for (int k = first; k < first + count && from->codes != CODES_NONE; k += HALF_BLOCK) {
        const Affine affine = layout_affine(from, row.groups[k / from->group]);
        uint8_t space[HALF_BLOCK];
        const uint8_t *codes = half_block_codes(from, row, k, space);
        for (int i = 0; i < HALF_BLOCK; i++)
            *out++ = affine_apply(affine, layout_level(from, codes[i]));
    }
}

static void to_codes(const Layout *from, LooseRow row, int first, int count, const Layout *to,
                     uint8_t *out) {
    const uint8_t *levels = to->levels ? NULL : from->levels;
    for (int k = first; k < first + count; k += HALF_BLOCK) {
        uint8_t space[HALF_BLOCK];
        const uint8_t *codes = half_block_codes(from, row, k, space);
        for (int i = 0; i < HALF_BLOCK; i++)
            *out++ = levels ? levels[codes[i]] : codes[i];
    }
}

// Of the codes, or of the floats.
static size_t item_size(const Layout *layout) {
    return layout->codes == CODES_NONE ? float_size(layout->type) : 1;
}

static uint8_t *repack_codes(const Layout *from, LooseRow row, Columns columns, const Layout *to,
                             uint8_t *space) {
    const bool are_same =
        to->codes == CODES_NONE ? layout_is_float(from, to->type) : have_same_codes(from, to);
    if (are_same && !shuffle_applies(columns.order))
        return row.codes + columns.range.begin * item_size(from);

    uint8_t *out = space;
    for (int k = columns.range.begin, count; k < columns.range.end; k += count) {
        const int first = (int)shuffle_index(columns.order, k);
        count = shuffle_run(columns.order, k, columns.range.end - k);
        if (are_same)
            memcpy(out, row.codes + first * item_size(from), count * item_size(from));
        else if (to->codes == CODES_NONE)
            to_f32(from, row, first, count, (float *)out);
        else
            to_codes(from, row, first, count, to, out);
        out += count * item_size(to);
    }
    return space;
}

static GroupBits *repack_groups(const Layout *from, LooseRow row, Columns columns, const Layout *to,
                                GroupBits *space) {
    const bool are_same = have_same_scales(from, to);
    if (are_same && from->group == to->group && !shuffle_applies(columns.order))
        return row.groups + columns.range.begin / from->group;

    GroupBits *out = space;
    for (int k = columns.range.begin; k < columns.range.end; k += to->group, out++) {
        *out = row.groups[shuffle_index(columns.order, k) / from->group];
        if (!are_same) {
            const Affine affine = layout_affine(from, *out);
            *out = (GroupBits){.scale = float_to_bits(affine.scale),
                               .offset = float_to_bits(affine.offset)};
        }
    }
    return space;
}

LooseRow row_repack(const Layout *from, LooseRow row, Columns columns, const Layout *to,
                    LooseRow space) {
    return (LooseRow){
        repack_codes(from, row, columns, to, space.codes),
        to->codes == CODES_NONE ? NULL : repack_groups(from, row, columns, to, space.groups),
    };
}
