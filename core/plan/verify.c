/* Checks a finished plan for aliasing. It walks the steps in order and tracks which tensor each
 * piece of memory holds, so it shares no reasoning with the live ranges that made the plan.
 * verify_races.c checks the steps that run on several threads. */
#include "plan/verify.h"

/* A range of scratch bytes or of buffers, or one input, output or constant, and what it holds. */
typedef struct {
    const Storage *storage;
    int64_t first, end;
    const Node *value;
} Resident;

typedef struct {
    Plan *plan;
    List residents;
    const Node **sources; /* by id: for a copy that was elided, the tensor that it names */
    bool has_written_variable;
} Verifier;

void expect_of_step(const Step *step, bool condition, const char *fault)
{
    if (!condition)
        decline(step->sequence->block->program->context, DECLINE_INTERNAL, "the step of %%%d %s",
                step->node ? step->node->id : -1, fault);
}

static const Node *source_of(const Verifier *verifier, const Node *tensor)
{
    return verifier->sources[tensor->id] ? verifier->sources[tensor->id] : tensor;
}

static Resident resident_for(const Verifier *verifier, Node *tensor)
{
    const Storage *storage = storage_of(verifier->plan, tensor);
    bool is_scratch = storage->kind == STORAGE_SCRATCH;
    int64_t first = storage->number;
    for (const Step *owner = storage->home->owner; owner; owner = owner->sequence->owner)
        first += is_scratch ? owner->frame_offset : owner->first_buffer;
    int64_t size = is_scratch ? static_size(&tensor->shape) * dtype_info[tensor->dtype].bytes
                              : storage->kind == STORAGE_BUFFER;
    return (Resident){storage, first, first + size, source_of(verifier, tensor)};
}

/* Forgets whatever else lies in the tensor's memory, and with `own_too` its storage's tensor. */
static void evict(Verifier *verifier, Node *tensor, bool own_too)
{
    Resident written = resident_for(verifier, tensor);
    int kept = 0;
    FOR_EACH (Resident, other, verifier->residents) {
        bool overlaps = other->storage->kind == written.storage->kind &&
                        other->first < written.end && written.first < other->end &&
                        other->first < other->end && written.first < written.end;
        if (!(other->storage == written.storage ? own_too : overlaps))
            verifier->residents.items[kept++] = other;
    }
    verifier->residents.count = kept;
}

static void put(Verifier *verifier, Node *tensor)
{
    evict(verifier, tensor, true);
    Resident *resident = NEW(verifier->plan->context, Resident, 1);
    *resident = resident_for(verifier, tensor);
    list_push(verifier->plan->context, &verifier->residents, resident);
}

static void expect_present(const Verifier *verifier, const Step *step, Node *tensor)
{
    const Storage *storage = storage_of(verifier->plan, tensor);
    bool is_present = static_size(&tensor->shape) == 0;
    FOR_EACH (Resident, resident, verifier->residents)
        is_present |=
            resident->storage == storage && resident->value == source_of(verifier, tensor);
    expect_of_step(step, is_present, "reads a tensor that has been overwritten");
}

/* A step may write over what it reads only element by element, and never over a routine's operand.
 */
static void verify_in_place(const Verifier *verifier, const Step *step, const Store *store)
{
    const Storage *written = storage_of(verifier->plan, store->tensor);
    const Shape *domain = &step->kernel->domain;
    FOR_EACH (Read, read, step->reads)
        if (read->load && read->tensor->note->step != step &&
            storage_of(verifier->plan, read->tensor) == written)
            expect_of_step(step,
                           same_address(read->load, store->address) ||
                               (is_dense(read->load, domain) && is_dense(store->address, domain)),
                           "overwrites elements that it has yet to read");
    FOR_EACH (Operand, operand, step->operands)
        if (operand->load)
            expect_of_step(
                step, storage_of(verifier->plan, operand->load->inputs[LOAD_TENSOR]) != written,
                "overwrites an operand of its routine");
}

static void evict_written(Verifier *verifier, const Step *control)
{
    const List *steps = steps_within(control);
    FOR_EACH (Step, step, *steps)
        FOR_EACH (Node, tensor, step->defines)
            evict(verifier, tensor, true);
}

static void verify_sequence(Verifier *verifier, const Sequence *sequence);

static void verify_control(Verifier *verifier, const Step *step)
{
    /* A later iteration finds what an earlier one has written. */
    if (step->node->op == OP_LOOP)
        evict_written(verifier, step);
    List before = verifier->residents;
    bool wrote_before = verifier->has_written_variable, wrote = wrote_before;
    FOR_EACH (Block, body, step->node->bodies) {
        verifier->residents = (List){0};
        verifier->has_written_variable = wrote_before;
        list_extend(verifier->plan->context, &verifier->residents, &before);
        FOR_EACH (Node, parameter, body->parameters)
            if (note_of(parameter)->is_live && parameter->shape.rank)
                put(verifier, parameter);
        verify_sequence(verifier, body->sequence);
        wrote |= verifier->has_written_variable;
    }
    expect_of_step(step, !(wrote && step->may_fail && step->node->op == OP_LOOP),
                   "can fail after an earlier iteration has written a variable");
    verifier->residents = before;
    verifier->has_written_variable = wrote;
    evict_written(verifier, step);
}

/* One kernel may make several updates in a row, of which only the last is left in memory. */
static bool is_updated_again(const Step *step, const Node *tensor)
{
    FOR_EACH (Node, other, step->defines)
        if (other->op == OP_UPDATE && other->inputs[0] == tensor)
            return true;
    return false;
}

static void verify_step(Verifier *verifier, const Step *step)
{
    expect_of_step(step, !(step->may_fail && verifier->has_written_variable),
                   "can fail after a variable has been written");
    if (step->kind == STEP_COMPUTE)
        FOR_EACH (Node, tensor, step->defines) {
            evict(verifier, tensor, false);
            verifier->has_written_variable |=
                storage_of(verifier->plan, tensor)->kind == STORAGE_INPUT;
        }
    FOR_EACH (Read, read, step->reads)
        if (read->tensor->note->step != step)
            expect_present(verifier, step, read->tensor);
    if (step->kernel)
        FOR_EACH (Store, store, step->kernel->stores)
            if (store->tensor->note->is_materialized)
                verify_in_place(verifier, step, store);
    if (step->kind == STEP_CONTROL)
        verify_control(verifier, step);
    FOR_EACH (Node, tensor, step->defines)
        if (!is_updated_again(step, tensor))
            put(verifier, tensor);
}

static void verify_sequence(Verifier *verifier, const Sequence *sequence)
{
    FOR_EACH (Step, step, sequence->steps) {
        if (!step->is_gone) {
            verify_step(verifier, step);
        } else {
            expect_present(verifier, step, step->moved->tensor);
            verifier->sources[step->node->id] = source_of(verifier, step->moved->tensor);
        }
    }
    FOR_EACH (Handover, handover, sequence->handovers)
        expect_present(verifier, handover->tensor->note->step, handover->tensor);
}

void verify_plan(Plan *plan)
{
    Verifier verifier = {plan,
                         .sources = NEW(plan->context, const Node *, plan->program->nodes.count)};
    FOR_EACH (Input, input, plan->program->inputs)
        put(&verifier, input->node);
    FOR_EACH (Storage, storage, plan->storages)
        if (storage->kind == STORAGE_CONSTANT)
            put(&verifier, storage->tensor);
    verify_sequence(&verifier, plan->program->root->sequence);
    FOR_EACH_STEP (step, plan)
        verify_threads(plan, step);
}
