// The scheduler and the prefix cache, driving a model of hashes: a state is a hash of all the
// tokens so far, and each token's KV records it. So any wrong reuse shows, and costs no arithmetic.
#include "engine/base/random.h"
#include "engine/schedule/scheduler.h"
#include "tests/schedule/in_order.h"
#include "tests/unit.h"

enum {
    PAGE_BYTES = 1,
    SLOT_BYTES = 48, // as in the 35B model
    MAX_LENGTH = 8192,
    MAX_RUNNING = 4,
    MAX_PAGES = 4096,
    MAX_SLOTS = 128,
    TURN_START = 0,
    SEAM = 32,
};

typedef struct {
    Scheduler scheduler;
    struct Entry {
        uint64_t hash;
        Token token;
        int position; // that its key is turned to
    } kv[MAX_PAGES][PAGE_TOKENS];
    uint64_t states[MAX_SLOTS];
    bool is_taken[2][MAX_PAGES]; // by ItemKind
    size_t slack;
    int computed; // tokens, in all
} Machine;

typedef struct {
    Sequence sequence;
    TokenList tokens;
    int pages[MAX_LENGTH / PAGE_TOKENS];
    int final_length;
    bool live;
} Subject;

static void take(const void *context, ItemKind kind, int item) {
    Machine *machine = (Machine *)context;
    assert_false(machine->is_taken[kind][item]);
    machine->is_taken[kind][item] = true;
}

// As if the memory had gone, though a page's is freed only by a trim.
static void discard(const void *context, ItemKind kind, int item) {
    Machine *machine = (Machine *)context;
    assert_true(machine->is_taken[kind][item]);
    machine->is_taken[kind][item] = false;
    if (kind == ITEM_PAGE)
        memset(machine->kv[item], 0, sizeof machine->kv[item]);
    else
        machine->states[item] = 0;
    machine->slack += kind == ITEM_PAGE ? PAGE_BYTES : 0;
}

static size_t slack(const void *machine) {
    return ((const Machine *)machine)->slack;
}

static void trim(const void *context, size_t bytes) {
    Machine *machine = (Machine *)context;
    machine->slack -= MIN(bytes, machine->slack);
}

static const CacheMemory memory = {take, discard, slack, trim};

static Machine *create(size_t slot_bytes, int page_count, size_t idle_bytes, int token_budget) {
    Machine *machine = mem_alloc(1, sizeof *machine);
    const SchedulerOptions options = {
        .page_count = page_count,
        .slot_count = MAX_RUNNING,
        .mapped_pages = page_count + (int)idle_bytes / PAGE_BYTES,
        .mapped_slots = MAX_RUNNING + (slot_bytes > 0 ? (int)(idle_bytes / slot_bytes) : 0),
        .page_bytes = PAGE_BYTES,
        .slot_bytes = slot_bytes,
        .budget = {idle_bytes, page_count * PAGE_BYTES + idle_bytes * 3 / 4, &memory, machine},
        .token_budget = token_budget,
        .turn_start = TURN_START,
        .seam = SEAM,
    };
    assert_true(options.mapped_pages <= MAX_PAGES && options.mapped_slots <= MAX_SLOTS);
    scheduler_init(&machine->scheduler, options);
    return machine;
}

static void destroy(Machine *machine) {
    scheduler_free(&machine->scheduler); // which asserts that no hold has leaked
    free(machine);
}

static void add_random(TokenList *text, uint64_t seed, int count) {
    Random random = {seed};
    for (int i = 0; i < count; i++)
        token_list_push(text, 1 + random_below(&random, 1000));
}

// Takes the tokens.
static void add(Machine *machine, Subject *subject, TokenList tokens, int reply, uint8_t salt,
                bool may_approximate) {
    const int length = (int)tokens.count;
    *subject = (Subject){.tokens = tokens, .final_length = length + reply, .live = true};
    subject->sequence = (Sequence){.tokens = &subject->tokens,
                                   .length = length,
                                   .prompt_count = length,
                                   .reusable = MAX_LENGTH,
                                   .salt = {{salt}},
                                   .may_approximate = may_approximate,
                                   .pages = subject->pages};
    scheduler_add(&machine->scheduler, &subject->sequence);
}

static void finish(Machine *machine, Subject *subject) {
    scheduler_remove(&machine->scheduler, &subject->sequence);
    subject->live = false;
}

static uint64_t advance(uint64_t state, Token token) {
    return random_bits(&(Random){state + token});
}

static struct Entry *entry_at(Machine *machine, const Sequence *sequence, int position) {
    return &machine->kv[sequence->pages[position / PAGE_TOKENS]][position % PAGE_TOKENS];
}

// Checks all that the sequence remembers, and returns its state.
static uint64_t recall(Machine *machine, const Sequence *sequence) {
    const bool is_exact = sequence->computed <= sequence->exact_until;
    assert_true(is_exact || sequence->may_approximate);
    uint64_t state = sequence->salt.bytes[0];
    for (int i = 0; i < sequence->computed; i++) {
        const struct Entry *entry = entry_at(machine, sequence, i);
        state = advance(state, sequence->tokens->ids[i]);
        if (entry->token != sequence->tokens->ids[i] || entry->position != i ||
            (i < sequence->exact_until && entry->hash != state))
            fail_msg("the KV of token %d is another's", i);
    }
    if (sequence->computed == 0 || !tree_needs_state(&machine->scheduler.tree))
        return state;
    if (is_exact)
        assert_int_equal(machine->states[sequence->slot], state);
    else if (sequence->drift == 1 && sequence->grafts_done > 0) // it goes on from the donor's
        assert_int_equal(machine->states[sequence->slot],
                         entry_at(machine, sequence, sequence->computed - 1)->hash);
    return machine->states[sequence->slot];
}

static void compute(Machine *machine, const Assignment *work) {
    const Sequence *sequence = work->sequence;
    const int end = sequence->computed + work->tokens;
    uint64_t state = recall(machine, sequence);
    for (int position = sequence->computed, taken = 0;; position++) {
        if (taken < work->snapshot_count && work->snapshots[taken].position == position &&
            work->snapshots[taken++].slot != NO_SLOT)
            machine->states[work->snapshots[taken - 1].slot] = state;
        if (position == end)
            break;
        const Token token = sequence->tokens->ids[position];
        state = advance(state, token);
        *entry_at(machine, sequence, position) = (struct Entry){state, token, position};
    }
    machine->states[sequence->slot] = state;
    machine->computed += work->tokens;
}

static void copy(Machine *machine, const Copying *copying) {
    for (size_t i = 0; i < copying->kv_count; i++) {
        const KvCopy kv = copying->kv[i];
        for (int t = 0; t < kv.count; t++) {
            struct Entry entry = machine->kv[kv.from_page][kv.from_token + t];
            entry.position += kv.shift;
            machine->kv[kv.to_page][kv.to_token + t] = entry;
        }
    }
    for (size_t i = 0; i < copying->state_count; i++)
        machine->states[copying->states[i].to_slot] = machine->states[copying->states[i].from_slot];
}

// False if there was nothing to do.
static bool step(Machine *machine) {
    Scheduler *scheduler = &machine->scheduler;
    Assignment plan[MAX_RUNNING];
    const int count = plan_in_order(scheduler, plan);
    assert_in_range(scheduler->tree.pages.used, 0, scheduler->options.page_count);
    copy(machine, &scheduler->copying);
    for (int i = 0; i < count; i++)
        compute(machine, &plan[i]);
    for (int i = 0; i < count; i++) {
        Subject *subject = (Subject *)plan[i].sequence;
        scheduler_advance(scheduler, &plan[i]);
        if (subject->sequence.computed < subject->sequence.length)
            continue;
        add_random(&subject->tokens, subject->sequence.length++, 1);
        if (subject->sequence.length == subject->final_length)
            finish(machine, subject);
    }
    return count > 0;
}

static void drain(Machine *machine) {
    while (step(machine))
        continue;
    const Scheduler *scheduler = &machine->scheduler;
    const PrefixTree *tree = &scheduler->tree;
    assert_int_equal(scheduler->running_count + scheduler->waiting_count, 0);
    assert_in_range(budget_spent(tree), 0, scheduler->options.budget.idle_bytes);
    size_t resident = machine->slack;
    for (int i = 0; i < MAX_PAGES; i++)
        resident += machine->is_taken[ITEM_PAGE][i] * tree->pages.item_bytes +
                    machine->is_taken[ITEM_SLOT][i] * tree->slots.item_bytes;
    assert_in_range(resident, 0,
                    scheduler->options.budget.idle_bytes + tree->pages.most_used * PAGE_BYTES +
                        tree->slots.most_used * tree->slots.item_bytes);
}

// A text of random pieces, each a seed and a count. A count of 0 is the start of a message.
#define TEXT(...) text_of((const int[]){__VA_ARGS__, -1})

static TokenList text_of(const int *pieces) {
    TokenList text = {0};
    for (; *pieces >= 0; pieces += 2) {
        if (pieces[1] == 0)
            token_list_push(&text, TURN_START);
        add_random(&text, pieces[0], pieces[1]);
    }
    return text;
}

// Runs it alone, and returns how many of its tokens were computed.
static int cost(Machine *machine, TokenList prompt, bool may_approximate) {
    Subject subject;
    const int before = machine->computed, length = (int)prompt.count;
    add(machine, &subject, prompt, 1, 0, may_approximate);
    drain(machine);
    token_list_free(&subject.tokens);
    const int computed = machine->computed - before;
    assert_int_equal(subject.sequence.reused_exactly + subject.sequence.reused_approximately,
                     length - computed);
    return computed;
}

TEST(a_flood_of_one_off_prompts_does_not_evict_a_hot_system_prompt) {
    for (size_t slot_bytes = 0; slot_bytes <= SLOT_BYTES; slot_bytes += SLOT_BYTES) {
        Machine *machine = create(slot_bytes, 100, 10 * SLOT_BYTES, 2048);
        for (int i = 0; i < 3; i++)
            cost(machine, TEXT(1, 300, 0, 0, 10 + i, 20), false);
        const int before = machine->computed;
        for (int i = 0; i < 500; i++)
            cost(machine, TEXT(100 + i, 1500, 0, 0, 1, 40), false);
        assert_true(machine->computed - before > 500 * 1500);
        assert_int_equal(cost(machine, TEXT(1, 300, 0, 0, 20, 20), false), 20);
        assert_true(cost(machine, TEXT(100, 1500), false) > 1400); // the flood's own have gone
        destroy(machine);
    }
}

TEST(what_was_once_hot_gives_way_to_what_is_now) {
    Machine *machine = create(SLOT_BYTES, 100, 10 * SLOT_BYTES, 2048);
    for (int era = 0; era < 6; era++)
        for (int round = 0; round < 8; round++)
            for (int agent = 0; agent < 3; agent++) {
                const int computed =
                    cost(machine, TEXT(10 * era + agent, 500, 0, 0, 99 + round, 4), false);
                assert_in_range(computed, 4, round < 2 ? 505 : 4);
            }
    destroy(machine);
}

TEST(short_of_memory_snapshots_thin_out_and_the_end_stays) {
    Machine *machine = create(SLOT_BYTES, 200, 5 * SLOT_BYTES + 130, 2048);
    cost(machine, TEXT(1, 8000), false);
    assert_in_range(block_pool_idle_count(&machine->scheduler.tree.slots), 4, 5);
    assert_int_equal(cost(machine, TEXT(1, 8000), false), 1);
    assert_in_range(cost(machine, TEXT(1, 6000, 2, 10), false), 10, 2500);
    destroy(machine);
}

TEST(sequences_that_come_together_compute_their_prefix_once) {
    for (int budget = 100; budget <= 10000; budget *= 10) {
        Machine *machine = create(SLOT_BYTES, 200, 50 * SLOT_BYTES, budget);
        Subject subjects[9];
        for (int i = 0; i < 9; i++)
            add(machine, &subjects[i], TEXT(1, 1500, 10 + i, 50), 1, i == 8, false);
        drain(machine);
        assert_int_equal(machine->computed, 2 * 1500 + 9 * 50); // the last has a salt of its own
        for (int i = 0; i < 9; i++)
            token_list_free(&subjects[i].tokens);
        destroy(machine);
    }
}

TEST(a_cancelled_prompt_keeps_its_progress) {
    Machine *machine = create(SLOT_BYTES, 200, 50 * SLOT_BYTES, 300);
    Subject subject;
    add(machine, &subject, TEXT(1, 2000), 1, 0, false);
    step(machine);
    step(machine);
    finish(machine, &subject);
    assert_int_equal(cost(machine, subject.tokens, false), 2000 - 600);
    destroy(machine);
}

TEST(drafts_do_not_pass_the_place_of_a_snapshot) {
    Machine *machine = create(SLOT_BYTES, 200, 50 * SLOT_BYTES, 2048);
    Subject subject;
    add(machine, &subject, TEXT(1, 5), 2000, 0, false);
    while (subject.sequence.length < 1022)
        step(machine);
    assert_int_equal(scheduler_make_room(&machine->scheduler, &subject.sequence, 5), 2);
    finish(machine, &subject);
    token_list_free(&subject.tokens);
    destroy(machine);
}

TEST(runs_are_grafted_behind_each_edit_and_never_serve_an_exact_request) {
    for (size_t slot_bytes = 0; slot_bytes <= SLOT_BYTES; slot_bytes += SLOT_BYTES) {
        Machine *machine = create(slot_bytes, 200, 70 * SLOT_BYTES, 2048);
#define EDITED(head, middle, tail)                                                                 \
    TEXT(head, head, 1, 900, 0, 0, middle, 10, 2, 700, 0, 0, tail, 50)
        cost(machine, EDITED(20, 3, 4), true);
        assert_int_equal(cost(machine, EDITED(25, 3, 5), true), 25 + SEAM + 50);
        assert_int_equal(cost(machine, EDITED(25, 3, 6), true), 50);
        assert_int_equal(cost(machine, EDITED(12, 7, 8), true), 12 + SEAM + 10 + SEAM + 50);
        assert_true(cost(machine, EDITED(25, 3, 5), false) >= 1662 - SEAM);
        destroy(machine);
    }
}

TEST(a_short_passage_does_not_replace_the_state_of_a_long_text) {
    Machine *machine = create(SLOT_BYTES, 200, 70 * SLOT_BYTES, 2048);
    cost(machine, TEXT(1, 400, 0, 0, 2, 50), false);
    assert_int_equal(cost(machine, TEXT(3, 2000, 1, 400, 0, 0, 2, 50), true), 2451);
    destroy(machine);
}

// Another's text with a cut, a changed stretch or a new end, or a new one.
static TokenList mutate(Random *random, const TokenList *source) {
    TokenList text = {0};
    const int count = MIN((int)source->count, 2000), cut = random_below(random, count + 1);
    for (int i = 0; i < (random_below(random, 3) > 0 ? cut : count); i++)
        token_list_push(&text, source->ids[i]);
    add_random(&text, random_below(random, 20), 1 + random_below(random, 300));
    for (int i = cut, end = random_below(random, 2) * count; i < end; i++)
        token_list_push(&text, source->ids[i]);
    token_list_push(&text, TURN_START);
    return text;
}

TEST(random_edits_cancellations_and_evictions_never_mix_texts_up) {
    uint64_t exact = 0, approximate = 0, preemptions = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        Random random = {seed};
        Machine *machine = create(seed % 3 ? SLOT_BYTES : 0, 75 + random_below(&random, 60),
                                  random_below(&random, 1500), 30 + random_below(&random, 900));
        Subject subjects[8] = {0};
        for (int turn = 0; turn < 600; turn++) {
            Subject *subject = &subjects[random_below(&random, COUNT_OF(subjects))];
            if (!subject->live) {
                const TokenList text = mutate(&random, &subjects[random_below(&random, 8)].tokens);
                token_list_free(&subject->tokens);
                add(machine, subject, text, 1 + random_below(&random, 40),
                    random_below(&random, 8) == 0, random_below(&random, 3) == 0);
            } else if (random_below(&random, 12) == 0) {
                finish(machine, subject);
            }
            step(machine);
        }
        drain(machine);
        exact += machine->scheduler.exact_tokens;
        approximate += machine->scheduler.approximate_tokens;
        preemptions += machine->scheduler.preemptions;
        for (size_t i = 0; i < COUNT_OF(subjects); i++)
            token_list_free(&subjects[i].tokens);
        destroy(machine);
    }
    assert_true(exact > 100000 && approximate > 10000 && preemptions > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_flood_of_one_off_prompts_does_not_evict_a_hot_system_prompt),
        cmocka_unit_test(what_was_once_hot_gives_way_to_what_is_now),
        cmocka_unit_test(short_of_memory_snapshots_thin_out_and_the_end_stays),
        cmocka_unit_test(sequences_that_come_together_compute_their_prefix_once),
        cmocka_unit_test(a_cancelled_prompt_keeps_its_progress),
        cmocka_unit_test(drafts_do_not_pass_the_place_of_a_snapshot),
        cmocka_unit_test(runs_are_grafted_behind_each_edit_and_never_serve_an_exact_request),
        cmocka_unit_test(a_short_passage_does_not_replace_the_state_of_a_long_text),
        cmocka_unit_test(random_edits_cancellations_and_evictions_never_mix_texts_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
