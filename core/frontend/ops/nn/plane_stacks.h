/* A convolution of volumes is one of images, whose channels hold a plane for each tap in depth. */
#ifndef STEPFUSE_FRONTEND_OPS_NN_PLANE_STACKS_H
#define STEPFUSE_FRONTEND_OPS_NN_PLANE_STACKS_H

#include "frontend/ops/nn/window.h"

typedef struct {
    Window depth, planes;
    Shape padded; /* the depth window's input, with its padding */
    int taps;
} Stack;

Stack stack_of(const TfOp *tf_op, Shape volumes, const Shape *filter);
/* The images that the window over planes reads. */
Node *stack_planes(const TfOp *tf_op, const Stack *stack, Node *volumes);
/* Its gradient, in the shape of the depth window's input. */
Node *unstack_planes(const TfOp *tf_op, const Stack *stack, Node *planes);

#endif
