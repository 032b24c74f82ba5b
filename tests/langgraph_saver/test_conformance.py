import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.conformance.test_utils import generate_checkpoint, generate_config
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from stateline import StateValidationError
from stateline.langgraph import StatelineSaver


@pytest.mark.both_databases
async def test_all_of_langgraphs_conformance_suite_passes(store, saver):
    @checkpointer_test(name="StatelineSaver")
    async def made():
        yield saver

    results = (await validate(made)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81


async def put(saver, id, parent=None, ns="", **metadata):
    config = generate_config("t", checkpoint_ns=ns, checkpoint_id=parent)
    return await saver.aput(config, generate_checkpoint(checkpoint_id=id), metadata, {})


async def test_writes_come_back_by_path_task_and_index_whenever_they_arrived(saver, new_saver):
    config = generate_config("t", checkpoint_id="2")
    await saver.aput_writes(config, [("x", "before its checkpoint"), ("a", 2)], "b", "~2")
    await put(saver, "1")
    await put(saver, "2", "1")
    await saver.aput_writes(config, [("x", 3), ("__error__", "first")], "z", "~1")
    await put(saver, "3", "2")
    await new_saver().aput_writes(config, [("x", "after the next")], "a", "~2")
    await saver.aput_writes(config, [("x", "again"), ("__error__", "second")], "z", "~1")
    assert (await new_saver().aget_tuple(config)).pending_writes == [
        ("z", "__error__", "second"),
        ("z", "x", 3),
        ("a", "x", "after the next"),
        ("b", "x", "before its checkpoint"),
        ("b", "a", 2),
    ]


async def test_checkpoints_from_machines_whose_clocks_differ_are_all_found(saver, new_saver):
    await put(saver, "1")
    fast = await put(new_saver(), "9", "1")
    await saver.aput_writes(fast, [("x", 1)], "a")
    await put(saver, "2", "9")
    await put(saver, "3", "2")
    await saver.aput_writes(fast, [("x", 2)], "b")
    assert (await saver.aget_tuple(generate_config("t"))).checkpoint["id"] == "3"
    assert (await new_saver().aget_tuple(fast)).pending_writes == [("a", "x", 1), ("b", "x", 2)]


async def test_a_listing_spans_namespaces_and_threads_and_any_namespace_works(saver):
    names = ["", "main", "n" * 300, "line\nbreak"]
    for number, ns in enumerate(names):
        await put(saver, str(number), ns=ns)
    await saver.sessions.create("not a thread", memory={"a": 1})
    for config in (None, {"configurable": {"thread_id": "t"}}):
        assert [each.config["configurable"]["checkpoint_ns"] for each in saver.list(config)] == names[::-1]
    assert list(saver.list(None, limit=0)) == []


@pytest.mark.parametrize(
    ("mistake", "path"),
    [
        (lambda saver: StatelineSaver(":memory:", on_conflict="fail"), "on_conflict"),
        (lambda saver: StatelineSaver(":memory:", serde=EncryptedSerializer(None)), "serde"),
        (lambda saver: saver.get_tuple({"configurable": {}}), "thread_id"),
        (lambda saver: saver.get_tuple(generate_config("t" * 300)), "thread_id"),
        (lambda saver: saver.prune("t"), "thread_ids"),
        (lambda saver: saver.prune(["t"], strategy="all"), "strategy"),
    ],
)
def test_a_mistake_is_named(saver, mistake, path):
    with pytest.raises(StateValidationError, match=path):
        mistake(saver)
