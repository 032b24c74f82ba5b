"""Slips that would otherwise declare another state than was meant."""

import pytest

from stateline import SchemaError
from stateline.flowise import StateNode, state_from_table
from tests.flowise.helpers import defaults


def table(path, text):
    path.write_text(text)
    return state_from_table(path)


def test_an_operation_under_another_name_is_refused():
    with pytest.raises(SchemaError, match="row 1: unknown column 'reducer'"):
        state_from_table([{"key": "steps", "reducer": "Append"}])
    assert defaults(state_from_table([{"key": "mode", "default": "append"}])) == {"mode": "append"}


def test_a_yaml_row_without_its_dash_does_not_swallow_the_one_before(tmp_path):
    with pytest.raises(SchemaError, match="line 3: 'key' comes twice"):
        table(tmp_path / "t.yaml", "- key: a\n  operation: Append\n  key: b\n")
    merged = "- &row {key: a, default: 1}\n- {<<: *row, key: b}\n"
    assert defaults(table(tmp_path / "t.yaml", merged)) == {"a": 1, "b": 1}


def test_a_yaml_value_that_does_not_fit_its_tag_names_the_file(tmp_path):
    with pytest.raises(SchemaError, match=r"t\.yaml is not valid YAML"):
        table(tmp_path / "t.yaml", "- {key: a, default: !!timestamp soon}")


def test_the_padding_between_bars_is_no_part_of_a_default(tmp_path):
    text = "| Key  | Operation | Default |\n| plan | Replace   | none    |\n"
    assert defaults(table(tmp_path / "t.txt", text)) == {"plan": "none"}


def test_code_whose_tab_is_not_selected_warns_if_nothing_else_is_declared():
    with pytest.warns(UserWarning, match="selectedStateTab_n1 is stateMemoryCode"):
        assert StateNode("n1", {"stateMemoryCode": StateNode.default_code}).build().node == {}
