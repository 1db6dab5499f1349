// Linked into a copy of the program in place of sampler_choose, so that a test decides what the
// model would write. The rest is the product: the reasoning budget may overrule a token, and one
// that a grammar bars is left to the real sampler, as is all after the script's end.
//
// The script is the file that $TESSERA_SCRIPT names, and holds the reply's token ids as int32.
#include <stdio.h>

#include "engine/sample/sampler.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the names are the linker's
Token __real_sampler_choose(const Sampler *sampler, const float *logits,
                            const SamplingMetadata *metadata);
Token __wrap_sampler_choose(const Sampler *sampler, const float *logits,
                            const SamplingMetadata *metadata);

Token __wrap_sampler_choose(const Sampler *sampler, const float *logits,
                            const SamplingMetadata *metadata) {
    FILE *script = fopen(getenv("TESSERA_SCRIPT"), "rb");
    if (!script)
        abort();
    Token id;
    const bool has_token =
        fseek(script, (long)(metadata->reply_count * sizeof id), SEEK_SET) == 0 &&
        fread(&id, sizeof id, 1, script) == 1;
    fclose(script);
    const bool is_allowed =
        has_token && (!metadata->mask || metadata->mask[id / 64] >> id % 64 & 1);
    return is_allowed ? id : __real_sampler_choose(sampler, logits, metadata);
}
// NOLINTEND(bugprone-reserved-identifier)
