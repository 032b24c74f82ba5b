import json

import pytest

from stateline import SchemaError, StateValidationError
from stateline.flowise import state_from_code
from tests.flowise.helpers import evaluate, memory
from tests.support.npm import npm_install

PACKAGES = ["lodash@4.17.21", "events@3.3.0", "querystring@0.2.1"]
FILES = {
    "shop/package.json": {"main": "lib/main", "dependencies": {"tax": "1"}},
    "shop/lib/main.js": "#!/usr/bin/env node\nexports.price = require('../data').price + require('tax')",
    "shop/data.json": {"price": 10},
    "shop/a.js": "exports.name = 'a'; exports.b = require('./b')",
    "shop/b/index.js": "module.exports = require('../a.js').name + 'b' // No final new line.",
    "shop/count.js": "let n = 0; module.exports = () => ++n",
    "shop/up.js": "module.exports = require('../private')",
    "shop/undeclared.js": "module.exports = require('private')",
    "shop/io.js": "require('fs')",
    "shop/notes.txt": "1",
    "shop/node_modules/tax/index.js": "module.exports = 2",
    "tax/index.js": "module.exports = 99",
    "private/index.js": "module.exports = 'private'",
    "shop-extra/index.js": "module.exports = 'private'",
    "stray/package.json": {"main": "../private/index.js"},
    "@org/new/package.json": {
        "exports": {".": {"import": "./x.mjs", "require": "./x.cjs"}, "./parts/*": "./dist/*.js"},
        "browser": {"./dist/io.js": False, "./dist/node.js": "./dist/web.js"},
    },
    "@org/new/x.cjs": "module.exports = [require('./dist/io'), require('./dist/node')]",
    "@org/new/dist/io.js": "require('fs')",
    "@org/new/dist/node.js": "require('fs')",
    "@org/new/dist/web.js": "module.exports = 'web'",
}


@pytest.fixture(scope="module")
def npm_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("npm")
    npm_install(folder, *PACKAGES)
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, content in FILES.items():
        file = tmp_path / "node_modules" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))
    (tmp_path / "node_modules/shop/link.js").symlink_to(tmp_path / "node_modules/private/index.js")
    (tmp_path / "app").mkdir()
    monkeypatch.chdir(tmp_path / "app")
    monkeypatch.setenv("TOOL_FUNCTION_EXTERNAL_DEP", "shop, @org/new,stray,absent,")
    monkeypatch.setenv("TOOL_FUNCTION_BUILTIN_DEP", "fs")


async def test_lodash_from_npm_serves_a_reducer_once_it_is_allowed(npm_project, monkeypatch, start):
    monkeypatch.chdir(npm_project)
    code = "{tags: {value: (x, y) => require('lodash').union(x, y), default: () => ['a']}}"
    with pytest.raises(StateValidationError, match="'lodash' is not allowed.*TOOL_FUNCTION_EXTERNAL_DEP"):
        await memory(await start(state_from_code(code)), tags=["b"])
    monkeypatch.setenv("TOOL_FUNCTION_EXTERNAL_DEP", "lodash")
    assert await memory(await start(state_from_code(code)), tags=["b", "a"]) == {"tags": ["a", "b"]}
    parts = "[require('lodash/uniq')([1, 1]), require('lodash/package.json').version]"
    assert evaluate(parts) == [[1], "4.17.21"]


def test_built_ins_come_from_their_npm_ports(npm_project, monkeypatch):
    monkeypatch.setenv("NODE_PATH", str(npm_project / "node_modules"))
    monkeypatch.setenv("TOOL_FUNCTION_BUILTIN_DEP", "events,querystring")
    assert evaluate("require('node:querystring').stringify({a: 'b c'})") == "a=b%20c"
    assert evaluate("new (require('events'))().on('x', () => {}).emit('x')") is True


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("require('shop')", {"price": 12}),
        ("require('shop/data.json')", {"price": 10}),
        ("require('shop/a')", {"name": "a", "b": "ab"}),
        ("[require('shop/count')(), require('shop/count.js')()]", [1, 2]),
        ("require('@org/new')", [{}, "web"]),
        ("require('@org/new/parts/web')", "web"),
    ],
)
def test_names_resolve_as_in_commonjs(project, expression, value):
    assert evaluate(expression) == value


@pytest.mark.parametrize(
    "name",
    [
        *("private", "tax", "shop-extra", "stray", "shop/../private", "shop/node_modules/tax", "shop/link"),
        *("shop/up", "shop/undeclared", "../node_modules/private", "./x", "@org/new/parts/../../../private"),
    ],
)
def test_no_path_leads_past_the_allow_list(project, name):
    with pytest.raises(SchemaError, match="is not allowed"):
        evaluate(f"require('{name}')")


@pytest.mark.parametrize("prefix", ["", "shop/"])
def test_an_absolute_path_is_refused(project, tmp_path, prefix):
    with pytest.raises(SchemaError, match="is not allowed"):
        evaluate("require($vars.path)", variables={"path": f"{prefix}{tmp_path}/node_modules/private"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("fs", "needs Node's own I/O"),
        ("node:child_process", "needs Node's own I/O"),
        ("shop/io", "'shop/io' did not load.*'fs'.*needs Node's own I/O"),
        ("absent", "npm install absent"),
        ("shop/notes.txt", "not a CommonJS or JSON file"),
    ],
)
def test_a_module_that_cannot_be_served_says_why(project, name, text):
    with pytest.raises(SchemaError, match=f"line 1: .*{text}"):
        evaluate(f"require('{name}')")
