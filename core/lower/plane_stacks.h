/* A convolution of volumes is one of images, whose channels hold a plane for each tap in depth. */
#ifndef STEPFUSE_LOWER_PLANE_STACKS_H
#define STEPFUSE_LOWER_PLANE_STACKS_H

#include "lower/window.h"

typedef struct {
    Window depth, planes;
    Shape padded; /* the depth window's input, with its padding */
    int taps;
} Stack;

Stack stack_of(const Site *site, Shape volumes, const Shape *filter);
/* The images that the window over planes reads. */
Node *stack_planes(const Site *site, const Stack *stack, Node *volumes);
/* Its gradient, in the shape of the depth window's input. */
Node *unstack_planes(const Site *site, const Stack *stack, Node *planes);

#endif
