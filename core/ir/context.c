#include "ir/context.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 256 << 10 };
static const size_t MEMORY_LIMIT = (size_t)2 << 30;

struct Chunk {
    Chunk *next;
    size_t used, capacity;
    alignas(max_align_t) char bytes[];
};

void *allocate(Context *context, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > MEMORY_LIMIT - context->total_bytes)
        decline(context, DECLINE_TOO_LARGE, "compiling would take over 2 GiB");
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    Chunk *chunk = context->chunks;
    if (!chunk || bytes > chunk->capacity - chunk->used) {
        size_t capacity = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        chunk = calloc(1, sizeof(Chunk) + capacity);
        if (!chunk)
            decline(context, DECLINE_TOO_LARGE, "memory ran out while compiling");
        chunk->next = context->chunks;
        chunk->capacity = capacity;
        context->chunks = chunk;
    }
    context->total_bytes += bytes;
    chunk->used += bytes;
    return chunk->bytes + chunk->used - bytes;
}

void context_release(Context *context)
{
    while (context->chunks) {
        Chunk *next = context->chunks->next;
        free(context->chunks);
        context->chunks = next;
    }
}

void decline(Context *context, Reason reason, const char *format, ...)
{
#define AS_REASON_TEXT(name, text) text,
    static const char *const names[] = {DECLINE_REASONS(AS_REASON_TEXT)};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(context->detail, sizeof context->detail, format, arguments);
    va_end(arguments);
    context->cause = reason;
    context->reason = names[reason];
    longjmp(context->escape, 1);
}

void list_push(Context *context, List *list, const void *item)
{
    if (list->count == list->capacity) {
        list->capacity = list->capacity ? 2 * list->capacity : 4;
        void **items = NEW(context, void *, list->capacity);
        for (int i = 0; i < list->count; i++)
            items[i] = list->items[i];
        list->items = items;
    }
    list->items[list->count++] = (void *)item;
}

void list_extend(Context *context, List *list, const List *more)
{
    for (int i = 0; i < more->count; i++)
        list_push(context, list, more->items[i]);
}

int list_find(const List *list, const void *item)
{
    for (int i = 0; i < list->count; i++)
        if (list->items[i] == item)
            return i;
    return -1;
}

void list_sort(List *list, int (*compare)(const void *, const void *))
{
    if (list->count > 1)
        qsort((void *)list->items, (size_t)list->count, sizeof(void *), compare);
}

void append_list(Text *text, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    size_t length = (size_t)vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (text->length + length >= text->capacity) {
        text->capacity = 2 * text->capacity + length + 1;
        char *characters = NEW(text->context, char, text->capacity);
        memcpy(characters, text_string(text), text->length);
        text->characters = characters;
    }
    (void)vsnprintf(text->characters + text->length, length + 1, format, arguments);
    text->length += length;
}

void append(Text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    append_list(text, format, arguments);
    va_end(arguments);
}

const char *text_string(const Text *text)
{
    return text->characters ? text->characters : "";
}

const char *formatted(Context *context, const char *format, ...)
{
    Text text = {.context = context};
    va_list arguments;
    va_start(arguments, format);
    append_list(&text, format, arguments);
    va_end(arguments);
    return text_string(&text);
}

uint64_t hash_string(const char *string)
{
    uint64_t hash = 0xcbf29ce484222325U;
    for (; *string; string++)
        hash = (hash ^ (unsigned char)*string) * 0x100000001b3U;
    return hash;
}
