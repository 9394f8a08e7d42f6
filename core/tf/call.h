/* One call of a program on TensorFlow's tensors and variables, from the op or from Python. */
#ifndef SF_TF_CALL_H
#define SF_TF_CALL_H

#include "runtime/program_set.h"
#include "runtime/streams.h"
#include "tf/api.h"
#include "tf/call_out.h"
#include "tf/variable.h"

/* One more status beside those that a program returns: no program takes these inputs. */
enum { CALL_FITS_NOTHING = SF_OUT_OF_MEMORY + 1 };

typedef struct Hold Hold;

typedef struct {
    /* The caller sets these. */
    ProgramSet *program_set;
    Streams *streams;
    int32_t first_stream; /* the one that the program numbers zero */
    int32_t input_count, output_count;
    int64_t runs_wanted;
    int64_t counter; /* the scalar int64 input that goes up after each run, if it names one */

    /* And may read these. */
    TF_Status *status;
    int64_t runs_completed;
    TF_Tensor **outputs;

    const sf_program *program;
    bool missed;      /* no program fitted the inputs */
    bool has_weights; /* that routines may keep packed */
    int32_t hold_count;
    Tickets tickets;
    /* These share one allocation with `outputs`, and have a place for each input. */
    StepfuseInput *types;
    Hold *holds; /* in order of address */
    sf_int64 *extents;
    void **data, **addresses; /* the data of strings, or of a table, is its address */
    TF_Tensor **views;
} Call;

/* Returns false when memory runs out. Either way, `call_end` must follow. */
bool call_begin(Call *call);
void call_end(Call *call);

/* Each takes ownership of what it is given. Null fits no program. A table's handle is a tensor. */
void call_set_tensor(Call *call, int32_t input, TF_Tensor *view);
void call_set_variable(Call *call, int32_t input, Variable *variable);
/* The caller keeps this one locked for writing. Set them in the order of the inputs. */
void call_set_locked_variable(Call *call, int32_t input, TF_Tensor *view);

/* Runs the first program of the program set that fits the inputs, with its variables locked. */
sf_int32 call_execute(Call *call);

#endif
