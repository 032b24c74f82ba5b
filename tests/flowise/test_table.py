import json

import pytest

from stateline import Append, Replace, SchemaError
from stateline.flowise import state_from_table
from tests.flowise.helpers import defaults

CSV = """Key,Operation,Default Value
city,Replace,Zürich
count,Replace,0
steps,Append,"[""a""]"
notes,Append,
"""
ROWS = [
    ("city", "Replace", "Zürich"),
    ("count", "Replace", "0"),
    ("steps", "Append", '["a"]'),
    ("notes", "Append", ""),
]
YAML = """
- {key: city, operation: Replace, default: Zürich}
- {key: count, operation: Replace, default: "0"}
- {key: steps, operation: Append, default: [a]}
- {key: notes, operation: Append}
"""


def labelled(*headings):
    return [dict(zip(headings, row, strict=True)) for row in ROWS]


def assert_clean(schema):
    assert defaults(schema) == {"city": "Zürich", "count": "0", "steps": ["a"], "notes": []}
    assert [key.reducer for key in schema.keys.values()] == [Replace, Replace, Append, Append]


@pytest.fixture
def saved(tmp_path):
    def saved(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return saved


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [("Default", "Key", "Operation"), *[(default, key, op) for key, op, default in ROWS], (), None],
        [(f" {key} ", op.lower(), default) for key, op, default in ROWS],
        labelled("key", "operation", "default"),
        labelled("Key", "Operation", "Default Value"),
        [row | {"id": 0, "actions": ""} for row in labelled("key", "type", "defaultValue")],
    ],
)
def test_rows_may_be_spelt_in_many_ways(rows):
    assert_clean(state_from_table(iter(rows)))


FILES = {
    "clean.csv": CSV,
    "semicolons.csv": "sep=;\n" + CSV.replace(",", ";"),
    "bom.CSV": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode.txt": CSV.replace(",", "\t").encode("utf-16"),
    "case.csv": CSV.replace("Key,Operation", "KEY,operation").replace("Append", "APPEND"),
    "blank-rows.csv": CSV.replace("\n", "\n\n,,\n"),
    "title.csv": 'Key facts, for the "agent\n,,\n' + CSV,
    "spaces.csv": CSV.replace(",", ", "),
    "margin.csv": "".join(f",{line},\n" for line in CSV.splitlines()),
    "short-row.csv": CSV.replace("Append,\n", "Append"),
    "twice.csv": CSV + CSV,
    "rows.json": json.dumps(labelled("key", "type", "defaultValue")).encode("utf-16"),
    "rows.yml": YAML,
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_reads_the_same_however_it_was_saved(saved, name):
    assert_clean(state_from_table(saved(name, FILES[name])))


def test_a_guessed_encoding_is_reported(saved):
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert_clean(state_from_table(str(saved("old.csv", CSV.encode("cp1252")))))


def test_bare_words_in_yaml_stay_as_typed(saved):
    rows = "- [on, Replace, no]\n- [zip, Replace, 01234]\n- [at, Replace, 1:30]\n"
    rows += "- [n, Append, [1, 2.5, true, null]]"
    expected = {"on": "no", "zip": "01234", "at": "1:30", "n": [1, 2.5, True, None]}
    assert defaults(state_from_table(saved("t.yaml", rows))) == expected


def test_the_last_duplicate_key_wins():
    assert defaults(state_from_table([("a", "Replace", "x"), ("a", "Append", "[1]")])) == {"a": [1]}


def test_a_row_is_not_mistaken_for_a_header():
    assert defaults(state_from_table([("key", "Replace", "type")])) == {"key": "type"}


def test_a_default_is_never_shared():
    given = ["a"]
    schema = state_from_table([("steps", "Append", given)])
    given.append("b")
    defaults(schema)["steps"].append("c")
    assert defaults(schema) == {"steps": ["a"]}


@pytest.mark.parametrize(
    ("row", "text"),
    [
        (("", "Replace", "x"), "the key is empty"),
        ({"operation": "Append"}, "the key is empty"),
        ((["a"], "Replace"), "the key must be text"),
        (("a", "Apend"), "key 'a'.*unknown operation 'Apend'.*did you mean 'Append'"),
        (("a", "Append", "[1,"), "key 'a'.*not valid JSON"),
        (("a", "Append", '{"b": 1}'), "key 'a'.*is a list"),
        (("a", "Append", 0), "key 'a'.*is a list"),
        (("a", "Append", "[NaN]"), "key 'a'.*NaN"),
        (("a", "Append", "[" * 10_000), "key 'a'.*not valid JSON"),
        (("a", "Replace", object()), "key 'a'.*bad default"),
        (("a", "Replace", "x", "y"), "more cells"),
        ({"key": "a", "operaton": "Append"}, "did you mean 'operation'"),
        ({"key": "a", "type": "Append", "operation": "Replace"}, "both"),
        ("a", "a row has a key"),
    ],
)
def test_a_bad_row_is_named(row, text):
    with pytest.raises(SchemaError, match=f"row 2.*{text}"):
        state_from_table([ROWS[0], row])


BAD_FILES = {
    "operation.csv": ("Title\n\nKey,Operation\n\na,Merge\n", "row 5.*'Merge'"),
    "unquoted.csv": (CSV + "more,Replace,a,b\n", "row 6 has more cells"),
    "open-quote.csv": (CSV + 'more,Replace,"a\nlast,Append,\n', "row 6.*quotes"),
    "footer.csv": (CSV + "Exported on Monday\n", "row 6.*no operation"),
    "headless.csv": ("a,Replace,x\n", "no header"),
    "empty.csv": ("\n", "is empty"),
    "damaged.csv": (CSV.encode() + b"\xff", "line 6.*UTF-8"),
    "book.xlsx": (b"PK\x03\x04", "Save it as CSV"),
    "cut.json": ('[\n{"key": ', "line 2"),
    "object.json": ('{"key": "a"}', "a list of rows"),
    "tabs.yaml": ("- key: a\n\toperation: Append", "line 2"),
    "tagged.yaml": ("- !!python/name:len", "line 1"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_named_with_the_place(saved, name):
    content, text = BAD_FILES[name]
    with pytest.raises(SchemaError, match=f"{name}.*{text}"):
        state_from_table(saved(name, content))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SchemaError, match="Cannot read .*gone.csv"):
        state_from_table(tmp_path / "gone.csv")


def test_a_list_of_rows_may_end_with_a_column_of_notes_as_a_file_may():
    header = ["Key", "Operation", "Default", "Notes"]
    assert defaults(state_from_table([header, ["city", "Replace", "Rome", "Where"]])) == {"city": "Rome"}
    with pytest.raises(SchemaError, match="row 2 has more cells"):
        state_from_table([header, ["city", "Replace", "Rome", "Where", "Italy"]])
