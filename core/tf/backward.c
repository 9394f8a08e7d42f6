/* What a gradient tape calls for a result of native code, with no Python in between. */
#include "include/stepfuse.h"
#include "tf/python.h"

/* The list takes a reference of its own. */
static void put(PyObject *list, int32_t index, PyObject *item)
{
    if (index < 0)
        return;
    host.add_reference(item);
    host.set_list_item(list, index, item);
}

static PyObject *copy_of(PyObject *list)
{
    return host.slice(list, 0, host.list_size(list));
}

static PyObject *run(const StepfuseBackward *pass, PyObject *saved, PyObject *gradient)
{
    PyObject *operands = copy_of(pass->operands);
    if (!operands)
        return NULL;
    put(operands, pass->operand_places[0], gradient);
    for (ssize_t i = 0; i < host.list_size(saved); i++)
        put(operands, pass->operand_places[i + 1], host.list_item(saved, i));
    PyObject *outputs = host.call(pass->run, operands, NULL);
    host.drop_reference(operands);
    return outputs;
}

/* Takes over the reference to `outputs`. */
static PyObject *gradients_from(const StepfuseBackward *pass, PyObject *outputs)
{
    PyObject *gradients = copy_of(pass->no_gradients);
    for (ssize_t i = 0; gradients && i < host.list_size(outputs); i++)
        put(gradients, pass->output_places[i], host.list_item(outputs, i));
    host.drop_reference(outputs);
    return gradients;
}

static bool is_list(const StepfuseBackward *pass, PyObject *value)
{
    PyObject *type = host.type_of(value), *list = host.type_of(pass->operands);
    host.drop_reference(type);
    host.drop_reference(list);
    return type == list;
}

void *stepfuse_run_backward(const StepfuseBackward *pass, void *saved, void *seen, void *gradient)
{
    if (!pass->run || !host.is_eager_tensor(gradient))
        return host.call(pass->in_python, saved, seen, gradient, NULL);
    PyObject *answer = host.call(pass->is_unrecorded, NULL);
    if (!answer)
        return NULL;
    bool is_unrecorded = host.is_true(answer) == 1;
    host.drop_reference(answer);
    if (is_unrecorded) {
        PyObject *outputs = run(pass, saved, gradient);
        if (!outputs)
            return NULL;
        if (is_list(pass, outputs))
            return gradients_from(pass, outputs);
        host.drop_reference(outputs);
    }
    return host.call(pass->in_python, saved, seen, gradient, NULL);
}

void *stepfuse_pass_backward(void *gradient)
{
    PyObject *gradients = host.new_list(1);
    if (gradients)
        put(gradients, 0, gradient);
    return gradients;
}
