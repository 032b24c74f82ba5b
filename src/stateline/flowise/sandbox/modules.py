"""Implements `require`: finds the file that a name means, and checks that the caller may load it."""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from stateline.state.values import Json

_NODE_IO_MODULES = {
    *("child_process", "cluster", "crypto", "dgram", "dns", "fs", "http", "http2", "https", "inspector"),
    *("module", "net", "os", "process", "readline", "repl", "tls", "tty", "v8", "vm", "worker_threads"),
}
_NAME = re.compile(r"((?:@\w[\w.-]*/)?\w[\w.-]*)(?:/(.*))?")
_CONDITIONS = ("browser", "require", "default")  # Use browser builds, which do not need Node.


class _Refused(Exception):
    pass


class _Package:
    """An installed package. No path, link or manifest leads out of its folder."""

    def __init__(self, name: str, root: Path) -> None:
        self.name, self.root = name, root.resolve()
        self.manifest = _manifest(self.root)

    def uses(self, name: str) -> bool:
        kinds = ("dependencies", "peerDependencies", "optionalDependencies")
        return name == self.name or any(name in (self.manifest.get(kind) or ()) for kind in kinds)

    def entry(self, subpath: str) -> Path:
        """Return the path that `require("name/subpath")` means, using the manifest's `exports` if any."""
        exports = self.manifest.get("exports")
        if not isinstance(exports, dict) or not any(key.startswith(".") for key in exports):
            exports = {".": exports}
        wanted = f"./{subpath}" if subpath else "."
        for pattern in sorted(exports, key=lambda pattern: ("*" in pattern, -len(pattern))):
            match = re.fullmatch(re.escape(pattern).replace(r"\*", "(.+)", 1), wanted)
            if match and (target := _target(exports[pattern])):
                return self.root / target.replace("*", "".join(match.groups()))
        return self.root / subpath

    def file(self, path: Path) -> Path | None:
        """Return the file that a path means, or None if the manifest's `browser` field disables it."""
        found, replacements = self._find(path), self.manifest.get("browser")
        for name, replacement in replacements.items() if isinstance(replacements, dict) else ():
            if found in _with_suffixes(self.root / name):
                return self._find(self.root / replacement) if replacement else None
        return found

    def _find(self, path: Path) -> Path:
        path = self._inside(path)
        manifest = _manifest(path)
        mains = [path / main for key in ("browser", "main") if isinstance(main := manifest.get(key), str)]
        starts = [] if path == self.root else [path]
        starts += [start for main in mains for start in (main, main / "index")] + [path / "index"]
        for file in (file for start in starts for file in _with_suffixes(start)):
            if file.is_file() and (real := self._inside(file)).suffix in (".js", ".cjs", ".json"):
                return real
        raise _Refused(f"is not a CommonJS or JSON file of the package {self.name!r}")

    def _inside(self, path: Path) -> Path:
        path = path.resolve()
        if not path.is_relative_to(self.root) or "node_modules" in path.relative_to(self.root).parts:
            raise _Refused(f"is not allowed: it leads out of the package {self.name!r}")
        return path


class Modules:
    """Serves one run. The user's code gets the allowed packages, and those get their own dependencies."""

    def __init__(self, allowed: Collection[str], folder: Path, node_path: Sequence[Path]) -> None:
        self._allowed, self._folder, self._node_path = allowed, folder, node_path
        self._served: dict[str, tuple[_Package, Path]] = {}

    def serve(self, name: str, importer: str) -> Json:
        """Return a module's `file` and `text`, or an `error`. `importer` is a served `file`, or empty."""
        try:
            package, path = self._locate(name, importer)
            if not (file := package.file(path)):
                return {"file": "", "text": ""}
            # Identify a file by a number and its name, so that the sandbox learns no path on this machine.
            known = [id for id, (_, served) in self._served.items() if served == file]
            id = known[0] if known else f"{len(self._served)}/{file.name}"
            self._served[id] = package, file
            return {"file": id, "text": re.sub(r"\A#!.*", "", file.read_text("utf-8-sig"))}
        except _Refused as refusal:
            return {"error": f"module {name!r:.100} {refusal}"}
        except (OSError, ValueError, TypeError, RuntimeError) as error:  # A broken manifest also ends here.
            return {"error": f"module {name!r:.100} cannot be read ({type(error).__name__})"}

    def _locate(self, name: str, importer: str) -> tuple[_Package, Path]:
        requirer, file = self._served.get(importer, (None, self._folder / "code"))
        if requirer and name.startswith("."):
            return requirer, file.parent / name
        name = name.removeprefix("node:")
        if not (match := _NAME.fullmatch(name)):
            raise _Refused("is not allowed: `require` takes a package's name, not a path")
        wanted, subpath = match[1], match[2] or ""
        dependency = requirer and requirer.uses(wanted)
        if wanted in _NODE_IO_MODULES and not dependency:
            raise _Refused("is not allowed: it needs Node's own I/O, which the sandbox does not have")
        if not (dependency or wanted in self._allowed or name in self._allowed):
            raise _Refused(
                "is not allowed. Name it in TOOL_FUNCTION_EXTERNAL_DEP or TOOL_FUNCTION_BUILTIN_DEP"
            )
        for folder in (*(parent / "node_modules" for parent in file.parents), *self._node_path):
            if (folder / wanted).is_dir():
                package = _Package(wanted, folder / wanted)
                return package, package.entry(subpath)
        raise _Refused(f"is not in node_modules. Run: npm install {wanted}")


def _manifest(folder: Path) -> dict[str, Json]:
    file = folder / "package.json"
    manifest = json.loads(file.read_bytes()) if file.is_file() else {}
    return manifest if isinstance(manifest, dict) else {}


def _with_suffixes(path: Path) -> list[Path]:
    return [Path(f"{path}{suffix}") for suffix in ("", ".js", ".json")]


def _target(export: Json) -> str | None:
    """Return the first file in an `exports` entry whose conditions hold in the sandbox."""
    if isinstance(export, dict):
        export = [target for condition, target in export.items() if condition in _CONDITIONS]
    if isinstance(export, list):
        return next(filter(None, map(_target, export)), None)
    return export if isinstance(export, str) else None
