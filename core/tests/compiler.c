/* The compiler, without TensorFlow: what it folds, fuses and declines, and damaged graph text. */
#include <glob.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "include/stepfuse.h"
#include "tests/expect.h"

enum { MOST_TEXT = 1 << 20 };
static const StepfuseOptions options = {.vector_bytes = 32,
                                        .thread_count = 2,
                                        .graph_rewrites = 1,
                                        .prints_text = 1,
                                        .verifies_plan = 1};

#define INPUT(index) "node _Input 0 1 0 1 index ints 1 " #index "\n"
#define ARGUMENT(index) "node _Argument 0 1 0 1 index ints 1 " #index "\n"

static StepfuseCompilation *compile(const char *text)
{
    return stepfuse_compile(text, strlen(text), &options);
}

static int count_of(const char *text, const char *word)
{
    const char *found = text ? strstr(text, word) : NULL;
    return found ? 1 + count_of(found + 1, word) : 0;
}

static bool is_declined(const char *text, const char *reason)
{
    StepfuseCompilation *result = compile(text);
    bool matches = result->decline_reason && !strcmp(result->decline_reason, reason);
    stepfuse_compilation_free(result);
    return matches;
}

static void test_folding_and_sharing(void)
{
    StepfuseCompilation *result =
        compile("input tensor 1 2 -1 5\nfunction\n" INPUT(0) "node Exp 1 1 1 0:0 0\n"
                                                             "node Exp 2 1 1 0:0 0\n"
                                                             "node Shape 3 1 1 1:0 0\n"
                                                             "node Reshape 4 1 2 2:0 3:0 0\n"
                                                             "node Mul 5 1 2 1:0 4:0 0\n"
                                                             "node Tanh 6 1 1 0:0 0\n"
                                                             "return 1 5:0\n");
    EXPECT(count_of(result->ir_text, "EXP(") == 1 && count_of(result->ir_text, "MULTIPLY(") == 1);
    EXPECT(!count_of(result->ir_text, "RESHAPE") && !count_of(result->ir_text, "TANH"));
    EXPECT(!count_of(result->plan_text, "check") && count_of(result->plan_text, "lanes=") == 1);
    stepfuse_compilation_free(result);
}

/* The gradient's product, the penalty and the update are one pass over the weights, in place. */
static void test_update_is_an_epilogue(void)
{
    StepfuseCompilation *result = compile(
        "input variable 1 2 300 64\ninput tensor 1 2 32 300\ninput tensor 1 2 32 64\n"
        "function\n" INPUT(0) INPUT(1) INPUT(2) "node ReadVariableOp 1 1 1 0:0 0\n"
                                                "node L2Loss 2 1 1 3:0 0\n"
                                                "node MatMul 3 1 2 1:0 2:0 1 transpose_a ints 1 1\n"
                                                "node AddV2 4 1 2 5:0 3:0 0\n"
                                                "node AssignSubVariableOp 5 0 2 0:0 6:0 0\n"
                                                "return 1 4:0\n");
    EXPECT(count_of(result->plan_text, "[300, 64]") == 1);
    EXPECT(count_of(result->plan_text, "epilogue") == 1);
    EXPECT(count_of(result->plan_text, "@input0") == 2); /* one step reads it and writes it */
    stepfuse_compilation_free(result);
}

static void test_declines_name_their_node(void)
{
    StepfuseCompilation *result = compile("input tensor 1 0\nfunction\n" ARGUMENT(
        0) "node Unheard 7 1 1 0:0 0\nreturn 1 1:0\n"
           "function\n" INPUT(0) "node PartitionedCall 9 1 1 0:0 1 f functions 1 0\n"
                                 "return 1 1:0\n");
    EXPECT(!strcmp(result->decline_reason, "unsupported_op"));
    EXPECT(result->decline_origin == 7);
    stepfuse_compilation_free(result);
    EXPECT(is_declined("", "malformed_graph"));
    EXPECT(is_declined("function\nreturn 1 0:0\n", "malformed_graph"));
    EXPECT(is_declined("input tensor 11 0\nfunction\nreturn 0\n", "unsupported_dtype"));
    EXPECT(is_declined("input tensor 1 13 1 1 1 1 1 1 1 1 1 1 1 1 1\nfunction\nreturn 0\n",
                       "rank_too_high"));
    EXPECT(is_declined("input tensor 1 1 2\ninput tensor 1 1 3\nfunction\n" INPUT(0)
                           INPUT(1) "node Mul 1 1 2 0:0 1:0 0\nreturn 1 2:0\n",
                       "invalid_shape"));
}

/* Each function runs the one before it on one side of a branch. */
static const char *nested_branches(char *text, int depth)
{
    char *end = text + sprintf(text, "input tensor 10 0\nfunction\n" ARGUMENT(0) "return 1 0:0\n");
    for (int level = 0; level < depth; level++)
        end += sprintf(end,
                       "function\n%snode If 1 1 2 0:0 0:0 2 then_branch functions 1 %d "
                       "else_branch functions 1 0\nreturn 1 1:0\n",
                       level + 1 < depth ? ARGUMENT(0) : INPUT(0), level);
    return text;
}

static void test_nesting_limit(char *text)
{
    StepfuseCompilation *result = compile(nested_branches(text, 32));
    EXPECT(!result->decline_reason);
    stepfuse_compilation_free(result);
    EXPECT(is_declined(nested_branches(text, 33), "nested_too_deeply"));
}

/* Whatever a few changed digits make of a real graph, it is compiled or declined. */
static void test_damage(const char *path, char *text)
{
    enum { ROUNDS = 300 };
    FILE *file = fopen(path, "rb");
    if (!file)
        abort();
    size_t length = fread(text, 1, MOST_TEXT, file);
    (void)fclose(file);
    uint64_t random = 1;
    for (int round = 0; round < ROUNDS; round++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        char *victim = text + (random >> 24) % length;
        while (victim > text && (*victim < '0' || *victim > '9'))
            victim--;
        char original = *victim;
        *victim = round ? (char)('0' + (random >> 16) % 10) : original;
        StepfuseCompilation *result = stepfuse_compile(text, length, &options);
        EXPECT(round ? !result->source != !result->decline_reason : result->source != NULL);
        stepfuse_compilation_free(result);
        *victim = original;
    }
}

int main(void)
{
    static char text[MOST_TEXT];
    test_folding_and_sharing();
    test_update_is_an_epilogue();
    test_declines_name_their_node();
    test_nesting_limit(text);
    glob_t graphs;
    (void)sprintf(text, "%.*sgraphs/*.txt", (int)(strrchr(__FILE__, '/') + 1 - __FILE__), __FILE__);
    EXPECT(glob(text, 0, NULL, &graphs) == 0);
    for (size_t i = 0; i < graphs.gl_pathc; i++)
        test_damage(graphs.gl_pathv[i], text);
    globfree(&graphs);
    return failures > 0;
}
