// usage: bench-vision MODEL IMAGE THREADS [EMBEDDINGS]
//
// Prints the wall and CPU seconds that the vision tower takes for an image, as the best of some
// rounds, and may write its result as raw floats. tests/oracle/vision_speed.py runs it.
#include <stdio.h>

#include "engine/base/clock.h"
#include "engine/base/file.h"
#include "engine/base/log.h"
#include "engine/runtime/runtime.h"

enum {
    ROUNDS = 3
};

static void measure(const Tower *tower, const Image *image, const char *out_path) {
    const size_t count = (size_t)image_tokens(image) * tower->config.out_size;
    AUTO_FREE float *embeddings = mem_alloc(count, sizeof *embeddings);
    double wall = INFINITY, cpu = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        const double start = clock_seconds();
        const clock_t cpu_start = clock();
        Encoding encoding = {&image->pixels, .embeddings = embeddings};
        while (!tower_encode(tower, &encoding, TOWER_PIECE_FLOPS))
            continue;
        wall = fmin(wall, clock_seconds() - start);
        cpu = fmin(cpu, (double)(clock() - cpu_start) / CLOCKS_PER_SEC);
    }
    printf("%.4f %.4f\n", wall, cpu);
    FILE *out = out_path ? fopen(out_path, "wb") : NULL;
    if (out) {
        fwrite(embeddings, sizeof *embeddings, count, out);
        fclose(out);
    }
}

static Status load(Runtime *runtime, char **argv, ImageList *images, Error *error) {
    const EngineOptions options = {
        .model = argv[1], .threads = (int)strtol(argv[3], NULL, 10), .max_model_len = 64};
    TRY(runtime_prepare(runtime, &options, error));
    TRY(runtime_load(runtime, &options, error));
    if (!runtime->multimodal.towers[0])
        return FAIL(error, STATUS_INVALID, "%s", runtime->multimodal.absence.message);
    AUTO(buffer_free) Buffer file = {0};
    Status status = file_read(argv[2], MAX_IMAGE_FILE_BYTES, &file, error);
    const ImageSource source = {.text = buffer_str(&file)};
    if (status == STATUS_OK)
        status = media_connector_add(&runtime->multimodal.connector, &source, images, error);
    return status;
}

int main(int argc, char **argv) {
    AUTO(runtime_close) Runtime runtime = {0};
    AUTO(image_list_free) ImageList images = {0};
    Error error = {"usage: bench-vision MODEL IMAGE THREADS [EMBEDDINGS]"};
    const bool is_loaded = argc >= 4 && load(&runtime, argv, &images, &error) == STATUS_OK;
    if (is_loaded)
        measure(runtime.multimodal.towers[0], images.items[0], argv[4]);
    else
        log_error("%s", error.message);
    return is_loaded ? EXIT_SUCCESS : EXIT_FAILURE;
}
