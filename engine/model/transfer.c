#include "engine/model/transfer.h"

#include "engine/model/blocks.h"
#include "engine/model/residency.h"

// Within a replica

// As rope_angles, but without YaRN's factor, which is in the keys already.
static void shift_angles(const AttentionConfig *attention, int positions, float *rotation) {
    for (int j = 0; j < attention->rope_pairs; j++) {
        const double angle = (double)positions * attention->rope_frequencies[j];
        rotation[j] = (float)cos(angle);
        rotation[attention->rope_pairs + j] = (float)sin(angle);
    }
}

static void copy_head(const Cache *cache, const KvCopy *copy, int layer, int head) {
    const AttentionConfig *attention = &cache->config->attention;
    const KvType type = cache->kv_type;
    const int size = attention->head_size;
    const HeadPage from = cache_page(cache, copy->from_page, layer, head);
    const HeadPage to = cache_page(cache, copy->to_page, layer, head);
    float rotation[MAX_HEAD_SIZE];
    shift_angles(attention, copy->shift, rotation);
    for (int i = 0; i < copy->count; i++) {
        const int source = copy->from_token + i, target = copy->to_token + i;
        float row[MAX_HEAD_SIZE];
        kv_read_raw(type, KV_VALUES, from.values, size, source, row);
        kv_write_raw(type, KV_VALUES, to.values, size, target, row);
        if (copy->shift == 0) {
            kv_read_raw(type, KV_KEYS, from.keys, size, source, row);
            kv_write_raw(type, KV_KEYS, to.keys, size, target, row);
        } else {
            kv_load(type, KV_KEYS, from.keys, size, source, row);
            rope_rotate(row, rotation, attention->rope_pairs);
            kv_store(type, KV_KEYS, to.keys, size, target, row);
        }
    }
}

typedef struct {
    const Replica *replica;
    const Copying *copying;
} CopyJob;

static void copy_own_share(const Worker *worker, void *context) {
    const CopyJob *job = context;
    const Copying *copying = job->copying;
    const Cache *cache = &job->replica->caches[worker->group];

    const int heads = cache->config->attention.kv_heads;
    const int units = heads * cache->config->layers_of_kind[LAYER_ATTENTION];
    for (size_t i = 0, dealt = 0; i < copying->kv_count; i++) {
        if (cache_page_team(cache, copying->kv[i].to_page) != worker->team)
            continue;
        for (int unit = 0; unit < units; unit++)
            if ((int)(dealt++ % worker->team_size) == worker->rank)
                copy_head(cache, &copying->kv[i], unit / heads, unit % heads);
    }

    const size_t bytes = cache_slot_bytes(cache, worker->team);
    const size_t begin = bytes * worker->rank / worker->team_size;
    const size_t end = bytes * (worker->rank + 1) / worker->team_size;
    for (size_t i = 0; i < copying->state_count; i++)
        memcpy(cache_slot(cache, worker->team, copying->states[i].to_slot) + begin,
               cache_slot(cache, worker->team, copying->states[i].from_slot) + begin, end - begin);
}

void transfer_copy(const Replica *replica, const Copying *copying) {
    if (copying->kv_count > 0 || copying->state_count > 0)
        pool_run(replica->pool, copy_own_share, &(CopyJob){replica, copying});
}

// To and from the portable order

// Where a part's layers of one kind begin, among the model's.
static int first_layer(const Model *model, int part, LayerKind kind) {
    int count = 0;
    for (int i = 0; i < model->parts[part].group->layers.begin; i++)
        count += model->config.layer_kinds[i] == kind;
    return count;
}

static size_t row_bytes(const Replica *replica) {
    return kv_raw_bytes(replica->caches->kv_type, replica->model->config.attention.head_size);
}

// The MTP head's is the last.
static int stored_layers(const ModelConfig *config) {
    return config->layers_of_kind[LAYER_ATTENTION] - (config->has_mtp && !config->stores_mtp);
}

size_t transfer_token_bytes(const Replica *replica) {
    const ModelConfig *config = &replica->model->config;
    return 2 * row_bytes(replica) * config->attention.kv_heads * stored_layers(config);
}

static void move_row(const Cache *cache, Direction direction, KvHalf half, void *page, int position,
                     char *row) {
    const int size = cache->config->attention.head_size;
    if (direction == TRANSFER_OUT)
        kv_read_raw(cache->kv_type, half, page, size, position % PAGE_TOKENS, row);
    else
        kv_write_raw(cache->kv_type, half, page, size, position % PAGE_TOKENS, row);
}

void transfer_kv(const Replica *replica, Direction direction, const int *pages, Range tokens,
                 char *rows) {
    const Model *model = replica->model;
    const size_t bytes = row_bytes(replica), stride = transfer_token_bytes(replica);
    float zeros[2 * MAX_HEAD_SIZE] = {0};
    if (direction == TRANSFER_IN)
        residency_populate_pages(replica, pages, tokens);
    for (int p = 0; p < model_part_count(model); p++) {
        const Cache *cache = &replica->caches[p];
        const int heads = cache->config->attention.kv_heads;
        for (int unit = 0; unit < heads * cache->config->layers_of_kind[LAYER_ATTENTION]; unit++) {
            const int layer = first_layer(model, p, LAYER_ATTENTION) + unit / heads;
            const int head = model->parts[p].group->slice * heads + unit % heads;
            // A layer that files lack gets zeros, which make worse drafts and the same replies.
            const bool is_stored = layer < stored_layers(&model->config);
            if (!is_stored && direction == TRANSFER_OUT)
                continue;
            char *row = is_stored
                            ? rows + 2 * bytes * (layer * model->config.attention.kv_heads + head)
                            : (char *)zeros;
            for (int at = tokens.begin; at < tokens.end; at++, row += is_stored ? stride : 0) {
                const HeadPage page =
                    cache_page(cache, pages[at / PAGE_TOKENS], unit / heads, unit % heads);
                move_row(cache, direction, KV_KEYS, page.keys, at, row);
                move_row(cache, direction, KV_VALUES, page.values, at, row + bytes);
            }
        }
    }
}

static size_t matrix_floats(const DeltaConfig *delta) {
    return (size_t)delta->value_heads * delta->key_size * delta->value_size;
}

static size_t layer_floats(const DeltaConfig *delta) {
    return matrix_floats(delta) + (size_t)(delta->conv_taps - 1) * delta_qkv_width(delta);
}

size_t transfer_state_bytes(const Replica *replica) {
    const ModelConfig *config = &replica->model->config;
    return layer_floats(&config->delta) * config->layers_of_kind[LAYER_DELTA] * sizeof(float);
}

static void move_floats(Direction direction, float *own, float *portable, size_t count) {
    if (direction == TRANSFER_OUT)
        memcpy(portable, own, count * sizeof *own);
    else
        memcpy(own, portable, count * sizeof *own);
}

// The strip has `width` columns of the whole model's, from `column` on.
static void move_strip(const DeltaConfig *whole, Direction direction, float *strip, int column,
                       size_t width, float *layer) {
    const size_t keys = whole->key_size, values = whole->value_size, head = column / values;
    for (size_t i = 0; i < keys; i++)
        move_floats(direction, strip + i * width,
                    layer + (head * keys + i) * values + column % values, width);
}

// `head` is the whole model's.
static void move_window(const DeltaConfig *whole, Direction direction, float *window, int head,
                        float *layer) {
    const Range channels = delta_head_channels(whole, head);
    for (int tap = 0; tap < whole->conv_taps - 1; tap++)
        move_floats(direction, window + tap * range_size(channels),
                    layer + matrix_floats(whole) + tap * delta_qkv_width(whole) + channels.begin,
                    range_size(channels));
}

// A slice has its share of the heads of each of q, k and v.
static int whole_head(const DeltaConfig *whole, const DeltaConfig *own, int slice, int head) {
    const int kind = MIN(head / own->key_heads, 2);
    const int count = kind == 2 ? own->value_heads : own->key_heads;
    return kind * whole->key_heads + slice * count + head - kind * own->key_heads;
}

void transfer_state(const Replica *replica, Direction direction, int slot, float *floats) {
    const Model *model = replica->model;
    const DeltaConfig *whole = &model->config.delta;
    if (direction == TRANSFER_IN)
        residency_populate_slot(replica, slot);
    for (int p = 0; p < model_part_count(model); p++) {
        const Cache *cache = &replica->caches[p];
        const DeltaConfig *own = &cache->config->delta;
        const int width = delta_strip_width(own), slice = model->parts[p].group->slice;
        for (int i = 0; i < cache->config->layers_of_kind[LAYER_DELTA]; i++) {
            float *layer = floats + (first_layer(model, p, LAYER_DELTA) + i) * layer_floats(whole);
            for (int team = cache->teams.begin; team < cache->teams.end; team++) {
                const CacheHome *home = &cache->homes[team];
                for (int strip = home->strips.begin; strip < home->strips.end; strip++)
                    move_strip(whole, direction, cache_state(cache, team, slot, i, strip),
                               (slice * delta_strips(own) + strip) * width, width, layer);
                for (int head = home->heads.begin; head < home->heads.end; head++)
                    move_window(whole, direction, cache_window(cache, team, slot, i, head),
                                whole_head(whole, own, slice, head), layer);
            }
        }
    }
}
