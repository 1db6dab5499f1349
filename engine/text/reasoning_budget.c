#include "engine/text/reasoning_budget.h"

static bool is_in_transition(const ReasoningBudget *budget) {
    return budget->reasoning.phase == REASONING_GOES_ON && reasoning_is_spent(&budget->reasoning) &&
           budget->transited < budget->transition->count;
}

bool reasoning_budget_forces_close(const ReasoningBudget *budget, bool is_stop) {
    const Reasoning *reasoning = &budget->reasoning;
    return reasoning->phase == REASONING_GOES_ON && !is_in_transition(budget) &&
           (reasoning_is_spent(reasoning) || (reasoning->must_answer && is_stop));
}

Token reasoning_budget_choose(const ReasoningBudget *budget, Token sampled) {
    if (is_in_transition(budget))
        return budget->transition->ids[budget->transited];
    const TokenList *opening = budget->opening;
    return budget->unwritten > 0 ? opening->ids[opening->count - budget->unwritten] : sampled;
}

static Str text_of(const ReasoningBudget *budget, Token id) {
    const Str bytes = tokenizer_bytes(budget->tokenizer, id);
    const bool is_skipped = budget->skips_special_tokens && !is_think_tag(bytes) &&
                            tokenizer_is_special(budget->tokenizer, id);
    return is_skipped ? STR("") : bytes;
}

// Without the blank line, if the model has written that itself.
static void begin_opening(ReasoningBudget *budget) {
    budget->unwritten = budget->opening->count;
    while (budget->reasoning.close.has_blank_line && budget->unwritten > 0 &&
           is_line_breaks(text_of(budget, reasoning_budget_choose(budget, -1))))
        budget->unwritten--;
}

bool reasoning_budget_advance(ReasoningBudget *budget, Token written, bool is_forced_close) {
    Reasoning *reasoning = &budget->reasoning;
    if (budget->unwritten > 0) {
        budget->unwritten--;
        return false;
    }
    if (reasoning->phase == REASONING_OVER)
        return true;
    budget->transited += is_in_transition(budget);
    const bool was_thinking = reasoning->phase == REASONING_GOES_ON;
    reasoning_add(reasoning, text_of(budget, written),
                  token_role(written == budget->think_close, is_forced_close));
    if (!was_thinking)
        return reasoning->phase == REASONING_OVER;
    if (reasoning->phase == REASONING_OVER && (is_forced_close || reasoning->must_answer))
        begin_opening(budget);
    return false;
}
