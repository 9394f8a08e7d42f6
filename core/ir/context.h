/* One compilation's memory, and its way out when it has to give up. */
#ifndef STEPFUSE_IR_CONTEXT_H
#define STEPFUSE_IR_CONTEXT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ir/decline.h"

typedef struct Chunk Chunk;

typedef struct {
    Chunk *chunks;
    size_t total_bytes;
    jmp_buf escape; /* where decline() lands; the arena makes unwinding leak-free */
    Reason cause;
    const char *reason; /* its name */
    char detail[200];
    int origin; /* the graph node being lowered, or -1 */
} Context;

/* Zeroed memory that lives until context_release(). Declines when memory runs out. */
void *allocate(Context *context, size_t count, size_t size);
void context_release(Context *context);
#define NEW(context, type, count) ((type *)allocate(context, (size_t)(count), sizeof(type)))

_Noreturn void decline(Context *context, Reason reason, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* A growing array of pointers. All zeros is the empty list. */
typedef struct {
    void **items;
    int count, capacity;
} List;

void list_push(Context *context, List *list, const void *item);
void list_extend(Context *context, List *list, const List *more);
/* The item's position, or -1. */
int list_find(const List *list, const void *item);
void list_sort(List *list, int (*compare)(const void *, const void *));

/* Also visits the items that the loop's body pushes. `name##_index` is the item's position. */
#define FOR_EACH(type, name, list)                                                                 \
    for (int name##_index = 0, name##_once = 1; name##_once; name##_once = 0)                      \
        for (type * name; /* NOLINT(bugprone-macro-parentheses) */                                 \
             name##_index < (list).count && ((name = (list).items[name##_index]), 1);              \
             name##_index++)

/* A growing string. All zeros but the context is the empty string. */
typedef struct {
    Context *context;
    char *characters;
    size_t length, capacity;
} Text;

void append(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void append_list(Text *text, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));
const char *text_string(const Text *text);
const char *formatted(Context *context, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
uint64_t hash_string(const char *string);

#endif
