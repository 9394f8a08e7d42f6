"""Pipelines from files, whose work on rows is done a batch at a time."""

import gzip
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from differential import assert_agree

from stepfuse.frontends.data.iterator import DirectIterator

Dataset = tf.data.Dataset
ROWS = 700
FEATURES = {
    "x": tf.io.FixedLenFeature([2], tf.float32),
    "name": tf.io.FixedLenFeature([], tf.string, "none"),
    "packed": tf.io.FixedLenFeature([], tf.string),
}


def lines(first=0):
    """As people save them: quoted separators, empty fields and accents."""
    names = ['"a,b"', "", "café", '"say ""hi"""', "Fig"]
    return [f"{at},{at / 8 if at % 7 else ''},{names[at % 5]}" for at in range(first, first + ROWS)]


@pytest.fixture
def shards(tmp_path):
    for at in range(3):
        text = "\r\n".join(["id,size,name", *lines(at * ROWS)])
        (tmp_path / f"{at}.csv").write_bytes(text.encode("utf-8-sig"))
    return tmp_path


@pytest.fixture
def records(tmp_path):
    with tf.io.TFRecordWriter(path := str(tmp_path / "rows.tfrecord")) as writer:
        for at in range(ROWS):
            example = tf.train.Example()
            features = example.features.feature
            features["x"].float_list.value.extend([at, -at / 2])
            features["packed"].bytes_list.value.append(tf.io.serialize_tensor([at, 1]).numpy())
            if at % 3:
                features["name"].bytes_list.value.append(b"n%d" % at)
            writer.write(example.SerializeToString())
    return path


def from_line(line):
    number, size, name = tf.io.decode_csv(line, [0, -1.0, "none"])
    pair = tf.stack([tf.cast(number, tf.float32), size]) * [0.5, 2.0]
    return {"pair": pair, "last": pair[-1:], "name": tf.strings.lower(name)}, number


def from_record(record):
    row = tf.io.parse_single_example(record, FEATURES)
    packed = tf.reshape(tf.io.parse_tensor(row["packed"], tf.int32), [2])
    return tf.reduce_sum(row["x"]), row["name"], tf.cumsum(packed)


def text_rows(folder, **manner):
    files = Dataset.list_files(str(folder / "*.csv"), seed=1)
    return files.interleave(lambda path: tf.data.TextLineDataset(path).skip(1), 2, **manner)


def read(iterator, count=10_000):
    """Each element's flat tensors, or the error in its place."""
    found = []
    for _ in range(count):
        try:
            found.append([each.numpy() for each in tf.nest.flatten(next(iterator))])
        except tf.errors.OpError as error:
            found.append([type(error).__name__, error.message.split("\n\t")[0][-38:]])
            if sum(type(each[0]) is str for each in found) > 2:
                break
        except StopIteration:
            break
    return found


def assert_same(found, expected):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        for pair in zip(ours, theirs, strict=True):
            assert_agree(*pair)


@pytest.fixture
def agree(compiled):
    """Three passes over the dataset, of which the first is dropped unread."""

    def check(make, rebatched=True, use=read):
        def passes():
            dataset = make()
            kind = type(iter(dataset))
            return kind, [*use(iter(dataset)), *use(iter(dataset))]

        _, expected = passes()
        with compiled(native=False, declines=True):
            kind, found = passes()
        assert (kind is DirectIterator) == rebatched
        assert_same(found, expected)
        return found

    return check


def by_length(rows):
    rows = rows.map(lambda row, number: tf.range(number % 9))
    return rows.bucket_by_sequence_length(tf.size, [3, 6], [16, 8, 4])


AFTER_THE_MAP = {
    "batch": lambda rows: rows.batch(64).prefetch(1),
    "shuffle": lambda rows: rows.shuffle(500, seed=2).batch(64, drop_remainder=True),
    "cache": lambda rows: rows.cache().shuffle(500, seed=2).batch(64),
    "one order cached": lambda rows: rows.shuffle(500, seed=2).batch(64).cache(),
    "repeat": lambda rows: rows.shuffle(500, seed=2).repeat(2).batch(256),
    "filter": lambda rows: rows.filter(lambda _, number: number % 3 > 0).skip(5).take(300),
    "padded": lambda rows: rows.map(lambda _, number: tf.range(number % 5)).padded_batch(64),
    "buckets": by_length,
    "zip": lambda rows: Dataset.zip(rows, Dataset.range(900)).batch(64),
}


@pytest.mark.parametrize("name", AFTER_THE_MAP)
def test_csv_shards(name, shards, agree):
    agree(lambda: AFTER_THE_MAP[name](text_rows(shards, num_parallel_calls=2).map(from_line)))


def test_a_map_after_a_repeated_shuffle(shards, agree):
    agree(lambda: text_rows(shards).shuffle(99, seed=3).repeat(2).map(from_line).batch(500))


def test_gzip(tmp_path, agree):
    (path := tmp_path / "rows.gz").write_bytes(gzip.compress("\n".join(lines()).encode()))
    agree(lambda: tf.data.TextLineDataset(str(path), "GZIP").map(from_line).batch(64))


def test_what_cannot_be_done_to_a_batch_is_a_native_loop(records, agree, compiled):
    def make():
        rows = tf.data.TFRecordDataset([records] * 2, num_parallel_reads=2)
        return rows.map(from_record, tf.data.AUTOTUNE).batch(100)

    agree(make)
    with compiled() as seen:
        assert len(list(make())) == seen.native_calls == 14


def test_texts_from_a_directory(tmp_path, agree):
    for at in range(300):
        (folder := tmp_path / "ab"[at % 2]).mkdir(exist_ok=True)
        (folder / f"{at}.txt").write_text(f"Review é {at}")
    agree(lambda: keras.utils.text_dataset_from_directory(tmp_path, batch_size=64, seed=1))


def test_a_static_table_in_the_map(shards, agree):
    def make():
        index = keras.layers.StringLookup(vocabulary=["fig", "café"])
        rows = text_rows(shards).map(from_line).map(lambda row, _: index(row["name"]))
        return rows.batch(64)

    agree(make)


BAD_PIPELINES = {
    "batch": lambda rows: rows.batch(32),
    "shuffle": lambda rows: rows.shuffle(100, seed=2).batch(32),
    "dropped": lambda rows: rows.batch(1100, drop_remainder=True),
    "cache": lambda rows: rows.cache().batch(32),
}


@pytest.mark.parametrize("name", BAD_PIPELINES)
def test_a_row_with_too_many_fields_raises_at_stocks_batch(name, shards, agree):
    with (shards / "1.csv").open("a") as file:
        file.write("\n1,2,3,4\n5,6,seven")
    found = agree(lambda: BAD_PIPELINES[name](text_rows(shards).map(from_line)), use=read_through)
    assert any(type(each[0]) is str and "Expect 3 fields" in each[1] for each in found)


def test_an_error_near_the_end_is_not_hidden_by_a_cache(tmp_path, agree):
    (path := tmp_path / "rows.csv").write_text("\n".join([*lines(), "1,2,3,4", "5,6,seven"]))

    def make():
        return tf.data.TextLineDataset(str(path)).map(from_line).cache().batch(32).prefetch(4)

    found = agree(make, use=read_through)
    assert sum(type(each[0]) is str for each in found) == 1


def test_a_parallel_map_above_a_cache_is_copied_once_that_is_full(shards, compiled):
    with compiled(native=False):
        rows = text_rows(shards).map(from_line).cache()
        dataset = rows.map(lambda _, n: n * 2, num_parallel_calls=2).batch(64)
        first = iter(dataset)
        expected = read(first)
        second = iter(dataset)
        assert type(first) is not DirectIterator and type(second) is DirectIterator
        assert_same(read(second), expected)


def read_through(iterator):
    return read(iterator, 200)


def test_a_damaged_record(records, agree):
    with Path(records).open("r+b") as file:
        file.seek(30_000)
        file.write(b"damaged")
    found = agree(lambda: tf.data.TFRecordDataset(records).map(from_record).batch(32))
    assert found[-1][0] == "DataLossError"


def test_a_missing_file(shards, agree):
    def make():
        files = Dataset.from_tensor_slices([str(shards / name) for name in ("0.csv", "gone.csv")])
        rows = files.flat_map(lambda path: tf.data.TextLineDataset(path).skip(1))
        return rows.map(from_line).shuffle(50, seed=1).batch(32)

    assert any(each[0] == "NotFoundError" for each in agree(make) if type(each[0]) is str)


def test_fit_trains_on_the_rows_before_an_error(shards, compiled):
    (shards / "2.csv").write_text("\n".join(["header", *lines(), "1"]))

    def train():
        keras.utils.set_random_seed(0)
        rows = text_rows(shards).map(from_line).map(lambda row, _: (row["pair"] / 999, 1.0))
        model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
        model.compile("adam", "mse")
        with pytest.raises(tf.errors.InvalidArgumentError, match="Expect 3 fields"):
            model.fit(rows.shuffle(64).batch(32), verbose=0, shuffle=False)
        return [[model.optimizer.iterations.numpy(), *model.get_weights()]]

    expected = train()
    with compiled():
        assert_same(train(), expected)


def test_a_checkpoint_of_the_iterator_opens_on_stock(shards, compiled):
    def make():
        return iter(text_rows(shards).map(from_line).shuffle(500, seed=2).batch(64))

    expected = read(make())
    with compiled(native=False):
        iterator = make()
        assert type(iterator) is DirectIterator
        found = read(iterator, 5)
        path = tf.train.Checkpoint(rows=iterator).save(shards / "saved")
    tf.train.Checkpoint(rows=(iterator := make())).restore(path)
    assert_same(found + read(iterator), expected)


def test_what_could_tell_is_left_alone(shards, agree):
    count = tf.Variable(0)
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 0)
    functions = [
        lambda line: tf.strings.length(line) + count,
        lambda line: table.lookup(line) + 1,
        lambda line: tf.random.uniform([], seed=1) + from_line(line)[0]["pair"],
    ]
    for function in functions:
        agree(lambda f=function: text_rows(shards).map(f).batch(512), rebatched=False)


def test_an_order_that_is_left_open_is_left_alone(shards, compiled):
    with compiled(native=False):
        rows = text_rows(shards, num_parallel_calls=2, deterministic=False)
        assert type(iter(rows.map(from_line).batch(8))) is not DirectIterator


ROW_FUNCTIONS = [
    lambda x: (x[1:, ::-1], x[..., None, 0], x[-1, 2], tf.reshape(x, [-1, 2])),
    lambda x: (tf.concat([x, x + 1], 0), tf.stack([x, x], -1), *tf.unstack(x, axis=1)),
    lambda x: (x - x[0], x[:, :1] * x, x[0] + tf.ones([2, 2, 3]), tf.expand_dims(x, 1)),
    lambda x: (tf.one_hot(tf.cast(x, tf.int32), 4, axis=0), 7, tf.where(x > 2, x, 0.0)),
    lambda x: tf.cond(x[0, 0] > 3, lambda: x, lambda: -x) / tf.reduce_max(x + 1),
    tf.function(lambda x: tf.strings.substr(tf.strings.as_string(x), 1, 3)),
]


@pytest.mark.parametrize("function", ROW_FUNCTIONS)
def test_functions_of_rows(function, agree):
    rows = np.random.default_rng(0).integers(0, 9, (40, 2, 3)).astype("float32")
    source = lambda: Dataset.range(2).flat_map(lambda _: Dataset.from_tensor_slices(rows))  # noqa: E731
    agree(lambda: source().map(function).batch(3))


def test_a_check_that_nothing_reads_is_kept(agree):
    def checked(number):
        tf.debugging.assert_less(number, np.int64(50), "too large")
        return number * 2

    found = agree(
        lambda: Dataset.range(2).flat_map(lambda _: Dataset.range(51)).map(checked).batch(8)
    )
    assert any(type(each[0]) is str for each in found)


@pytest.mark.thorough
def test_memory_does_not_grow_with_the_file(tmp_path, python):
    script = """if True:
        import resource, stepfuse, tensorflow as tf
        stepfuse.enable()
        for count in (100_000, 1_000_000):
            with open("rows.csv", "w") as file:
                file.writelines(f"{at},{'x' * 200}\\n" for at in range(count))
            rows = tf.data.TextLineDataset("rows.csv")
            rows = rows.map(lambda line: tf.io.decode_csv(line, [0, ""])).shuffle(1000)
            iterator = iter(rows.batch(256))
            assert type(iterator).__name__ == "DirectIterator"
            assert sum(len(batch[0]) for batch in iterator) == count
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """
    usual, tenfold = map(int, python("-c", script).stdout.split())
    assert tenfold - usual < 30_000  # In KB. The file has grown by 190,000.


def test_csv_datasets(shards, agree):
    def rows():
        return tf.data.experimental.CsvDataset(str(shards / "0.csv"), [0, -1.0, ""], header=True)

    def columns():
        pattern, manner = str(shards / "*.csv"), {"num_epochs": 1, "shuffle_seed": 1}
        return tf.data.experimental.make_csv_dataset(pattern, 50, ["id", "size", "name"], **manner)

    agree(lambda: rows().map(lambda _, size, name: (size * 2, name)).batch(64))
    agree(lambda: columns().unbatch().map(lambda row: row["size"] * 2).batch(64))


@pytest.mark.parametrize("taken", [0, 2])
def test_iterators_that_are_handed_over_leave_later_orders_alone(taken, shards, compiled):
    def run():
        dataset = text_rows(shards).map(from_line).shuffle(500, seed=2).batch(64)
        first, second = iter(dataset), iter(dataset)
        found = read(second, 1) + read(first, taken)
        found.append([it.numpy() for it in tf.nest.flatten(first.get_next())])
        return type(first), found + read(second, 1) + read(iter(dataset), 1)

    _, expected = run()
    with compiled(native=False):
        kind, found = run()
    assert kind is DirectIterator
    assert_same(found, expected)


def test_an_error_in_the_first_batch(shards, agree):
    (shards / "1.csv").write_text("\n".join(["header", "1", *lines()]))
    agree(lambda: text_rows(shards).map(from_line).shuffle(2000, seed=2).batch(512))
