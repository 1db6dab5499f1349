#include "engine/files/hub/snapshot.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/base/sizes.h"
#include "engine/files/gguf_choose.h"
#include "engine/files/gguf_parts.h"
#include "engine/files/safetensors_index.h"

const char *const hub_small_files[] = {
    HUB_CONFIG_NAME,         "generation_config.json",   HUB_TOKENIZER_NAME,
    "tokenizer_config.json", "special_tokens_map.json",  "chat_template.jinja",
    "chat_template.json",    "preprocessor_config.json", "video_preprocessor_config.json",
    "processor_config.json", "hf_quant_config.json",     "quantize_config.json",
    "quant_config.json",
};

void snapshot_free(Snapshot *snapshot) {
    free(snapshot->folder);
    free(snapshot->gguf);
    *snapshot = (Snapshot){0};
}

// What one snapshot holds

static Holds lacks(Snapshot *snapshot, const char *what, Holds holds) {
    error_set(&snapshot->lack, "the cached copy lacks %.160s", what);
    return holds;
}

static Holds inspect_shards(Snapshot *snapshot) {
    SafetensorsIndex index;
    if (safetensors_index_read(snapshot->folder, &index, &snapshot->lack) != STATUS_OK)
        return lacks(snapshot, "a valid " SAFETENSORS_INDEX_NAME, HOLDS_CONFIG);
    Holds holds = HOLDS_WEIGHTS;
    for (size_t i = 0; i < index.shard_count && holds == HOLDS_WEIGHTS; i++)
        if (!folder_has(snapshot->folder, index.shards[i]))
            holds = lacks(snapshot, index.shards[i], HOLDS_CONFIG);
    safetensors_index_free(&index);
    return holds;
}

static Holds inspect_folder(Snapshot *snapshot) {
    const char *folder = snapshot->folder;
    if (!folder_has(folder, HUB_CONFIG_NAME))
        return lacks(snapshot, HUB_CONFIG_NAME, HOLDS_NOTHING);
    const bool is_sharded = folder_has(folder, SAFETENSORS_INDEX_NAME);
    if (!is_sharded && !folder_has(folder, SAFETENSORS_SINGLE_NAME))
        return lacks(snapshot, "the weights", HOLDS_CONFIG);
    if (is_sharded && inspect_shards(snapshot) < HOLDS_WEIGHTS)
        return HOLDS_CONFIG;
    return folder_has(folder, HUB_TOKENIZER_NAME) ? HOLDS_ALL : HOLDS_WEIGHTS;
}

static Holds inspect_gguf(Snapshot *snapshot, const HubId *id) {
    Holds holds = id->file || id->quantization ? HOLDS_ALL : HOLDS_WEIGHTS;
    const int count = gguf_name_parse(snapshot->gguf).count;
    for (int number = 0; number < count && holds >= HOLDS_WEIGHTS; number++) {
        char *part = gguf_part_path(snapshot->gguf, number);
        if (!folder_has(snapshot->folder, part)) // the first has the keys
            holds = lacks(snapshot, part, number == 0 ? HOLDS_NOTHING : HOLDS_CONFIG);
        free(part);
    }
    return holds;
}

static Snapshot inspect_in(HubFolder *locate, const Wanted *wanted, const char *commit) {
    const HubId *id = &wanted->id;
    Snapshot snapshot = {.folder = locate(&wanted->cache, commit)};
    memcpy(snapshot.commit, commit, sizeof snapshot.commit);
    Status status = STATUS_OK;
    if (id->file)
        snapshot.gguf = gguf_part_path(id->file, 0);
    else
        status = folder_choose_gguf(snapshot.folder, id->quantization, id->repo, &snapshot.gguf,
                                    &snapshot.lack);
    if (status == STATUS_OK)
        snapshot.holds = snapshot.gguf ? inspect_gguf(&snapshot, id) : inspect_folder(&snapshot);
    else if (status == STATUS_NOT_FOUND)
        snapshot.holds = lacks(&snapshot, id->quantization, HOLDS_NOTHING);
    return snapshot;
}

static Snapshot inspect(const Wanted *wanted, const char *commit) {
    return inspect_in(hub_cache_snapshot, wanted, commit);
}

static bool has_sidecar(const Snapshot *snapshot, SidecarKind kind) {
    return snapshot->gguf && gguf_folder_has_sidecar(snapshot->folder, snapshot->gguf, kind);
}

bool snapshot_has_mmproj(const Snapshot *snapshot) {
    return has_sidecar(snapshot, SIDECAR_MMPROJ);
}

// Only the Hub knows which files a commit has, so without it a good copy is the measure.
static bool is_as_whole(const HubCache *cache, const Snapshot *snapshot, const Snapshot *good) {
    if (snapshot->holds < good->holds)
        return false;
    if (snapshot->gguf || good->gguf)
        return snapshot->gguf && good->gguf && strcmp(snapshot->gguf, good->gguf) == 0 &&
               has_sidecar(snapshot, SIDECAR_MMPROJ) >= has_sidecar(good, SIDECAR_MMPROJ) &&
               has_sidecar(snapshot, SIDECAR_MTP) >= has_sidecar(good, SIDECAR_MTP);
    for (size_t i = 0; i < COUNT_OF(hub_small_files); i++) {
        const char *name = hub_small_files[i];
        if (folder_has(good->folder, name) && !folder_has(snapshot->folder, name) &&
            !hub_cache_knows_absent(cache, snapshot->commit, name))
            return false;
    }
    return true;
}

// Records. Like a ref, each is a file that holds a commit. The caller frees these paths.

static char *listed_record(const Wanted *wanted) {
    return mem_format("%s/.tessera/%s/listed", wanted->cache.folder, wanted->revision);
}

// Each GGUF model of a repository is updated by itself, so each has its own.
static char *loaded_record(const Wanted *wanted) {
    const char *choice = wanted->id.file ? wanted->id.file : wanted->id.quantization;
    return mem_format("%s/.tessera/%s/%s.loaded", wanted->cache.folder, wanted->revision,
                      choice ? choice : "model");
}

static bool is_pinned(const Wanted *wanted) {
    return hub_is_hash(wanted->revision, HUB_SHA1_DIGITS);
}

// This and the next free `record`.
static void write_record(const Wanted *wanted, char *record, const char *commit) {
    if (!is_pinned(wanted))
        hub_cache_write_commit(&wanted->cache, record, commit, &(Error){{0}});
    free(record);
}

static Snapshot inspect_record(const Wanted *wanted, char *record) {
    char commit[HUB_SHA1_DIGITS + 1];
    const bool known = hub_cache_read_commit(record, commit);
    free(record);
    return known ? inspect(wanted, commit) : (Snapshot){0};
}

void snapshot_mark_listed(const Wanted *wanted, const char *commit) {
    write_record(wanted, listed_record(wanted), commit);
}

void snapshot_mark_loaded(const Wanted *wanted, const char *commit) {
    write_record(wanted, loaded_record(wanted), commit);
}

// Choosing

static Snapshot inspect_ref(const Wanted *wanted) {
    return is_pinned(wanted)
               ? inspect(wanted, wanted->revision)
               : inspect_record(wanted, hub_cache_ref(&wanted->cache, wanted->revision));
}

// Frees the one that it does not return.
static Snapshot either(bool takes_second, Snapshot first, Snapshot second) {
    snapshot_free(takes_second ? &first : &second);
    return takes_second ? second : first;
}

static Snapshot fuller(Snapshot first, Snapshot second) {
    return either(!first.folder || second.holds > first.holds, first, second);
}

static double time_of(const Snapshot *snapshot) {
    struct stat about = {0};
    stat(snapshot->folder, &about);
    return (double)about.st_mtim.tv_sec + 1e-9 * (double)about.st_mtim.tv_nsec;
}

// The fullest, and then the newest, of those that a ref has left behind. One that a ref still names
// is another branch's, and may be quite another model.
static Snapshot find_detached(const Wanted *wanted, const char *excepted) {
    Snapshot best = {0};
    char *all = hub_cache_snapshot(&wanted->cache, "");
    DIR *entries = opendir(all);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        const char *commit = entry->d_name;
        if (!hub_is_hash(commit, HUB_SHA1_DIGITS) || strcmp(commit, excepted) == 0 ||
            hub_cache_has_ref_to(&wanted->cache, commit))
            continue;
        const Snapshot next = inspect(wanted, commit);
        const bool is_tie = best.folder && next.holds == best.holds;
        best = is_tie ? either(time_of(&next) > time_of(&best), best, next) : fuller(best, next);
    }
    if (entries)
        closedir(entries);
    free(all);
    return best;
}

// For a model that has no record of loading: other programs filled the cache, or only a plan.
static Snapshot find_fullest(const Wanted *wanted) {
    Snapshot best = inspect_ref(wanted);
    if (is_pinned(wanted) || best.holds == HOLDS_ALL)
        return best;
    const Snapshot listed = inspect_record(wanted, listed_record(wanted));
    if (best.folder)
        best = fuller(best, find_detached(wanted, listed.commit));
    return fuller(best, listed);
}

Snapshot snapshot_last_good(const Wanted *wanted) {
    const Snapshot loaded = inspect_record(wanted, loaded_record(wanted));
    return loaded.holds >= HOLDS_WEIGHTS ? loaded : either(true, loaded, find_fullest(wanted));
}

Snapshot snapshot_preview(const Wanted *wanted, const Snapshot *chosen) {
    char listed[HUB_SHA1_DIGITS + 1], *record = listed_record(wanted);
    const char *commit = chosen->holds > HOLDS_NOTHING           ? chosen->commit
                         : is_pinned(wanted)                     ? wanted->revision
                         : hub_cache_read_commit(record, listed) ? listed
                                                                 : NULL;
    free(record);
    return commit ? inspect_in(hub_cache_preview, wanted, commit) : (Snapshot){0};
}

Snapshot snapshot_choose(const Wanted *wanted) {
    const Snapshot good = snapshot_last_good(wanted), named = inspect_ref(wanted);
    return either(named.folder && is_as_whole(&wanted->cache, &named, &good), good, named);
}
