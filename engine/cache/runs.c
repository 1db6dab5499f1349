// A run must end where the tree can resume. So each such node is indexed by its last tokens, the
// prompt is searched for those, and each find is followed backwards.
#include "engine/cache/runs.h"

#include <xxhash.h>

#include "engine/base/memory.h"
#include "engine/base/search.h"

enum {
    ENDING_TOKENS = 32,
    MIN_RUN = 128,
    MAX_DRIFT = 32, // each shift rounds the keys again

    // The last tokens of a prompt are its question, which is better computed than skipped.
    WANTED_TAIL = 32,
    TAIL_TOKEN_WORTH = 8,

    // Text that repeats itself would match everywhere.
    MAX_FINDS = 4096,
    MAX_COMPARISONS = 1 << 24,
};

typedef struct {
    uint64_t hash;
    int drift;
    PrefixNode *node;
} Ending;

static uint64_t hash_ending(const Token *end) {
    return XXH3_64bits(end - ENDING_TOKENS, ENDING_TOKENS * sizeof *end);
}

static Ending ending_of(PrefixNode *node) {
    Token tokens[ENDING_TOKENS];
    const PrefixNode *holder = node;
    for (int i = ENDING_TOKENS, position = node->span.end - 1; i-- > 0; position--) {
        if (position < holder->span.begin)
            holder = holder->parent;
        tokens[i] = holder->tokens[position - holder->span.begin];
    }
    return (Ending){hash_ending(tokens + ENDING_TOKENS), node->drift, node};
}

// Of equal endings, the more exact comes first.
static int compare_endings(const void *a, const void *b) {
    const Ending *x = a, *y = b;
    return x->hash != y->hash ? (x->hash < y->hash ? -1 : 1) : x->drift - y->drift;
}

static Ending *list_endings(PrefixTree *tree, Digest salt, size_t *count) {
    size_t capacity = 1;
    Ending *endings = mem_alloc(capacity, sizeof *endings);
    PrefixNode *node;
    TAILQ_FOREACH (node, &tree->nodes, link) {
        if (!node->is_donor || node->span.end < MIN_RUN || node->drift >= MAX_DRIFT ||
            !tree_can_resume_after(tree, node) || !digest_equal(node->salt, salt))
            continue;
        ARRAY_PUSH(endings, *count, capacity, ending_of(node));
    }
    qsort(endings, *count, sizeof *endings, compare_endings);
    return endings;
}

// The longest end of `within` that also ends the path to the donor.
static CachedRun follow_back(PrefixNode *donor, const Token *prompt, Range within) {
    int begin = within.end;
    for (const PrefixNode *node = donor; node->parent; node = node->parent)
        for (int i = range_size(node->span); i-- > 0; begin--)
            if (begin == within.begin || node->tokens[i] != prompt[begin - 1])
                return (CachedRun){{begin, within.end}, donor};
    return (CachedRun){{begin, within.end}, donor};
}

// After an image, a token's keys have not turned by its index, and so cannot be shifted by it.
static bool follows_image(const PrefixNode *node) {
    for (; node->parent; node = node->parent)
        for (int i = 0; i < range_size(node->span); i++)
            if (node->tokens[i] < 0)
                return true;
    return false;
}

static int find_all(PrefixTree *tree, Prefix prompt, int from, CachedRun finds[MAX_FINDS]) {
    size_t ending_count = 0;
    AUTO_FREE Ending *endings = list_endings(tree, prompt.salt, &ending_count);
    int count = 0, comparisons = 0;
    for (int end = prompt.count; end >= from + MIN_RUN && ending_count > 0; end--) {
        const Ending wanted = {.hash = hash_ending(prompt.ids + end)};
        for (size_t i = lower_bound(&wanted, endings, ending_count, sizeof wanted, compare_endings);
             i < ending_count && endings[i].hash == wanted.hash && count < MAX_FINDS &&
             comparisons < MAX_COMPARISONS;
             i++) {
            finds[count] = follow_back(endings[i].node, prompt.ids, (Range){from, end});
            comparisons += 1 + range_size(finds[count].span);
            count += range_size(finds[count].span) >= MIN_RUN;
        }
    }
    return count;
}

// Takes the find that saves the most, and cuts the others short where they overlap it.
static bool take_best(CachedRun *finds, int count, int prompt_count, int seam, CachedRun *best) {
    int most = INT32_MIN;
    for (const CachedRun *find = finds; find < finds + count; find++) {
        const int saved = range_size(find->span) - seam;
        const int gain =
            saved - TAIL_TOKEN_WORTH * MAX(0, find->span.end + WANTED_TAIL - prompt_count);
        if (saved >= MIN_RUN && gain > most) {
            most = gain;
            *best = *find;
        }
    }
    for (CachedRun *find = finds; most > INT32_MIN && find < finds + count; find++)
        if (find->span.end > best->span.begin)
            find->span.begin = MAX(find->span.begin, best->span.end);
    return most > INT32_MIN;
}

static int compare_runs(const void *a, const void *b) {
    return ((const CachedRun *)a)->span.begin - ((const CachedRun *)b)->span.begin;
}

static int shared_head(const PrefixNode *donor, Prefix prompt) {
    int shared = MIN(donor->span.end, prompt.count);
    for (const PrefixNode *node = donor; node->parent; node = node->parent) {
        const int begin = node->span.begin, most = MIN(node->span.end, prompt.count) - begin;
        const int same = most > 0 ? tokens_in_common(node->tokens, prompt.ids + begin, most) : 0;
        if (same < most)
            shared = begin + same;
    }
    return shared;
}

int runs_find(PrefixTree *tree, Prefix prompt, int from, int seam, CachedRun runs[MAX_RUNS]) {
    if (prompt.count - from - MIN_RUN < seam)
        return 0;
    CachedRun *finds = mem_alloc(MAX_FINDS, sizeof *finds);
    const int find_count = find_all(tree, prompt, from, finds);
    int count = 0;
    while (count < MAX_RUNS && take_best(finds, find_count, prompt.count, seam, &runs[count]))
        count++;
    free(finds);
    qsort(runs, count, sizeof *runs, compare_runs);

    // The donor's state knows nothing of the text that only this prompt has. A short passage that
    // turns up again must not wipe out a long conversation before it.
    int kept = 0;
    for (int i = 0, reused = 0; i < count; i++) {
        CachedRun run = runs[i];
        if (run.span.begin - shared_head(run.donor, prompt) - reused > range_size(run.span) ||
            follows_image(run.donor))
            continue;
        reused += range_size(run.span);
        run.span.begin += seam;
        runs[kept++] = run;
    }
    return kept;
}
