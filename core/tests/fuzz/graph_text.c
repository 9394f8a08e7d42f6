/* libFuzzer's entry: any bytes are compiled or declined. Run it with `make fuzz`. */
#include <stdlib.h>

#include "include/stepfuse.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
    StepfuseOptions options = {.vector_bytes = 32, .thread_count = 2, .graph_rewrites = 1};
    StepfuseCompilation *result = stepfuse_compile((const char *)bytes, length, &options);
    if (result && !result->source == !result->decline_reason)
        abort();
    stepfuse_compilation_free(result);
    return 0;
}
