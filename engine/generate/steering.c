#include "engine/generate/steering.h"

static bool is_in_transition(const Steering *steering) {
    return steering->reasoning.phase == REASONING_GOES_ON &&
           reasoning_is_spent(&steering->reasoning) &&
           steering->transited < steering->transition->count;
}

bool steering_forces_close(const Steering *steering, bool is_stop) {
    const Reasoning *reasoning = &steering->reasoning;
    return reasoning->phase == REASONING_GOES_ON && !is_in_transition(steering) &&
           (reasoning_is_spent(reasoning) || (reasoning->must_answer && is_stop));
}

Token steering_choose(const Steering *steering, Token sampled) {
    if (is_in_transition(steering))
        return steering->transition->ids[steering->transited];
    const TokenList *opening = steering->opening;
    return steering->unwritten > 0 ? opening->ids[opening->count - steering->unwritten] : sampled;
}

static Str text_of(const Steering *steering, Token id) {
    const Str bytes = tokenizer_bytes(steering->tokenizer, id);
    const bool is_skipped = steering->skips_special_tokens && !is_think_tag(bytes) &&
                            tokenizer_is_special(steering->tokenizer, id);
    return is_skipped ? STR("") : bytes;
}

// Without the blank line, if the model has written that itself.
static void begin_opening(Steering *steering) {
    steering->unwritten = steering->opening->count;
    while (steering->reasoning.close.has_blank_line && steering->unwritten > 0 &&
           is_line_breaks(text_of(steering, steering_choose(steering, -1))))
        steering->unwritten--;
}

bool steering_advance(Steering *steering, Token written, bool is_forced_close) {
    Reasoning *reasoning = &steering->reasoning;
    if (steering->unwritten > 0) {
        steering->unwritten--;
        return false;
    }
    if (reasoning->phase == REASONING_OVER)
        return true;
    steering->transited += is_in_transition(steering);
    const bool was_thinking = reasoning->phase == REASONING_GOES_ON;
    reasoning_add(reasoning, text_of(steering, written),
                  token_role(written == steering->think_close, is_forced_close));
    if (!was_thinking)
        return reasoning->phase == REASONING_OVER;
    if (reasoning->phase == REASONING_OVER && (is_forced_close || reasoning->must_answer))
        begin_opening(steering);
    return false;
}
