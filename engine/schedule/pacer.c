#include "engine/schedule/pacer.h"

#include <assert.h>
#include <math.h>

#include "engine/schedule/prefill_policy.h"

// Unless a gap is chosen, it is this many steps of one reply, which then takes a tenth of the time.
#define GAP_STEPS 10
#define GAP_STRETCH 1.5 // and it may be this much longer, to spare a large chunk
#define SHORTEST_GAP 0.1
#define LONGEST_GAP 2.0 // and the longest that should run without a pause, even alone

#define TURN_SECONDS 0.025 // blocks that are shorter share a parallel region
#define MARGIN 1.1         // on predictions
#define DEBT_GAPS 8        // beyond this debt, the oldest prompt has half of the prompts' time

// The share of a chunk's time that may go to reading the weights: at no loss, and to keep the gap.
#define SLIGHT_SHARE 0.05
#define LARGEST_SHARE 0.5

enum {
    FEW_TOKENS = 8, // take little longer than a decode step, and are never paused
    SMALLEST_CHUNK = 16,
    JOIN_FACTOR = 4,     // a prompt shares a pass with those that have a quarter of its tokens
    HURRIED_TOKENS = 16, // tokens that come at full speed, after a prompt that has passed another
};

void pacer_init(Pacer *pacer, Scheduler *scheduler, const Geometry *geometry, double gap) {
    *pacer = (Pacer){.scheduler = scheduler, .chosen_gap = gap, .fewest_replies = INT32_MAX};
    costs_init(&pacer->costs, geometry);
    for (int i = 0; i < MAX_PASSES; i++)
        step_plan_init(&pacer->passes[i].plan, scheduler);
}

void pacer_free(Pacer *pacer) {
    for (int i = 0; i < MAX_PASSES; i++)
        step_plan_free(&pacer->passes[i].plan);
}

// Times

// Prompts always get half of the time.
double pacer_gap(const Pacer *pacer) {
    const double usual =
        fmax(SHORTEST_GAP, fmin(GAP_STEPS * pacer->lone_decode.median, LONGEST_GAP));
    return fmax(pacer->chosen_gap > 0 ? pacer->chosen_gap : usual, 2 * pacer->decode.median);
}

// What a gap has for prompts.
static double room_in_gap(const Pacer *pacer) {
    return pacer_gap(pacer) - pacer->decode.median;
}

double pacer_slack(const Pacer *pacer, double now) {
    return pacer->replies > 0 ? pacer->gap_start + room_in_gap(pacer) - now : INFINITY;
}

static double debt_limit(const Pacer *pacer) {
    return DEBT_GAPS * fmin(pacer_gap(pacer), LONGEST_GAP);
}

static bool may_pass(const Pacer *pacer) {
    return pacer->debt <= debt_limit(pacer);
}

static double predict_pass(const Pacer *pacer, Load load) {
    const Effort effort = costs_whole_pass(&pacer->costs, load);
    return MARGIN * costs_seconds(&pacer->costs, &effort);
}

static int count_blocks(const Pass *pass) {
    return pass->layer_blocks + pass->head_blocks;
}

// The later rows of a chunk attend to its earlier ones too.
static Load load_at_piece(const Pass *pass, int piece) {
    Load load = pass->load;
    const double own = fmin(load.pairs, load.rows * load.rows / 2);
    load.pairs += own * ((2.0 * piece + 1) / pass->mixer_pieces - 1);
    return load;
}

// A pipeline goes through the layers several times, each with a part of the rows.
static Effort count_effort(const Pacer *pacer, const Pass *pass, Range blocks) {
    const Costs *costs = &pacer->costs;
    const int layers = costs->geometry.layer_count, pieces = pass->mixer_pieces;
    const double share = (double)layers * (pieces + 1) / pass->layer_blocks;
    Effort effort = {0};
    for (int i = blocks.begin; i < blocks.end; i++) {
        const int layer = i / (pieces + 1) % layers, piece = i % (pieces + 1);
        if (i >= pass->layer_blocks)
            costs_add_head(costs, pass->load.scored / pass->head_blocks, &effort);
        else if (piece == pieces)
            costs_add_block(costs, pass->load, 2 * layer + 1, share, &effort);
        else
            costs_add_block(costs, load_at_piece(pass, piece), 2 * layer, share / pieces, &effort);
    }
    return effort;
}

static double predict_blocks(const Pacer *pacer, const Pass *pass, int begin, int end) {
    const Effort effort = count_effort(pacer, pass, (Range){begin, end});
    return MARGIN * costs_seconds(&pacer->costs, &effort);
}

double pacer_seconds_left(const Pacer *pacer, const Pass *pass) {
    return predict_blocks(pacer, pass, pass->blocks_done, count_blocks(pass));
}

// Chunks

// Halves the budget, so that noise seldom changes a chunk.
static int size_chunk(const Pacer *pacer, int position) {
    const double room = pacer->replies > 0 ? room_in_gap(pacer) : INFINITY;
    const double most = pacer->chosen_gap > 0 ? room : GAP_STRETCH * room;
    int tokens = pacer->scheduler->options.token_budget;
    for (; tokens / 2 >= SMALLEST_CHUNK; tokens /= 2) {
        const double block = MARGIN * costs_longest_block(&pacer->costs, load_of(position, tokens));
        if (block <= fmin(room, LONGEST_GAP) ||
            costs_fixed_share(&pacer->costs, load_of(position, tokens / 2)) >
                (block > most ? LARGEST_SHARE : SLIGHT_SHARE))
            break;
    }
    return tokens;
}

// With the sequence's next tokens too.
static Load add_load(Load load, const Sequence *sequence, int tokens) {
    const Load more = load_of(sequence->length - sequence_left(sequence), tokens);
    const bool is_scored = sequence->reusable < sequence->prompt_count - 1;
    return (Load){load.rows + more.rows, load.pairs + more.pairs,
                  load.scored + (is_scored ? tokens : tokens == sequence_left(sequence))};
}

// How many of its tokens could join those of the pass.
static int offer(const Pacer *pacer, const Pass *pass, const Sequence *sequence) {
    const int left = sequence_left(sequence);
    const int room = size_chunk(pacer, sequence->length - left) - pass->plan.tokens;
    return MIN(MIN(left, room), pacer->scheduler->options.longest_chunk);
}

// Those in a pass all wait for its end, so a long prompt does not join a short one.
static bool may_join(const Pacer *pacer, const Pass *pass, const Sequence *sequence, int tokens) {
    return tokens > 0 &&
           (pass->plan.tokens == 0 || tokens <= JOIN_FACTOR * pass->plan.tokens ||
            predict_pass(pacer, add_load(pass->load, sequence, tokens)) <= TURN_SECONDS);
}

static int count_paused(const Pacer *pacer) {
    int count = 0;
    for (int i = 0; i < MAX_PASSES; i++)
        count += pacer->passes[i].blocks_done > 0;
    return count;
}

// Up to the first prompt that is paused, or that does not belong in the pass.
static void plan_prompts(Pacer *pacer, Pass *pass, double seconds) {
    Scheduler *scheduler = pacer->scheduler;
    for (bool may_admit = true;;) {
        const Prompts prompts = prefill_candidates(scheduler, may_admit);
        Sequence *next = prefill_choose(prompts, may_pass(pacer));
        if (!next || next->paused)
            return;
        const int tokens = offer(pacer, pass, next);
        if (!may_join(pacer, pass, next, tokens) ||
            predict_pass(pacer, add_load(pass->load, next, tokens)) > seconds)
            return;
        if (!next->running) {
            may_admit = scheduler_admit(scheduler, next);
            prompts.oldest->overtaken += may_admit && !prompts.oldest->running;
            if (!may_admit || next->loading)
                continue;
        }
        // The cache may have more of it, or less, than was expected.
        const int planned =
            scheduler_assign(scheduler, &pass->plan, next, MAX(offer(pacer, pass, next), 1));
        pass->load = add_load(pass->load, next, planned);
    }
}

// Turns

static Pass *find_pass(Pacer *pacer, const Sequence *sequence) {
    for (Pass *pass = pacer->passes; pass < pacer->passes + MAX_PASSES; pass++)
        for (int i = 0; i < pass->plan.count; i++)
            if (pass->plan.assignments[i].sequence == sequence)
                return pass;
    return NULL;
}

static Pass *add_replies(Pacer *pacer, Pass *pass) {
    scheduler_assign_replies(pacer->scheduler, &pass->plan);
    pass->has_replies = pacer->replies > 0;
    pass->is_whole = true;
    return pass->plan.count > 0 ? pass : NULL;
}

// A short request would gain little by passing if its answer then came a gap at a time.
static bool has_hurried_reply(const Pacer *pacer, const Sequence *oldest) {
    const Sequence *sequence;
    TAILQ_FOREACH (sequence, &pacer->scheduler->running, link)
        if (sequence_decodes(sequence) && sequence->arrival > oldest->arrival &&
            sequence->priority <= oldest->priority &&
            sequence->length - sequence->prompt_count < HURRIED_TOKENS)
            return true;
    return false;
}

static bool are_replies_due(const Pacer *pacer, double next_block, double now) {
    return pacer->has_read && next_block > pacer_slack(pacer, now);
}

static Pass *resume(Pacer *pacer, const Sequence *paused, Pass *unused, double now) {
    Pass *pass = find_pass(pacer, paused);
    const double block = predict_blocks(pacer, pass, pass->blocks_done, pass->blocks_done + 1);
    return are_replies_due(pacer, block, now) ? add_replies(pacer, unused) : pass;
}

// NULL if no prompt can begin one.
static Pass *begin_prompts(Pacer *pacer, Pass *pass, const Sequence *first, double now) {
    const Load load = add_load((Load){0}, first, offer(pacer, pass, first));
    if (are_replies_due(pacer, MARGIN * costs_longest_block(&pacer->costs, load), now))
        return add_replies(pacer, pass);

    const int paused = count_paused(pacer);
    const double slack = fmin(pacer_slack(pacer, now), LONGEST_GAP);
    const bool is_short = sequence_left(first) <= pacer->scheduler->options.token_budget / 4;
    const bool may_pause = paused < MAX_PASSES - (is_short ? 1 : 2); // one is kept for such
    plan_prompts(pacer, pass, may_pause ? INFINITY : slack);
    if (pass->plan.count == 0)
        return NULL;
    const int tokens = pass->plan.tokens;
    pass->is_whole = !may_pause || tokens <= FEW_TOKENS;
    const bool fits = tokens + pacer->replies <= pacer->scheduler->options.token_budget &&
                      (pass->is_whole || predict_pass(pacer, pass->load) <= slack);
    return pacer->replies > 0 && fits && (tokens > 0 || paused == 0) ? add_replies(pacer, pass)
                                                                     : pass;
}

static Pass *choose(Pacer *pacer, Pass *unused, Prompts prompts, const Sequence *next, double now) {
    if (!next)
        return add_replies(pacer, unused);
    if (pacer->was_blocked && prompts.shortest_paused)
        next = prompts.shortest_paused;
    if (!next->paused) {
        Pass *pass = begin_prompts(pacer, unused, next, now);
        if (pass)
            return pass;
        if (!prompts.shortest_paused)
            return add_replies(pacer, unused);
        next = prompts.shortest_paused;
    }
    return resume(pacer, next, unused, now);
}

Pass *pacer_choose(Pacer *pacer, double now) {
    Pass *unused = pacer->passes;
    while (unused->blocks_done > 0)
        unused++;
    assert(unused < pacer->passes + MAX_PASSES && unused->plan.count == 0);
    const bool had_replies = pacer->replies > 0;
    pacer->replies = scheduler_begin_plan(pacer->scheduler);
    if (!had_replies) {
        pacer->gap_start = now;
        pacer->has_read = false;
    }

    const Prompts prompts = prefill_candidates(pacer->scheduler, true);
    const Sequence *oldest = prompts.oldest;
    const Sequence *next = prefill_choose(prompts, may_pass(pacer));
    const bool hurries = next && next == oldest && next->running &&
                         pacer->debt <= debt_limit(pacer) / 2 && has_hurried_reply(pacer, oldest);
    Pass *pass = hurries ? add_replies(pacer, unused) : choose(pacer, unused, prompts, next, now);
    scheduler_end_plan(pacer->scheduler);
    if (!oldest)
        pacer->debt = 0;
    pacer->is_passing =
        oldest && pass && (hurries || (pass->load.rows > 0 && find_pass(pacer, oldest) != pass));
    return pass;
}

static bool cuts_mixer(const Pass *pass, int block) {
    const int piece = block % (pass->mixer_pieces + 1);
    return block < pass->layer_blocks && piece > 0 && piece < pass->mixer_pieces;
}

// A mixer is cut only for the replies. A turn takes half of the slack, so that a prediction that is
// too low is corrected before the gap is over.
Range pacer_blocks(const Pacer *pacer, const Pass *pass, double now) {
    if (pass->is_whole)
        return (Range){0, count_blocks(pass)};
    const double slack = pacer_slack(pacer, now);
    const double most = fmin(fmax(slack / 2, fmin(slack, TURN_SECONDS)), LONGEST_GAP);
    Range blocks = {pass->blocks_done, pass->blocks_done + 1};
    for (double seconds = predict_blocks(pacer, pass, blocks.begin, blocks.end);
         blocks.end < count_blocks(pass); blocks.end++) {
        seconds += predict_blocks(pacer, pass, blocks.end, blocks.end + 1);
        if (seconds > most || (seconds > TURN_SECONDS && !cuts_mixer(pass, blocks.end)))
            break;
    }
    return blocks;
}

static void add_seconds(StepSeconds *steps, double seconds) {
    steps->last[steps->count++ % TIMED_STEPS] = seconds;
    const int count = (int)MIN(steps->count, TIMED_STEPS);
    double sorted[TIMED_STEPS] = {0};
    for (int i = 0; i < count; i++) {
        int at = i;
        for (; at > 0 && sorted[at - 1] > steps->last[i]; at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = steps->last[i];
    }
    steps->median = sorted[(count - 1) / 2];
}

static void time_decode(Pacer *pacer, int replies, double seconds) {
    add_seconds(&pacer->decode, seconds);
    pacer->fewest_replies = MIN(pacer->fewest_replies, replies);
    if (replies == pacer->fewest_replies)
        add_seconds(&pacer->lone_decode, seconds);
}

// A step that replies share tells the prompts' cost only if that is the larger part.
static void learn(Pacer *pacer, const Pass *pass, Range blocks, double seconds) {
    const double replies = pass->has_replies ? pacer->decode.median : 0;
    if (pass->load.rows == 0 && pass->plan.tokens > 0) {
        time_decode(pacer, pass->plan.tokens, seconds);
    } else if (pass->load.rows > 0 && seconds > 2 * replies) {
        const Effort effort = count_effort(pacer, pass, blocks);
        costs_learn(&pacer->costs, &effort, seconds - replies);
    }
}

bool pacer_record(Pacer *pacer, Pass *pass, Range blocks, double seconds, double now) {
    learn(pacer, pass, blocks, seconds);
    if (pacer->is_passing)
        pacer->debt = fmin(pacer->debt + seconds, 2 * debt_limit(pacer));
    else if (pass->load.rows > 0)
        pacer->debt = fmax(pacer->debt - seconds, 0);
    if (pass->has_replies)
        pacer->gap_start = now;
    else
        pacer->was_blocked = pass->plan.tokens == 0;
    pacer->has_read = !pass->has_replies;

    pass->blocks_done = blocks.end;
    const bool is_over = blocks.end == count_blocks(pass);
    for (int i = 0; i < pass->plan.count && !is_over; i++) {
        const Assignment *assignment = &pass->plan.assignments[i];
        assignment->sequence->paused = assignment->tokens > 0;
        assignment->sequence->ahead =
            (int)((int64_t)assignment->tokens * blocks.end / count_blocks(pass));
    }
    return is_over;
}

void pacer_end(Pass *pass) {
    *pass =
        (Pass){.plan = {.assignments = pass->plan.assignments, .snapshots = pass->plan.snapshots}};
}
