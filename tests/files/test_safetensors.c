#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "engine/base/memory.h"
#include "engine/base/sizes.h"
#include "engine/files/tensors.h"
#include "tests/folder.h"

#define INDEX "model.safetensors.index.json"
#define SINGLE "model.safetensors"

// One member of a header. JSON in this file has ' for ".
#define TENSOR(name, dtype, shape, offsets)                                                        \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"

static char *top, *scratch;

// Each test runs inside an empty folder of its own.
static int enter_scratch(void **state __attribute__((unused))) {
    top = getcwd(NULL, 0);
    scratch = folder_create();
    return chdir(scratch);
}

static int leave_scratch(void **state __attribute__((unused))) {
    const int result = chdir(top);
    free(top);
    folder_remove(scratch);
    return result;
}

static void write_parts(const char *path, Str prefix, const char *json, size_t data_bytes) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    fwrite(prefix.data, 1, prefix.size, file);
    for (const char *at = json; *at; at++)
        fputc(*at == '\'' ? '"' : *at, file);
    for (size_t i = 0; i < data_bytes; i++)
        fputc((uint8_t)i, file);
    assert_int_equal(fclose(file), 0);
}

static void write_text(const char *path, const char *text) {
    write_parts(path, STR(""), text, 0);
}

// Byte i of the data is i.
static void write_shard(const char *path, const char *header, size_t data_bytes) {
    const uint64_t length = htole64(strlen(header));
    write_parts(path, (Str){(const char *)&length, sizeof length}, header, data_bytes);
}

static void assert_refused(Status status, const char *words) {
    Tensors *tensors;
    assert_fails(tensors_open(".", &tensors, &error), status, words);
    assert_null(tensors);
}

static void assert_holds(const StoredTensor *tensor, size_t offset, Str expected) {
    char bytes[16];
    assert_non_null(tensor);
    assert_ok(tensor_read(tensor, offset, expected.size, bytes, &error));
    assert_memory_equal(bytes, expected.data, expected.size);
}

// The expected values are those that the safetensors library reads.
TEST(reads_a_checkpoint_from_the_official_writer) {
    Tensors *tensors;
    assert_ok(tensors_open("tests/fixtures/miniature", &tensors, &error));
    const StoredTensor *conv =
        tensors_find(tensors, "model.language_model.layers.0.linear_attn.conv1d.weight");
    assert_holds(conv, 0, STR("\x97\x3e\xde\xbf\xdc\x3e\xbb\x3e"));
    assert_holds(conv, 4088, STR("\xcf\x3e\x09\xbf\x11\xbd\xfc\xbe"));
    assert_string_equal(conv->dtype, "BF16");
    assert_int_equal(conv->rank, 3);
    assert_memory_equal(conv->shape, ((size_t[]){512, 1, 4}), 3 * sizeof(size_t));
    assert_int_equal(conv->bytes, 4096);
    assert_null(tensors_find(tensors, "model.language_model.layers.0"));
    assert_null(tensors_find(tensors, "__metadata__"));
    tensors_close(&tensors);
    assert_null(tensors);
}

TEST(takes_scalars_empty_tensors_and_nibbles_in_any_order) {
    // clang-format off
    write_shard(SINGLE, "{" TENSOR("nibbles", "F4", "2,3", "4,7") ","
                            TENSOR("empty", "I64", "5,0", "4,4") ","
                            TENSOR("scalar", "F32", "", "0,4") "}   ", 7);
    // clang-format on
    Tensors *tensors;
    assert_ok(tensors_open(".", &tensors, &error));
    assert_holds(tensors_find(tensors, "nibbles"), 0, STR("\4\5\6"));
    assert_holds(tensors_find(tensors, "scalar"), 1, STR("\1\2\3"));
    assert_int_equal(tensors_find(tensors, "scalar")->rank, 0);
    assert_int_equal(tensors_find(tensors, "empty")->bytes, 0);
    tensors_close(&tensors);
}

TEST(reads_beyond_four_gibibytes) {
    const char header[] = "{" TENSOR("a", "U8", "5000000000", "0,5000000000") "}";
    write_shard(SINGLE, header, 0);
    assert_int_equal(truncate(SINGLE, 8 + (off_t)strlen(header) + 4999999998), 0); // sparse
    FILE *file = fopen(SINGLE, "ab");
    assert_non_null(file);
    fputs("ok", file);
    fclose(file);

    Tensors *tensors;
    assert_ok(tensors_open_file(SINGLE, &tensors, &error));
    assert_holds(tensors_find(tensors, "a"), 4999999997, STR("\0ok"));
    tensors_close(&tensors);
}

TEST(refuses_bad_headers) {
    static const struct {
        const char *header;
        size_t data_bytes;
        const char *words;
    } cases[] = {
        {"", 0, "malformed JSON"},
        {"{'a':", 0, "malformed JSON"},
        {"[]", 0, "not a JSON object"},
        {"{'a':1}", 0, "tensor a: it has no dtype"},
        {"{'a':{'dtype':'U8','shape':{'n':1},'data_offsets':[0,1]}}", 1, "no shape"},
        {"{'a':{'dtype':'U8','shape':[1],'data_offsets':{'b':0,'e':1}}}", 1, "data_offsets"},
        {"{" TENSOR("a\\u0000b", "U8", "1", "0,1") "}", 1, "NUL"},
        {"{" TENSOR("a", "U8", "-1", "0,1") "}", 1, "not a list of sizes"},
        {"{" TENSOR("a", "U8", "1.0", "0,1") "}", 1, "not a list of sizes"},
        {"{" TENSOR("a", "U8", "18446744073709551617", "0,1") "}", 1, "not a list of sizes"},
        {"{" TENSOR("a", "U8", "4294967296,4294967296", "0,0") "}", 0, "overflows"},
        {"{" TENSOR("a", "F32", "4611686018427387904", "0,0") "}", 0, "overflows"},
        {"{" TENSOR("a", "F4", "3", "0,1") "}", 1, "whole number"},
        {"{" TENSOR("a", "BF16", "2,3", "0,6") "}", 6, "need 12 bytes, but it has 6"},
        {"{" TENSOR("a", "U8", "1", "1,0") "}", 1, "data_offsets"},
        {"{" TENSOR("a", "U8", "1", "-1,0") "}", 1, "data_offsets"},
        {"{" TENSOR("a", "U8", "1", "0,1,1") "}", 1, "data_offsets"},
        {"{" TENSOR("a", "U8", "1", "9223372036854775806,9223372036854775807") "}", 1, "gap"},
        {"{" TENSOR("a", "U8", "2", "0,2") "," TENSOR("b", "U8", "2", "1,3") "}", 3,
         "a and b overlap"},
        {"{" TENSOR("a", "U8", "1", "0,1") "," TENSOR("b", "U8", "1", "2,3") "}", 3,
         "gap before tensor b"},
        {"{" TENSOR("a", "U8", "1", "0,1") "," TENSOR("a", "U8", "1", "1,2") "}", 2,
         "a appears twice"},
        {"{" TENSOR("a", "U8", "4", "0,4") "}", 3, "truncated"},
        {"{" TENSOR("a", "U8", "4", "0,4") "}", 6, "2 stray bytes"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_shard(SINGLE, cases[i].header, cases[i].data_bytes);
        assert_refused(STATUS_INVALID, cases[i].words);
        assert_refused(STATUS_INVALID, "./" SINGLE ": ");
        assert_refused(STATUS_INVALID, "; delete the file and download it again");
    }
    write_shard(SINGLE, "{" TENSOR("a", "F128", "1", "0,16") "}", 16);
    assert_refused(STATUS_UNSUPPORTED, "dtype F128");
    write_shard(SINGLE, "{" TENSOR("a", "U8", "1,1,1,1,1,1,1,1,1", "0,1") "}", 1);
    assert_refused(STATUS_UNSUPPORTED, "more than 8 dimensions");
}

TEST(refuses_a_file_cut_at_any_byte) {
    const char header[] = "{" TENSOR("a", "F16", "2", "0,4") "}";
    write_shard(SINGLE, header, 4);
    for (off_t size = 8 + (off_t)strlen(header) + 3; size >= 0; size--) {
        assert_int_equal(truncate(SINGLE, size), 0);
        assert_refused(STATUS_INVALID, "truncated");
    }
}

TEST(names_what_stands_in_place_of_the_weights) {
    assert_refused(STATUS_NOT_FOUND, "has neither");
    write_text(SINGLE, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n");
    assert_refused(STATUS_INVALID, "git lfs pull");
    write_text(SINGLE, "<!DOCTYPE html><title>Sign in</title>");
    assert_refused(STATUS_INVALID, "not a safetensors file");
    assert_int_equal(remove(SINGLE) || mkfifo(SINGLE, 0600), 0);
    assert_refused(STATUS_INVALID, "not a regular file");
}

TEST(reports_a_file_that_shrinks_after_opening) {
    write_shard(SINGLE, "{" TENSOR("a", "U8", "4", "0,4") "}", 4);
    Tensors *tensors;
    assert_ok(tensors_open(".", &tensors, &error));
    const StoredTensor *tensor = tensors_find(tensors, "a");
    assert_int_equal(truncate(SINGLE, (off_t)tensor->file_offset + 2), 0);
    char bytes[4];
    assert_fails(tensor_read(tensor, 0, 4, bytes, &error), STATUS_IO, "shrank");
    tensors_close(&tensors);
}

TEST(lets_the_index_choose_between_shards) {
    write_shard("one", "{" TENSOR("a", "U8", "1", "0,1") "," TENSOR("b", "U8", "1", "1,2") "}", 2);
    write_shard("two", "{" TENSOR("b", "U8", "1", "0,1") "," TENSOR("c", "U8", "1", "1,2") "}", 2);
    write_text(INDEX, "\xEF\xBB\xBF{'weight_map':{'b':'two',\r\n'a':'one'}}");
    Tensors *tensors;
    assert_ok(tensors_open(".", &tensors, &error));
    assert_holds(tensors_find(tensors, "a"), 0, STR("\0"));
    assert_holds(tensors_find(tensors, "b"), 0, STR("\0"));
    assert_holds(tensors_find(tensors, "c"), 0, STR("\1"));
    tensors_close(&tensors);
}

TEST(refuses_bad_indexes) {
    static const char *const outside[] = {"'../one'", "'/one'",       "'x/../../one'",
                                          "''",       "'one\\u0000'", "7"};
    write_shard("one", "{" TENSOR("a", "U8", "1", "0,1") "}", 1);
    for (size_t i = 0; i < COUNT_OF(outside); i++) {
        char *index = mem_format("{'weight_map':{'a':%s}}", outside[i]);
        write_text(INDEX, index);
        free(index);
        assert_refused(STATUS_INVALID, "not a file inside the model's folder");
    }
    write_text(INDEX, "{'weight_map':{'a':'one','b':'two'}}");
    assert_refused(STATUS_NOT_FOUND, "./two is missing");
    write_text(INDEX, "{'weight_map':{'a':'one','b':'one'}}");
    assert_refused(STATUS_INVALID, "./one lacks tensor b");
    write_text(INDEX, "{'weight_map':['one']}");
    assert_refused(STATUS_INVALID, "no weight_map");
    write_text(INDEX, "{'weight_map':{'a':'one'");
    assert_refused(STATUS_INVALID, INDEX ": malformed JSON");
}

// As many tensors as a quantized mixture of experts has.
TEST(finds_each_of_125000_tensors) {
    enum {
        SHARDS = 25,
        PER_SHARD = 5000
    };
#define NAME "model.language_model.layers.%d.mlp.experts.%d.down_proj.weight_scale"
    Buffer index = {0};
    for (int shard = 0; shard < SHARDS; shard++) {
        char *path = mem_format("model-%05d-of-00025.safetensors", shard);
        Buffer header = {0};
        for (int i = 0; i < PER_SHARD; i++) {
            buffer_printf(&header, "%s" TENSOR(NAME, "U8", "1,1", "%d,%d"), i ? "," : "{", shard, i,
                          i, i + 1);
            buffer_printf(&index, "%s'" NAME "':'%s'", index.size ? "," : "{'weight_map':{", shard,
                          i, path);
        }
        buffer_append_byte(&header, '}');
        write_shard(path, header.data, PER_SHARD);
        buffer_free(&header);
        free(path);
    }
    buffer_append(&index, STR("}}"));
    write_text(INDEX, index.data);
    buffer_free(&index);

    Tensors *tensors;
    const clock_t start = clock();
    assert_ok(tensors_open(".", &tensors, &error));
    print_message("opened in %.2f s of CPU time\n", (double)(clock() - start) / CLOCKS_PER_SEC);
    assert_int_equal(tensors_count(tensors), SHARDS * PER_SHARD);
    for (int i = 0; i < SHARDS * PER_SHARD; i++) {
        char *name = mem_format(NAME, i / PER_SHARD, i % PER_SHARD);
        const StoredTensor *tensor = tensors_find(tensors, name);
        assert_holds(tensor, 0, (Str){&(char){(char)(i % PER_SHARD)}, 1});
        assert_string_equal(tensor->name, name);
        free(name);
    }
    tensors_close(&tensors);
}

#define IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_a_checkpoint_from_the_official_writer),
        IN_SCRATCH(takes_scalars_empty_tensors_and_nibbles_in_any_order),
        IN_SCRATCH(reads_beyond_four_gibibytes),
        IN_SCRATCH(refuses_bad_headers),
        IN_SCRATCH(refuses_a_file_cut_at_any_byte),
        IN_SCRATCH(names_what_stands_in_place_of_the_weights),
        IN_SCRATCH(reports_a_file_that_shrinks_after_opening),
        IN_SCRATCH(lets_the_index_choose_between_shards),
        IN_SCRATCH(refuses_bad_indexes),
        IN_SCRATCH(finds_each_of_125000_tensors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
