/* Creates nodes: shares equal ones, and hoists those that do not need their block. */
#include "ir/build.h"

enum { NODE_LIMIT = 4000000, DEPTH_LIMIT = 32 };

Program *program_new(Context *context, const StepfuseOptions *options)
{
    Program *program = NEW(context, Program, 1);
    program->context = context;
    program->options = *options;
    program->root = block_open(program, false);
    return program;
}

Block *block_open(Program *program, bool is_loop_body)
{
    Block *block = NEW(program->context, Block, 1);
    block->program = program;
    block->parent = program->current;
    block->depth = block->parent ? block->parent->depth + 1 : 0;
    block->is_loop_body = is_loop_body;
    if (block->depth > DEPTH_LIMIT)
        decline(program->context, DECLINE_TOO_DEEP, "loops and branches nest over %d deep",
                DEPTH_LIMIT);
    program->current = block;
    return block;
}

bool is_visible(const Node *node, const Block *block)
{
    while (block->depth > node->block->depth)
        block = block->parent;
    return block == node->block;
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * 0x9E3779B97F4A7C15U;
    return hash ^ hash >> 29;
}

static Node **bucket_of(const Program *program, const Node *node)
{
    uint64_t hash = mix((uint64_t)node->op << 8 | node->dtype, 0);
    hash = mix(hash, (uint64_t)node->number);
    for (int i = 0; i < node->input_count; i++)
        hash = mix(hash, (uint64_t)node->inputs[i]->id);
    for (int axis = 0; axis < node->shape.rank; axis++)
        hash = mix(hash, (uint64_t)node->shape.extents[axis]->id);
    return &program->buckets[hash & (uint64_t)(program->bucket_count - 1)];
}

static bool is_same(const Node *a, const Node *b)
{
    if (a->op != b->op || a->dtype != b->dtype || a->number != b->number ||
        a->combiner != b->combiner || a->input_count != b->input_count ||
        !same_shape(&a->shape, &b->shape))
        return false;
    for (int i = 0; i < a->input_count; i++)
        if (a->inputs[i] != b->inputs[i])
            return false;
    /* Loads are made out of program order, so one's guard says nothing of another's. */
    return a->op != OP_LOAD || a->after == b->after;
}

static void grow_table(Program *program)
{
    Node **old = program->buckets;
    int old_count = program->bucket_count;
    program->bucket_count = old_count ? 4 * old_count : 1024;
    program->buckets = NEW(program->context, Node *, program->bucket_count);
    for (int i = 0; i < old_count; i++)
        for (Node *node = old[i], *next; node; node = next) {
            Node **bucket = bucket_of(program, node);
            next = node->next_in_bucket;
            node->next_in_bucket = *bucket;
            *bucket = node;
        }
}

static Node *find_equal(const Program *program, const Node *draft)
{
    for (Node *node = *bucket_of(program, draft); node; node = node->next_in_bucket)
        if (is_same(node, draft) && is_visible(node, draft->block) &&
            (!program->order_limit || node->order <= program->order_limit || is_constant(node)))
            return node;
    return NULL;
}

/* Work leaves loops, but not branches, where it might never run. What costs nothing goes to the
 * innermost block of its inputs, whichever block is current. */
static Block *hoisted_block(const Program *program, const Node *node)
{
    Block *innermost = program->root;
    for (int i = 0; i < node->input_count + node->shape.rank; i++) {
        const Node *input =
            i < node->input_count ? node->inputs[i] : node->shape.extents[i - node->input_count];
        innermost = input->block->depth > innermost->depth ? input->block : innermost;
    }
    if (is_view(node->op) || node->op == OP_PACK || node->op == OP_RANGE ||
        node->op == OP_UNDEFINED || (node->shape.rank == 0 && node->op != OP_CALL))
        return innermost;
    Block *block = program->current;
    while (block->depth > innermost->depth && block->is_loop_body)
        block = block->parent;
    return block;
}

static Node *create(Program *program, const Node *draft)
{
    Context *context = program->context;
    if (program->nodes.count >= NODE_LIMIT)
        decline(context, DECLINE_TOO_LARGE, "the program needs over %d nodes", NODE_LIMIT);
    Node *node = NEW(context, Node, 1);
    *node = *draft;
    node->inputs = NEW(context, Node *, draft->input_count);
    for (int i = 0; i < draft->input_count; i++) {
        node->inputs[i] = draft->inputs[i];
        node->index_mask |= draft->inputs[i]->index_mask;
    }
    node->id = program->nodes.count;
    node->order = program->order_limit ? program->order_limit : node->id;
    node->origin = context->origin;
    list_push(context, &program->nodes, node);
    return node;
}

Node *intern(Program *program, Node draft, Placement placement)
{
    if (program->nodes.count >= program->bucket_count)
        grow_table(program);
    draft.block = placement == PLACE_FREELY ? hoisted_block(program, &draft) : program->current;
    Node *node = placement == PLACE_UNIQUE ? NULL : find_equal(program, &draft);
    if (node)
        return node;
    check_size(program, &draft.shape);
    node = create(program, &draft);

    if (placement != PLACE_FREELY && node->op != OP_LOAD && node->op != OP_COPY &&
        node->op != OP_PARAMETER)
        node->after = program->current->last_check;
    if (placement != PLACE_UNIQUE) {
        Node **bucket = bucket_of(program, node);
        node->next_in_bucket = *bucket;
        *bucket = node;
    }
    return node;
}

Node *result_new(Node *owner, Dtype dtype, Shape shape)
{
    Program *program = program_of(owner);
    check_size(program, &shape);
    Node *result = create(program, &(Node){.op = OP_RESULT,
                                           .dtype = dtype,
                                           .shape = shape,
                                           .input_count = 1,
                                           .inputs = &owner,
                                           .number = owner->results.count});
    result->block = owner->block;
    result->order = owner->order;
    list_push(program->context, &owner->results, result);
    return result;
}
