import json

import comm
import keras
import pytest
import tensorflow as tf

import fedkit as fk
from fedkit.checkpoint import Change, Diff, Graph, Node, Tensor
from fedkit.viz import graph_data

Box = tf.train.Checkpoint


def statuses(view):
    return {node["path"]: node["status"] for node in view.nodes if "status" in node}


def test_it_shows_the_keys_that_tensorflow_lists_whatever_it_is_given(tmp_path):
    shared = tf.Variable([1.0, 2.0])
    optimizer = tf.compat.v1.train.MomentumOptimizer(0.1, 0.9)
    optimizer.apply_gradients([(tf.ones(2), shared)])
    root = Box(a=Box(deep=shared), b=shared, optimizer=optimizer, nothing=Box())
    root.a.up = root
    path = root.write(tmp_path / "ckpt")
    stored = {key for key, _ in tf.train.list_variables(path)} - {"_CHECKPOINTABLE_OBJECT_GRAPH"}
    for source in (path, tmp_path, root, fk.checkpoint.read(path), fk.checkpoint.walk(root)):
        view = fk.viz.explorer(source)
        assert {key for node in view.nodes for key in node.get("keys", ())} == stored
        assert {node["path"] for node in view.nodes if node["empty"]} == {"nothing", "optimizer"}
        assert view.nodes[1]["links"] == [("deep", 2, "alias"), ("up", 0, "alias")]
        assert str(tmp_path) not in view.to_html() + repr(view)


def test_a_diff_has_every_value_of_both_sides(tmp_path):
    def ones(*shape, dtype=tf.float32):
        return tf.Variable(tf.ones(shape, dtype))

    a = Box(same=ones(2), moved=ones(2), wide=ones(2), typed=ones(), gone=Box(deep=Box(v=ones())), emptied=ones())
    b = Box(same=ones(2), moved=tf.Variable([1.5, 1.5]), wide=ones(3), typed=ones(dtype=tf.int32), new=ones())
    b.emptied = Box()
    view = fk.viz.explorer(a.write(tmp_path / "a"), b.write(tmp_path / "b"))
    assert statuses(view) == {
        "same": "same",
        "moved": "changed",
        "wide": "reshaped",
        "typed": "retyped",
        "new": "added",
        "gone/deep/v": "removed",
        "emptied": "removed",
    }
    assert "changed by 50%" in [node.get("note") for node in view.nodes]
    assert not view.has_walk


def test_values_that_are_not_numbers_can_be_sent(tmp_path):
    a = Box(v=tf.Variable([0.0]), w=tf.Variable([1.0]), text=tf.Variable("a")).write(tmp_path / "a")
    b = Box(v=tf.Variable([2.0]), w=tf.Variable([float("nan")]), text=tf.Variable("b")).write(tmp_path / "b")
    view = fk.viz.explorer(a, b)
    assert set(statuses(view).values()) == {"changed"}
    json.dumps(view.nodes, allow_nan=False)
    assert "changed from all zeros" in [node.get("note") for node in view.nodes]


def test_the_style_is_whole_when_the_widget_opens(monkeypatch):
    sent, create = [], comm.create_comm
    monkeypatch.setattr(comm, "create_comm", lambda **message: sent.append(message) or create(**message))
    fk.viz.explorer(Box(v=tf.Variable(0)))
    assert ".fk-pill rect {" in sent[-1]["data"]["state"]["_css"]


def test_a_keras_file_is_drawn_with_no_walk(tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)]).save(tmp_path / "model.keras")
    view = fk.viz.explorer(tmp_path / "model.keras")
    assert sorted(node["holds"] for node in view.nodes if "holds" in node) == ["float32[2, 3]", "float32[3]"]
    assert not view.has_walk


def test_the_still_picture_takes_names_as_text_and_stays_small():
    root = Box(many=[tf.Variable(0.0) for _ in range(200)], **{"$a^$": tf.Variable(0.0)})
    view = fk.viz.explorer(root)
    texts = [text.get_text() for text in view.figure().axes[0].texts]
    assert {"$a^$", "… 190 more"} <= set(texts)
    assert len(view._repr_mimebundle_()[0]["image/png"]) < 30_000


def test_bad_arguments_are_named(tmp_path, monkeypatch):
    chain = [Node(id, id - 1 if id else None, "next", {"next": id + 1}) for id in range(graph_data.DEEPEST + 2)]
    with pytest.raises(fk.SettingError, match="1,001 deep"):
        fk.viz.explorer(Graph(chain, {}, "live"))
    with pytest.raises(fk.SettingError, match="No node has the path or key 'w'"):
        fk.viz.explorer(Box(v=tf.Variable(0)), select="w")
    with pytest.raises(fk.FedkitError, match="no checkpoint"):
        fk.viz.explorer(tmp_path)
    with pytest.raises(fk.FedkitError, match="found int"):
        fk.viz.explorer(3)
    monkeypatch.setattr(graph_data, "MOST_NODES", 1)
    with pytest.raises(fk.SettingError, match="this graph has 2,"):
        fk.viz.explorer(Box(v=tf.Variable(0)))


def test_keys_that_a_registered_saver_chose_hang_from_the_root():
    def graph(*keys):
        return Graph([Node(0, saver="mine")], dict.fromkeys(keys, Tensor((), "float32")), "object-based")

    a, b = graph("kept", "old"), graph("new", "kept")
    assert [link[0] for link in fk.viz.explorer(a).nodes[0]["links"]] == ["kept", "old"]
    changes = [
        Change("changed", "kept", None, None, "kept", "kept"),
        Change("added", "new", None, None, None, "new"),
        Change("removed", "old", None, None, "old", None),
    ]
    drawn = statuses(fk.viz.explorer(Diff(a, b, {0: 0}, changes)))
    assert [drawn[key] for key in ("kept", "new", "old")] == ["changed", "added", "removed"]
