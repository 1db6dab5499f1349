#include "engine/load/weights/source_builder.h"

#include "engine/base/memory.h"
#include "engine/load/format/quantize.h"

bool builder_has(const SourceBuilder *builder, const char *name) {
    return checkpoint_has(builder->checkpoint, builder->config, (WeightName){builder->layer, name});
}

// These lose several times as much for each weight as the others do, so they never get 4 bits: the
// head, keys and values, a shared expert, and the last layer's feed-forward block.
static bool is_sensitive(const SourceBuilder *builder, Role role, const char *name) {
    if (role == ROLE_FFN || role == ROLE_EXPERT)
        return builder->layer == builder->config->layer_count - 1 ||
               (role == ROLE_FFN && builder->config->ffn.experts > 0);
    return role == ROLE_HEAD || role == ROLE_TIED_HEAD || strcmp(name, "self_attn.k_proj") == 0 ||
           strcmp(name, "self_attn.v_proj") == 0;
}

static Quantization flag_for(Role role, const Precision *precision) {
    if (role == ROLE_FFN || role == ROLE_EXPERT)
        return precision->ffn;
    return role == ROLE_DENSE || role == ROLE_HEAD || role == ROLE_TIED_HEAD ? precision->dense
                                                                             : QUANTIZE_NONE;
}

static Weights *find(SourceBuilder *builder, const char *name, bool is_module, Shape shape) {
    static const Checkpoint random;
    Weights *weights = arena_alloc(&builder->sources->arena, 1, sizeof *weights);
    const WeightName full = {builder->layer, name};
    if (builder->status == STATUS_OK)
        builder->status = checkpoint_find(builder->checkpoint, builder->config, full, is_module,
                                          shape, weights, builder->error);
    if (builder->status != STATUS_OK) // something whole, for the walk to go on with
        checkpoint_find(&random, builder->config, full, is_module, shape, weights, builder->error);
    return weights;
}

// For a plan that has only the config: a layout of the size that it names. Makers quantize the
// experts of a model that has them, but often nothing else; and of a dense model, every layer.
static void assume_scheme(const SourceBuilder *builder, Role role, StoredMatrix *matrix) {
    const Scheme *scheme = &builder->checkpoint->scheme;
    const bool is_quantized = builder->config->ffn.experts > 0
                                  ? role == ROLE_EXPERT
                                  : role == ROLE_FFN || role == ROLE_DENSE;
    if (builder->checkpoint->tensors || scheme->bits == 0 || !is_quantized)
        return;
    stored_quantize(matrix, scheme->bits == 4 ? QUANTIZE_INT4 : QUANTIZE_INT8);
    if (scheme->size_count > 0 && scheme->sizes[0] % DEPTH_STEP == 0)
        matrix->layout.group = scheme->sizes[0];
}

StoredRows builder_find_rows(SourceBuilder *builder, Role role, const char *name, Shape shape) {
    Weights *weights = find(builder, name, true, shape);
    weights->coarsest = is_sensitive(builder, role, name) ? QUANTIZE_INT8 : QUANTIZE_INT4;
    assume_scheme(builder, role, &weights->matrix);
    const Quantization asked = flag_for(role, builder->precision);
    weights->matrix.is_spared_int4 = asked > weights->coarsest && builder->checkpoint->tensors &&
                                     weights->matrix.layout.codes == CODES_NONE;
    stored_quantize(&weights->matrix, MIN(asked, weights->coarsest));
    return (StoredRows){.weights = weights, .rows = (int)shape.sizes[0]};
}

Range builder_own_heads(const SourceBuilder *builder, int count) {
    const Group *group = builder->part ? builder->part->group : &(Group){.slices = 1};
    return range_share((Range){0, count}, 1, group->slice, group->slices);
}

// Whether the part is the first to read weights that each slice of each replica reads.
static bool is_first_reader(const SourceBuilder *builder) {
    return builder->model->groups.begin == 0 &&
           (!builder->part || builder->part->group->slice == 0);
}

static bool only_drafts(const SourceBuilder *builder) {
    return builder->layer == MTP_HEAD || builder->layer == builder->config->layer_count;
}

// Whether the disk tier's files depend on the weights that are being read.
static bool is_stored(const SourceBuilder *builder) {
    return !only_drafts(builder) || builder->config->stores_mtp;
}

// Vectors

void builder_add_vector(SourceBuilder *builder, Copies *copies, const char *name, Shape shape,
                        Range own, VectorKind kind) {
    const Weights *weights = find(builder, name, false, shape);
    const StoredTensor *tensor = weights->matrix.planes[PLANE_CODES].tensor;
    if (tensor)
        builder->status = expect_float(tensor, &(FloatType){0}, builder->error);
    // Each stage of a pipeline has the norms that come before the head.
    const bool feeds_head = builder->layer < 0 && strcmp(name, "norm.weight") == 0;
    const bool is_repeated = feeds_head && builder->part != builder->model->parts;
    VectorSource source = {
        .weights = weights,
        .only_drafts = only_drafts(builder),
        .hashed = is_first_reader(builder) && !is_repeated && is_stored(builder),
        .stored_count = shape.sizes[0] * MAX(shape.sizes[2], 1),
        .first = own.begin,
        .count = range_size(own),
        .kind = kind,
        .factor = feeds_head ? builder->config->logits_scale : 1,
        .model = builder->model,
        .part = builder->part,
    };
    const Range teams = builder->part->group->teams;
    copies->on_team = arena_alloc(&builder->model->arena, teams.end, sizeof *copies->on_team);
    Sources *all = builder->sources;
    all->vectors = mem_grow(all->vectors, &all->vector_capacity,
                            all->vector_count + range_size(teams), sizeof source);
    for (source.team = teams.begin; source.team < teams.end; source.team++) {
        source.values = &copies->on_team[source.team];
        all->vectors[all->vector_count++] = source;
        source.hashed = false;
    }
}

// Matrices

// NULL for a matrix that stays on the host, as the MTP head's do.
static const DeviceStream *device_stream_for(const SourceBuilder *builder,
                                             const MatrixSource *source) {
    const Role role = source->role;
    if (role == ROLE_HEAD && builder->precision->offload & OFFLOAD_HEAD)
        return &builder->model->parts->device_stream;
    const bool is_dense = role == ROLE_DENSE || role == ROLE_GATE || role == ROLE_FFN;
    return is_dense && !source->only_drafts && builder->precision->offload & OFFLOAD_DENSE
               ? &builder->part->device_stream
               : NULL;
}

// Unless the caller has folded it. A gather needs all of the matrix to be in activation order, and
// to be multiplied as it is packed.
static OrderUse order_use(const MatrixSource *source) {
    bool any = false, all = true;
    for (int i = 0; i < MAX_PIECES && source->pieces[i].rows > 0; i++) {
        any |= source->pieces[i].weights->matrix.has_act_order;
        all &= source->pieces[i].weights->matrix.has_act_order;
    }
    const bool is_decoded = source->matrix->device_stream || source->role == ROLE_EMBEDDING ||
                            source->role == ROLE_TIED_HEAD || source->role == ROLE_DRAFT_HEAD;
    return !any ? ORDER_NONE : all && !is_decoded ? ORDER_GATHERED : ORDER_EXPANDED;
}

static Layout piece_layout(const MatrixSource *source, int piece) {
    const Layout stored = source->pieces[piece].weights->matrix.layout;
    if (source->order == ORDER_EXPANDED)
        return float_layout(FLOAT_F32);
    return layout_cut(stored, source->order == ORDER_GATHERED ? (Columns){0}
                                                              : source_columns(source, piece));
}

// Gives the matrix the columns that its gathered input needs. Modules that share an input have the
// same order, but for ties that rounding has broken differently.
static void widen_for_gather(SourceBuilder *builder, MatrixSource *source, Range columns) {
    Matrix *matrix = source->matrix;
    const StoredRows *a = &source->pieces[0], *b = &source->pieces[1]; // a third is of a's module
    bool are_same = true;
    if (b->rows > 0 && builder->status == STATUS_OK)
        builder->status = act_order_compare(&a->weights->matrix, a->first_row, &b->weights->matrix,
                                            b->first_row, &are_same, builder->error);
    source->orders_differ = !are_same;
    matrix->gathered_from = range_size(columns);
    matrix->columns = are_same
                          ? act_order_room(a->weights->matrix.columns, columns, &matrix->layout)
                          : 2 * ROUND_UP(range_size(columns), matrix->layout.group);
    if (builder->part) {
        ModelConfig *config = &builder->model->parts[builder->part - builder->model->parts].config;
        config->widest_gather = MAX(config->widest_gather, matrix->columns);
    }
}

void builder_add_matrix(SourceBuilder *builder, MatrixSource source, Range columns) {
    Matrix *matrix = source.matrix;
    source.only_drafts = only_drafts(builder);
    *matrix = (Matrix){.columns = range_size(columns),
                       .device_stream = device_stream_for(builder, &source)};
    source.first_column = columns.begin;
    if (source.order != ORDER_FOLDED)
        source.order = order_use(&source);
    for (int i = 0; i < MAX_PIECES && source.pieces[i].rows > 0; i++) {
        const Layout own = piece_layout(&source, i);
        matrix->layout = i == 0 ? own : layout_join(matrix->layout, own);
        matrix->rows += source.pieces[i].rows;
    }
    if (source.order == ORDER_GATHERED)
        widen_for_gather(builder, &source, columns);
    if (source.role == ROLE_DRAFT_HEAD)
        matrix->layout = quantized_layout(QUANTIZE_INT4);
    matrix->panel_bytes = layout_panel_bytes(&matrix->layout, matrix->columns);
    source.hashed = source.copied ? is_first_reader(builder)
                                  : builder->model->groups.begin == 0 && columns.begin == 0;
    source.hashed &= source.role != ROLE_DRAFT_HEAD && is_stored(builder);
    matrix->device.outputs = matrix->device_stream ? matrix_panels(matrix) * PANEL_ROWS : 0;
    source.model = builder->model;
    if (range_size(source.teams) == 0)
        source.teams = builder->part ? builder->part->group->teams : builder->model->teams;

    Sources *all = builder->sources;
    ARRAY_PUSH(all->matrices, all->matrix_count, all->matrix_capacity, source);
}
