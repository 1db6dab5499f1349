// Drives a fuzz target without libFuzzer, the same way on every run: each file of a folder as it
// is, and then mutations of them.
#include <glob.h>

#include "engine/base/file.h"
#include "engine/base/memory.h"
#include "engine/base/random.h"
#include "engine/base/sizes.h"
#include "tests/fuzz/fuzz.h"

// In a block of its exact size, so that ASan sees a read past the end.
static void feed(Str input) {
    uint8_t *block = mem_copy(input.data, input.size, 1);
    LLVMFuzzerTestOneInput(block, input.size);
    free(block);
}

static Str random_slice(Random *random, Str text) {
    const size_t begin = random_below(random, (int)text.size + 1);
    const size_t size = random_below(random, 1 << random_below(random, 6));
    return str_slice(text, begin, MIN(begin + size, text.size));
}

// Replaces a slice, which may be empty, with a random byte or with a slice of `donor`. Or nudges
// one byte, which leaves the offsets in a binary file as they were.
static void mutate(Random *random, Buffer *input, Str donor) {
    if (input->size > 0 && random_below(random, 3) == 0) {
        input->data[random_below(random, (int)input->size)] ^= (char)(1 << random_below(random, 8));
        return;
    }
    const Str old = buffer_str(input), cut = random_slice(random, old);
    const size_t begin = cut.data - old.data;
    Buffer changed = {0};
    buffer_append(&changed, str_slice(old, 0, begin));
    if (random_below(random, 4) == 0)
        buffer_append_byte(&changed, (char)random_bits(random));
    else
        buffer_append(&changed, random_slice(random, donor));
    buffer_append(&changed, str_slice(old, begin + cut.size, old.size));
    buffer_free(input);
    *input = changed;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s SEED_FOLDER MUTATIONS\n", argv[0]);
        return 2;
    }
    char *pattern = mem_format("%s/*", argv[1]);
    glob_t files;
    REQUIRE(glob(pattern, 0, NULL, &files) == 0);
    const int count = (int)files.gl_pathc;
    Buffer *seeds = mem_alloc(count, sizeof *seeds);
    for (int i = 0; i < count; i++) {
        Error error;
        REQUIRE(file_read(files.gl_pathv[i], 1 << 20, &seeds[i], &error) == STATUS_OK);
        feed(buffer_str(&seeds[i]));
    }

    Random random = {0};
    for (long left = strtol(argv[2], NULL, 10); left > 0; left--) {
        Buffer input = {0};
        buffer_append(&input, buffer_str(&seeds[random_below(&random, count)]));
        for (int edits = 1 + random_below(&random, 3); edits > 0; edits--)
            mutate(&random, &input, buffer_str(&seeds[random_below(&random, count)]));
        feed(buffer_str(&input));
        buffer_free(&input);
    }

    for (int i = 0; i < count; i++)
        buffer_free(&seeds[i]);
    free(seeds);
    globfree(&files);
    free(pattern);
    return 0;
}
