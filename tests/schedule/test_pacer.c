// The pacer on made-up machines, with a fake clock.
#include "engine/base/random.h"
#include "engine/schedule/pacer.h"
#include "engine/schedule/prefill_policy.h"
#include "tests/schedule/machines.h"
#include "tests/unit.h"

enum {
    MAX_TOKENS = 1 << 17,
    MAX_CLIENTS = 2000,
    ENDLESS = 20000,
};

typedef struct {
    Sequence sequence;
    int reply_tokens;
    double arrived, first_token, last_token, longest_gap; // first_token is 0 until it has one
    int largest_chunk;
    bool is_done;
} Client;

typedef struct {
    const Machine *machine;
    Scheduler scheduler;
    Pacer pacer;
    double now, noise;
    Random random;
    Client clients[MAX_CLIENTS];
    int count, arrived;
    int most_paused;
} World;

static Token text[MAX_TOKENS];
static const TokenList tokens = {.ids = text};

// With no prefix cache. Zeroed options are the defaults.
static World *create(const Machine *machine, SchedulerOptions options, double gap) {
    World *world = mem_alloc(1, sizeof *world);
    world->machine = machine;
    options.slot_count = options.mapped_slots = options.slot_count ? options.slot_count : 32;
    options.page_count = options.mapped_pages = options.page_count ? options.page_count : 1 << 14;
    options.token_budget = options.token_budget ? options.token_budget : 2048;
    options.page_bytes = 1;
    options.budget.pool_bytes = options.page_count;
    scheduler_init(&world->scheduler, options);
    const Geometry geometry = machine_geometry(machine);
    pacer_init(&world->pacer, &world->scheduler, &geometry, gap);
    return world;
}

static void destroy(World *world) {
    for (Client *client = world->clients; client < world->clients + world->count; client++) {
        if (client < world->clients + world->arrived && !client->is_done)
            scheduler_remove(&world->scheduler, &client->sequence);
        free(client->sequence.pages);
    }
    pacer_free(&world->pacer);
    scheduler_free(&world->scheduler);
    free(world);
}

// In order of time.
static Client *expect_client(World *world, double time, int prompt, int reply) {
    assert_true(world->count < MAX_CLIENTS);
    Client *client = &world->clients[world->count++];
    *client = (Client){.reply_tokens = reply, .arrived = time};
    client->sequence =
        (Sequence){&tokens, prompt, prompt, .reusable = prompt + reply,
                   .pages = mem_alloc(CEIL_DIV(prompt + reply, PAGE_TOKENS), sizeof(int))};
    return client;
}

static void advance(World *world, const Assignment *work) {
    Sequence *sequence = work->sequence;
    Client *client = (Client *)sequence;
    client->largest_chunk = MAX(client->largest_chunk, work->tokens);
    scheduler_advance(&world->scheduler, work);
    if (sequence->computed < sequence->length)
        return;
    if (client->first_token == 0)
        client->first_token = world->now;
    else
        client->longest_gap = fmax(client->longest_gap, world->now - client->last_token);
    client->last_token = world->now;
    client->is_done = ++sequence->length == sequence->prompt_count + client->reply_tokens;
    if (client->is_done)
        scheduler_remove(&world->scheduler, sequence);
}

static double time_turn(World *world, const Pass *pass, Range blocks) {
    const Machine *machine = world->machine;
    const int replies = pass->plan.tokens - (int)pass->load.rows;
    double seconds = replies > 0 ? machine->decode + (replies - 1) * machine->decode_each : 0;
    const int pieces = pass->mixer_pieces;
    for (int i = blocks.begin; i < blocks.end && pass->load.rows > 0; i++) {
        const bool is_mixer = i < pass->layer_blocks && i % (pieces + 1) < pieces;
        const int block = 2 * (i / (pieces + 1)) + !is_mixer;
        seconds += machine_block(machine, pass->load, block) / (is_mixer ? pieces : 1);
    }
    return seconds * (1 + world->noise * (2 * random_unit(&world->random) - 1));
}

// Does what the step loop does. False if there is nothing to do, now or later.
static bool take_turn(World *world) {
    while (world->arrived < world->count && world->clients[world->arrived].arrived <= world->now)
        scheduler_add(&world->scheduler, &world->clients[world->arrived++].sequence);
    Pass *pass = pacer_choose(&world->pacer, world->now);
    if (!pass) {
        if (world->arrived < world->count)
            world->now = world->clients[world->arrived].arrived;
        return world->arrived < world->count;
    }
    assert_in_range(pass->plan.tokens, 1, world->scheduler.options.token_budget);
    pass->mixer_pieces = MAX(1, pass->plan.tokens / 64);
    pass->layer_blocks = (pass->mixer_pieces + 1) * world->machine->layers;
    pass->head_blocks = pass->has_replies || pass->load.scored > 0;
    const Range blocks = pacer_blocks(&world->pacer, pass, world->now);
    const double seconds = time_turn(world, pass, blocks);
    world->now += seconds;
    if (pacer_record(&world->pacer, pass, blocks, seconds, world->now)) {
        for (int i = 0; i < pass->plan.count; i++)
            advance(world, &pass->plan.assignments[i]);
        pacer_end(pass);
    }
    int paused = 0;
    for (int i = 0; i < MAX_PASSES; i++)
        paused += world->pacer.passes[i].blocks_done > 0;
    world->most_paused = MAX(world->most_paused, paused);
    return true;
}

static void run_until_done(World *world, const Client *client) {
    while (!client->is_done)
        assert_true(take_turn(world));
}

static double latency(const Client *client) {
    return client->last_token - client->arrived;
}

static double time_alone(const Machine *machine, int prompt) {
    World *world = create(machine, (SchedulerOptions){0}, 0);
    const Client *client = expect_client(world, 0, prompt, 1);
    run_until_done(world, client);
    const double seconds = latency(client);
    destroy(world);
    return seconds;
}

#define assert_below(value, limit)                                                                 \
    assert_in_range(llround(1e6 * (value)), 0, llround(1e6 * (limit)))

TEST(a_prompt_alone_keeps_its_large_chunks) {
    const Machine *machines[] = {&two_cores, &xeon};
    for (size_t i = 0; i < COUNT_OF(machines); i++) {
        double whole = machine_block(machines[i], (Load){0}, INT32_MAX);
        for (int block = 0; block < 2 * machines[i]->layers; block++)
            whole += machine_block(machines[i], load_of(0, 2048), block) +
                     machine_block(machines[i], load_of(2048, 1952), block);
        assert_below(time_alone(machines[i], 4000), whole + 1e-6);
    }
}

TEST(a_stream_flows_and_a_short_request_passes_while_a_long_prompt_is_read) {
    const double alone = time_alone(&two_cores, 4000);
    for (uint64_t seed = 0; seed < 20; seed++) {
        World *world = create(&two_cores, (SchedulerOptions){0}, 0);
        world->random.state = seed;
        world->noise = 0.05;
        const Client *stream = expect_client(world, 0, 10, ENDLESS);
        const Client *reader = expect_client(world, 2, 4000, 1);
        const Client *brief = expect_client(world, 2.1 + alone * (double)seed / 25, 16, 8);
        run_until_done(world, reader);
        assert_true(brief->is_done);
        assert_below(stream->longest_gap, alone / 20);
        assert_below(latency(brief), alone / 10);
        assert_below(latency(reader), 1.25 * alone);
        destroy(world);
    }
}

TEST(a_chosen_gap_is_kept_as_the_context_grows) {
    const struct {
        const Machine *machine;
        double gap;
    } cases[] = {{&two_cores, 0.3}, {&two_cores, 3}, {&xeon, 0.03}, {&xeon, 0.5}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        World *world = create(cases[i].machine, (SchedulerOptions){0}, cases[i].gap);
        const Client *stream = expect_client(world, 0, 300, ENDLESS);
        run_until_done(world, expect_client(world, 3, 60000, 1));
        assert_false(stream->is_done);
        assert_below(stream->longest_gap, 1.05 * cases[i].gap);
        assert_below(cases[i].gap / 2, stream->longest_gap);
        destroy(world);
    }
}

TEST(a_gap_that_cannot_be_kept_leaves_prompts_their_share) {
    World *world = create(&two_cores, (SchedulerOptions){0}, 1e-6);
    expect_client(world, 0, 10, ENDLESS);
    const Client *reader = expect_client(world, 2, 4000, 1);
    run_until_done(world, reader);
    assert_below(latency(reader), 4 * time_alone(&two_cores, 4000));
    destroy(world);
}

TEST(a_newcomer_waits_for_a_block_and_each_shorter_prompt_passes) {
    World *world = create(&two_cores, (SchedulerOptions){0}, 0);
    const Client *longest = expect_client(world, 0, 8000, 1);
    const Client *middle = expect_client(world, 1, 1500, 1);
    const Client *shorter = expect_client(world, 2, 300, 1);
    const Client *shortest = expect_client(world, 2.6, 5, 1);
    run_until_done(world, longest);
    assert_int_equal(longest->largest_chunk, 2048);
    assert_int_equal(world->most_paused, 3);
    assert_true(shortest->last_token < shorter->last_token);
    assert_true(shorter->last_token < middle->last_token && middle->is_done);
    assert_below(latency(shortest), 1);
    destroy(world);
}

TEST(prompts_of_one_size_share_chunks_and_keep_their_order) {
    World *world = create(&two_cores, (SchedulerOptions){0}, 0);
    for (int i = 0; i < 16; i++)
        expect_client(world, 0, 256 - i, 1);
    run_until_done(world, &world->clients[15]);
    for (int i = 1; i < 16; i++)
        assert_true(world->clients[i - 1].last_token <= world->clients[i].last_token);
    assert_below(world->now, 1.02 * time_alone(&two_cores, 16 * 256));
    destroy(world);
}

TEST(the_flags_of_vllm_bound_chunks_and_set_the_order) {
    World *world = create(&xeon, (SchedulerOptions){.token_budget = 500, .longest_chunk = 200}, 0);
    Client *brief = expect_client(world, 0, 10, 1), *urgent = expect_client(world, 0, 5000, 1);
    urgent->sequence.priority = -1;
    run_until_done(world, urgent);
    assert_int_equal(urgent->largest_chunk, 200);
    assert_true(brief->is_done); // in the rest of the budget
    destroy(world);

    world = create(&xeon, (SchedulerOptions){0}, 0);
    urgent = expect_client(world, 0, 8192, 1);
    urgent->sequence.priority = -1;
    brief = expect_client(world, 0.1, 10, 1);
    run_until_done(world, brief);
    assert_true(urgent->is_done && urgent->last_token < brief->last_token);
    destroy(world);
}

TEST(long_prompts_in_the_queue_leave_a_slot_for_a_short_one) {
    World *world = create(&two_cores, (SchedulerOptions){.slot_count = 2}, 0);
    for (int i = 0; i < 5; i++)
        expect_client(world, 0, 8000, 1);
    const Client *brief = expect_client(world, 3, 16, 4);
    run_until_done(world, brief);
    assert_below(latency(brief), 2);
    run_until_done(world, &world->clients[4]);
    destroy(world);
}

TEST(endless_short_prompts_leave_a_long_one_its_slot_and_half_of_the_time) {
    const double alone = time_alone(&xeon, 30000);
    for (int slots = 1; slots <= 32; slots *= 32) {
        World *world = create(&xeon, (SchedulerOptions){.slot_count = slots}, 0);
        const Client *reader = expect_client(world, 0, 30000, 1);
        while (world->count < MAX_CLIENTS)
            expect_client(world, 0, 200, 1);
        run_until_done(world, reader);
        assert_true(world->clients[1].is_done);
        assert_below(latency(reader), 2.3 * alone);
        run_until_done(world, &world->clients[MAX_CLIENTS - 1]);
        destroy(world);
    }
}

TEST(a_stalled_reply_keeps_its_slot_until_another_needs_it) {
    World *world = create(&xeon, (SchedulerOptions){.slot_count = 1}, 0);
    Client *idle = expect_client(world, 0, 10, 100);
    while (idle->sequence.length < 50)
        take_turn(world);
    scheduler_stall(&world->scheduler, &idle->sequence, true);
    assert_false(take_turn(world));
    assert_true(idle->sequence.running);

    run_until_done(world, expect_client(world, world->now, 10, 10));
    assert_false(take_turn(world));
    assert_true(!idle->sequence.running && idle->sequence.length == 50);
    scheduler_stall(&world->scheduler, &idle->sequence, false);
    run_until_done(world, idle);
    destroy(world);
}

// Chats, documents and a few books, at random times.
static void expect_mixture(World *world, int count, double rate) {
    Random *random = &world->random;
    double time = 0;
    for (int i = 0; i < count; i++) {
        time -= log(1 - random_unit(random)) / rate;
        const int kind = random_below(random, 100);
        const int prompt = kind < 70   ? 5 + random_below(random, 300)
                           : kind < 97 ? 500 + random_below(random, 4000)
                                       : 10000 + random_below(random, 30000);
        expect_client(world, time, prompt, 1 + random_below(random, 200));
    }
}

// The mean request takes about 0.7 seconds of the machine, so the second rate overloads it.
TEST(no_request_starves_among_mixed_arrivals_on_the_xeon) {
    for (uint64_t seed = 0; seed < 12; seed++) {
        const bool is_overloaded = seed % 2, lacks_pages = seed % 3 == 2;
        World *world = create(&xeon, (SchedulerOptions){.page_count = lacks_pages ? 700 : 0}, 0);
        world->random.state = seed;
        world->noise = 0.2;
        expect_mixture(world, 400, is_overloaded ? 4 : 0.7);
        while (take_turn(world))
            continue;

        // The yardstick serves them one by one as they came, with nothing shared. Prompts have
        // half of the time at least, and the oldest has half of that.
        double served = 0;
        int chats = 0, late_chats = 0;
        for (const Client *client = world->clients; client < world->clients + 400; client++) {
            const int prompt = client->sequence.prompt_count;
            served = fmax(served, client->arrived) + time_alone(&xeon, prompt) +
                     client->reply_tokens * xeon.decode;
            assert_true(client->is_done);
            assert_below(client->first_token - client->arrived, 4 * (served - client->arrived) + 1);
            if (!lacks_pages)
                assert_below(client->longest_gap, 1);
            chats += prompt < 305;
            late_chats += prompt < 305 && client->first_token - client->arrived > 1;
        }
        if (!lacks_pages && !is_overloaded)
            assert_in_range(late_chats, 0, chats / 20);
        assert_int_equal(world->scheduler.tree.pages.used, 0);
        destroy(world);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prompt_alone_keeps_its_large_chunks),
        cmocka_unit_test(a_stream_flows_and_a_short_request_passes_while_a_long_prompt_is_read),
        cmocka_unit_test(a_chosen_gap_is_kept_as_the_context_grows),
        cmocka_unit_test(a_gap_that_cannot_be_kept_leaves_prompts_their_share),
        cmocka_unit_test(a_newcomer_waits_for_a_block_and_each_shorter_prompt_passes),
        cmocka_unit_test(prompts_of_one_size_share_chunks_and_keep_their_order),
        cmocka_unit_test(the_flags_of_vllm_bound_chunks_and_set_the_order),
        cmocka_unit_test(long_prompts_in_the_queue_leave_a_slot_for_a_short_one),
        cmocka_unit_test(endless_short_prompts_leave_a_long_one_its_slot_and_half_of_the_time),
        cmocka_unit_test(a_stalled_reply_keeps_its_slot_until_another_needs_it),
        cmocka_unit_test(no_request_starves_among_mixed_arrivals_on_the_xeon),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
