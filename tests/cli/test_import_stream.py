import io
import json
import tracemalloc

import pytest

from stateline.sessions import archive, json_file
from tests.cli.conftest import Terminal, spawn
from tests.cli.test_import import LINES, SAVED, A, B


def lines(count, text="x"):
    each = ({"id": f"s{n}", "messages": [{"role": "user", "content": text}]} for n in range(count))
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in each)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(json_file, "BLOCK_BYTES", 68)


@pytest.mark.parametrize("form", SAVED)
def test_a_block_may_end_anywhere(small_blocks, folder, form):
    (folder / "in.json").write_bytes(SAVED[form])
    with open("in.json", "rb") as stream, json_file.reading(stream, "in.json") as file:
        assert [value for _, value in file.values()] in ([A, B], [[A, B]])


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (b'{"messages":\r\n[{"role": 5, "content": ""}]}', "line 32, messages.0.role"),
        (b'  {"messages": [}', "line 31: is not JSON: expecting value at column 17"),
        (b'{"id": "s3", "messages": []}', "line 31: the id 's3' has other content on line 4"),
        (b"\xff", "line 31: is not UTF-8"),
    ],
)
def test_a_late_fault_is_found_before_anything_is_stored(small_blocks, cli, folder, bad, said):
    assert said in cli("import", "-", stdin=lines(30, "é").replace("\n", "\r\n").encode() + bad).error
    assert not (folder / "stateline.db").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-be"])
def test_the_encoding_is_told_however_late_the_first_accent_comes(small_blocks, cli, encoding):
    cli("import", "-", stdin=(lines(3) + LINES).encode(encoding))
    assert cli("export", "a").json == A


@pytest.mark.parametrize("format", ["openai", "log"])
def test_memory_does_not_grow_with_the_file(cli, folder, format):
    def peak(count):
        cli("import", "-", "--store", f"from{count}.db", stdin=lines(count, "word " * 20_000))
        (folder / "in.jsonl").write_text(cli("export", "--store", f"from{count}.db", "--format", format).out)
        tracemalloc.start()
        try:
            assert f"Imported {count} " in cli("import", "in.jsonl", "--store", f"to{count}.db").out
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(60) < 1.5 * peak(12)


def test_a_pipe_is_checked_whole_too(folder):
    _, error = spawn("import", "-").communicate(LINES.encode() + b"{")
    assert b"stdin, line 3" in error
    assert not (folder / "stateline.db").exists()


def test_a_file_that_changes_between_the_readings_is_reported_truly(cli, folder, monkeypatch):
    text = "x" * (io.DEFAULT_BUFFER_SIZE + 1000)  # The last line must not have been read ahead.

    def add(sessions, conversation, add=archive.add):
        (folder / "in.jsonl").write_text(lines(2, text) + "?" * 2 * len(text))
        return add(sessions, conversation)

    monkeypatch.setattr(archive, "add", add)
    monkeypatch.setattr(json_file, "BLOCK_BYTES", 500)
    (folder / "in.jsonl").write_text(lines(3, text))
    assert "has changed since it was checked" in cli("import", "in.jsonl").error


def test_a_terminal_shows_progress(cli, folder, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    with open("screen", "wb") as screen, monkeypatch.context() as patch:
        patch.setattr("sys.stderr", terminal := Terminal(screen))
        cli("import", "-", stdin=LINES)
        terminal.flush()
    assert all(
        word in (folder / "screen").read_text() for word in ("Checking", "Importing", "100%", "2 done")
    )
