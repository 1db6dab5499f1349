#include "engine/files/hub/snapshot.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/base/memory.h"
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

static Completeness lacks(Snapshot *snapshot, const char *what, Completeness completeness) {
    error_set(&snapshot->lack, "the cached copy lacks %.160s", what);
    return completeness;
}

static Completeness inspect_shards(Snapshot *snapshot) {
    AUTO(safetensors_index_free) SafetensorsIndex index = {0};
    if (safetensors_index_read(snapshot->folder, &index, &snapshot->lack) != STATUS_OK)
        return lacks(snapshot, "a valid " SAFETENSORS_INDEX_NAME, HAS_CONFIG);
    for (size_t i = 0; i < index.shard_count; i++)
        if (!folder_has(snapshot->folder, index.shards[i]))
            return lacks(snapshot, index.shards[i], HAS_CONFIG);
    return HAS_WEIGHTS;
}

static Completeness inspect_folder(Snapshot *snapshot) {
    const char *folder = snapshot->folder;
    if (!folder_has(folder, HUB_CONFIG_NAME))
        return lacks(snapshot, HUB_CONFIG_NAME, HAS_NOTHING);
    const bool is_sharded = folder_has(folder, SAFETENSORS_INDEX_NAME);
    if (!is_sharded && !folder_has(folder, SAFETENSORS_SINGLE_NAME))
        return lacks(snapshot, "the weights", HAS_CONFIG);
    if (is_sharded && inspect_shards(snapshot) < HAS_WEIGHTS)
        return HAS_CONFIG;
    return folder_has(folder, HUB_TOKENIZER_NAME) ? HAS_ALL : HAS_WEIGHTS;
}

static Completeness inspect_gguf(Snapshot *snapshot, const HubId *id) {
    Completeness completeness = id->file || id->quantization ? HAS_ALL : HAS_WEIGHTS;
    const int count = gguf_name_parse(snapshot->gguf).count;
    for (int number = 0; number < count && completeness >= HAS_WEIGHTS; number++) {
        AUTO_FREE char *part = gguf_part_path(snapshot->gguf, number);
        if (!folder_has(snapshot->folder, part)) // the first has the keys
            completeness = lacks(snapshot, part, number == 0 ? HAS_NOTHING : HAS_CONFIG);
    }
    return completeness;
}

static Snapshot inspect_in(HubFolder *locate, const RequestedModel *requested, const char *commit) {
    const HubId *id = &requested->id;
    Snapshot snapshot = {.folder = locate(&requested->cache, commit)};
    memcpy(snapshot.commit, commit, sizeof snapshot.commit);
    Status status = STATUS_OK;
    if (id->file)
        snapshot.gguf = gguf_part_path(id->file, 0);
    else
        status = folder_choose_gguf(snapshot.folder, id->quantization, id->repo, &snapshot.gguf,
                                    &snapshot.lack);
    if (status == STATUS_OK)
        snapshot.completeness =
            snapshot.gguf ? inspect_gguf(&snapshot, id) : inspect_folder(&snapshot);
    else if (status == STATUS_NOT_FOUND)
        snapshot.completeness = lacks(&snapshot, id->quantization, HAS_NOTHING);
    return snapshot;
}

static Snapshot inspect(const RequestedModel *requested, const char *commit) {
    return inspect_in(hub_cache_snapshot, requested, commit);
}

static bool has_sidecar(const Snapshot *snapshot, SidecarKind kind) {
    return snapshot->gguf && gguf_folder_has_sidecar(snapshot->folder, snapshot->gguf, kind);
}

bool snapshot_has_mmproj(const Snapshot *snapshot) {
    return has_sidecar(snapshot, SIDECAR_MMPROJ);
}

// Only the Hub knows which files a commit has, so without it a good copy is the measure.
static bool is_as_whole(const HubCache *cache, const Snapshot *snapshot, const Snapshot *good) {
    if (snapshot->completeness < good->completeness)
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

static char *listed_record(const RequestedModel *requested) {
    return mem_format("%s/.tessera/%s/listed", requested->cache.folder, requested->revision);
}

// Each GGUF model of a repository is updated by itself, so each has its own.
static char *loaded_record(const RequestedModel *requested) {
    const char *choice = requested->id.file ? requested->id.file : requested->id.quantization;
    return mem_format("%s/.tessera/%s/%s.loaded", requested->cache.folder, requested->revision,
                      choice ? choice : "model");
}

static bool is_pinned(const RequestedModel *requested) {
    return hub_is_hash(requested->revision, HUB_SHA1_DIGITS);
}

// This and the next free `record`.
static void write_record(const RequestedModel *requested, char *record, const char *commit) {
    if (!is_pinned(requested))
        hub_cache_write_commit(&requested->cache, record, commit, &(Error){{0}});
    free(record);
}

static Snapshot inspect_record(const RequestedModel *requested, char *record) {
    char commit[HUB_SHA1_DIGITS + 1];
    const bool known = hub_cache_read_commit(record, commit);
    free(record);
    return known ? inspect(requested, commit) : (Snapshot){0};
}

void snapshot_mark_listed(const RequestedModel *requested, const char *commit) {
    write_record(requested, listed_record(requested), commit);
}

void snapshot_mark_loaded(const RequestedModel *requested, const char *commit) {
    write_record(requested, loaded_record(requested), commit);
}

// Choosing

static Snapshot inspect_ref(const RequestedModel *requested) {
    return is_pinned(requested)
               ? inspect(requested, requested->revision)
               : inspect_record(requested, hub_cache_ref(&requested->cache, requested->revision));
}

// Frees the one that it does not return.
static Snapshot either(bool takes_second, Snapshot first, Snapshot second) {
    snapshot_free(takes_second ? &first : &second);
    return takes_second ? second : first;
}

static Snapshot fuller(Snapshot first, Snapshot second) {
    return either(!first.folder || second.completeness > first.completeness, first, second);
}

static double time_of(const Snapshot *snapshot) {
    struct stat about = {0};
    stat(snapshot->folder, &about);
    return (double)about.st_mtim.tv_sec + 1e-9 * (double)about.st_mtim.tv_nsec;
}

// The fullest, and then the newest, of those that a ref has left behind. One that a ref still names
// is another branch's, and may be quite another model.
static Snapshot find_detached(const RequestedModel *requested, const char *excepted) {
    Snapshot best = {0};
    AUTO_FREE char *all = hub_cache_snapshot(&requested->cache, "");
    DIR *entries = opendir(all);
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        const char *commit = entry->d_name;
        if (!hub_is_hash(commit, HUB_SHA1_DIGITS) || strcmp(commit, excepted) == 0 ||
            hub_cache_has_ref_to(&requested->cache, commit))
            continue;
        const Snapshot next = inspect(requested, commit);
        const bool is_tie = best.folder && next.completeness == best.completeness;
        best = is_tie ? either(time_of(&next) > time_of(&best), best, next) : fuller(best, next);
    }
    if (entries)
        closedir(entries);
    return best;
}

// For a model that has no record of loading: other programs filled the cache, or only a plan.
static Snapshot find_fullest(const RequestedModel *requested) {
    Snapshot best = inspect_ref(requested);
    if (is_pinned(requested) || best.completeness == HAS_ALL)
        return best;
    const Snapshot listed = inspect_record(requested, listed_record(requested));
    if (best.folder)
        best = fuller(best, find_detached(requested, listed.commit));
    return fuller(best, listed);
}

Snapshot snapshot_last_good(const RequestedModel *requested) {
    const Snapshot loaded = inspect_record(requested, loaded_record(requested));
    return loaded.completeness >= HAS_WEIGHTS ? loaded
                                              : either(true, loaded, find_fullest(requested));
}

Snapshot snapshot_preview(const RequestedModel *requested, const Snapshot *chosen) {
    char listed[HUB_SHA1_DIGITS + 1], *record = listed_record(requested);
    const char *commit = chosen->completeness > HAS_NOTHING      ? chosen->commit
                         : is_pinned(requested)                  ? requested->revision
                         : hub_cache_read_commit(record, listed) ? listed
                                                                 : NULL;
    free(record);
    return commit ? inspect_in(hub_cache_preview, requested, commit) : (Snapshot){0};
}

Snapshot snapshot_choose(const RequestedModel *requested) {
    const Snapshot good = snapshot_last_good(requested), named = inspect_ref(requested);
    return either(named.folder && is_as_whole(&requested->cache, &named, &good), good, named);
}
