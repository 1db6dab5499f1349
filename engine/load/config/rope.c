#include "engine/load/config/rope.h"

#include <math.h>
#include <string.h>

#include "engine/load/config/family.h"

static double yarn_magnitude(double factor, double weight) {
    return 1 + 0.1 * weight * log(factor);
}

// Slow pairs are slowed by `factor`, fast ones are kept, and those between are blended.
static void apply_yarn(Fields *rope, double theta, ModelConfig *config) {
    AttentionConfig *attention = &config->attention;
    const int original =
        field_count(rope, "original_max_position_embeddings", config->max_positions, MAX_POSITIONS);
    const double factor =
        field_number(rope, "factor", (double)config->max_positions / original, 1, 1e4);

    // The pairs that turn beta_fast and beta_slow times in the original context.
    const double pairs_per_log = attention->rope_pairs / log(theta), turns = original / (2 * M_PI);
    double low = pairs_per_log * log(turns / field_number(rope, "beta_fast", 32, 1e-3, 1e6));
    double high = pairs_per_log * log(turns / field_number(rope, "beta_slow", 1, 1e-3, 1e6));
    if (field_flag(rope, "truncate", true)) {
        low = floor(low);
        high = ceil(high);
    }
    low = fmax(low, 0);
    high = fmin(high, 2 * attention->rope_pairs - 1);
    for (int j = 0; j < attention->rope_pairs; j++) {
        const double slowed = fmax(0, fmin((j - low) / (high == low ? 1e-3 : high - low), 1));
        attention->rope_frequencies[j] *= (float)(1 - slowed + slowed / factor);
    }

    const double mscale = field_number(rope, "mscale", 0, 0, 100);
    const double mscale_all = field_number(rope, "mscale_all_dim", 0, 0, 100);
    const double scale = mscale > 0 && mscale_all > 0
                             ? yarn_magnitude(factor, mscale) / yarn_magnitude(factor, mscale_all)
                             : yarn_magnitude(factor, 1);
    attention->rope_scale = (float)field_number(rope, "attention_factor", scale, 1e-3, 1e3);
    config->max_positions =
        (int)fmin(fmax(config->max_positions, original * factor), MAX_POSITIONS);
}

static void read_sections(Fields *rope, AttentionConfig *attention) {
    const Json *sections = field(rope, "mrope_section"), *item = json_first(sections);
    for (int axis = 0; axis < 3; axis++, item = json_next(item)) {
        int64_t pairs = axis < 2 ? 11 : 10;
        if (sections && !(json_to_int64(item, &pairs) && pairs >= 0 && pairs <= MAX_HEAD_SIZE))
            fields_fail(rope, STATUS_INVALID, "mrope_section must be three counts of pairs");
        attention->rope_sections[axis] = (int)pairs;
    }
}

// Configs from before transformers 5 have rope_scaling, and keep the rest at the top. An override
// in either spelling comes before the config's own, in either.
static Fields gather(const Fields *text_config, const Json *patch) {
    const Fields levels[] = {
        {.objects = {json_get(patch, "text_config")}}, {.objects = {patch}}, *text_config};
    Fields rope = {.error = text_config->error};
    const Json **next = rope.objects;
    for (const Fields *level = levels; level < levels + COUNT_OF(levels); level++) {
        *next++ = field(level, "rope_scaling");
        *next++ = field(level, "rope_parameters");
        *next++ = level->objects[0];
    }
    return rope;
}

// The first object that has one decides, and `type` is the older name.
static const char *read_type(Fields *rope) {
    const Json *const *object = rope->objects, *const *last = object + COUNT_OF(rope->objects) - 1;
    while (object < last && !json_get(*object, "type") && !json_get(*object, "rope_type"))
        object++;
    return field_text(rope, json_get(*object, "type") ? "type" : "rope_type", "default");
}

void rope_read(Fields *text_config, const Json *patch, ModelConfig *config) {
    if (text_config->status != STATUS_OK)
        return;
    Fields rope = gather(text_config, patch);
    AttentionConfig *attention = &config->attention;
    const double theta = field_number(&rope, "rope_theta", 10000, 2, 1e12);
    const double usual_part = config->family->partial_rotary;
    const double part =
        usual_part > 0 ? field_number(&rope, "partial_rotary_factor", usual_part, 0, 1) : 1;
    const int turning = (int)(attention->head_size * part);
    if (turning < 2 || turning % 2 != 0)
        fields_fail(&rope, STATUS_INVALID,
                    "partial_rotary_factor turns %d values of a head; it must turn whole pairs",
                    turning);

    attention->rope_pairs = turning / 2;
    attention->rope_scale = 1;
    for (int j = 0; j < attention->rope_pairs; j++)
        attention->rope_frequencies[j] = 1 / powf((float)theta, (float)(2 * j) / (float)turning);

    read_sections(&rope, attention);

    const char *type = read_type(&rope);
    if (strcmp(type, "yarn") == 0)
        apply_yarn(&rope, theta, config);
    else if (strcmp(type, "default") != 0)
        fields_fail(&rope, STATUS_UNSUPPORTED,
                    "the RoPE type \"%.40s\" is not implemented; use a model with default or yarn",
                    type);
    text_config->status = rope.status;
}
