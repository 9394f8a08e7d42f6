"""Strings, lookup tables, and ragged and sparse tensors in eager code."""


def test_a_new_vocabulary_is_seen(agree):
    script = """
    index, words = keras.layers.StringLookup(vocabulary=["a", "b"]), tf.constant(["b", "c"])
    for i in range(16):
        if i == 8:
            index.set_vocabulary(["c", "a"])
        numbers = (index(words) + 1) * 2 - 2
        seen.append(numbers)
    """
    agree(script, least=10)


def test_a_table_that_changes_is_seen(agree):
    script = """
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
    for i in range(12):
        word = tf.constant("Ab"[i % 2])
        key = tf.strings.lower(word)
        count = tf.tanh(table.lookup(key)) + 1
        table.insert(key, count)
        seen.append([key, count])
    """
    agree(script, least=8)


def test_ragged_tensors_of_any_size_enter_and_leave_a_step(agree):
    script = """
    bags = [list(range(at % 7, at % 7 + 1 + at * at % 5)) for at in range(200)]
    table = tf.Variable(tf.reshape(tf.range(36.0), [12, 3]) / 9)
    for at in range(0, 180, 6):
        ids = tf.ragged.constant(bags[at : at + 6])
        with tf.GradientTape() as tape:
            rows = tf.nn.embedding_lookup(table, ids) * 2
            loss = tf.reduce_sum(tf.square(tf.reduce_mean(rows, 1)))
        table.assign_sub(0.01 * tf.convert_to_tensor(tape.gradient(loss, table)))
        lengths, height = ids.row_lengths(), ids.shape[0]
        seen.append([rows.to_list(), rows.shape.as_list()[::2], loss, lengths, height])
    """
    agree(script, least=20)


def test_a_sparse_tensor_is_made_in_a_step_and_leaves_it(agree):
    script = """
    for i in range(8):
        sparse = tf.sparse.from_dense(tf.nn.relu(x * w))
        total = tf.sparse.reduce_sum(sparse, 1)
        seen.append([sparse.indices, sparse.values, sparse.shape.as_list(), total])
    """
    agree(script, least=4)
