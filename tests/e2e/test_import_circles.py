"""Within a crate, files of different folders never depend on each other in a circle."""

import re
from collections.abc import Iterator
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[2]

CRATE_ROOTS = [
    root
    for sources in ("src", "*/src", "*/*/src")
    for root in sorted([*PROJECT.glob(f"{sources}/lib.rs"), *PROJECT.glob(f"{sources}/main.rs")])
]
COMMENT_OR_LITERAL = re.compile(r"""//[^\n]*|/\*.*?\*/|\br(#*)".*?"\1|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)'""", re.DOTALL)
UNIT_TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod \w+(?:;| \{.*?^\})", re.DOTALL | re.MULTILINE)
USE = re.compile(r"(\bpub(?:\([^)]*\))? )?\buse ([^;<]+);")


def flatten(tree: str) -> Iterator[tuple[str, list[str]]]:
    """Turns `a::{b, c as d}` into each name that it binds, with its path."""
    tree = " ".join(tree.split())
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        items = [group[1] + item.strip() for item in group[2].split(",") if item.strip()]
        tree = tree[: group.start()] + ",".join(items) + tree[group.end() :]
    for item in tree.split(","):
        path, _, alias = item.partition(" as ")
        segments = path.removesuffix("::self").split("::")
        yield alias or segments[-1], segments


class Module:
    def __init__(self, file: Path, parent: "Module | None" = None):
        self.file, self.parent = file, parent
        self.root: Module = parent.root if parent else self
        code = UNIT_TESTS.sub("", COMMENT_OR_LITERAL.sub("", file.read_text()))
        imports = [(bool(public), *item) for public, tree in USE.findall(code) for item in flatten(tree)]
        self.bindings = {name: path for _, name, path in imports if name not in ("*", "_")}
        self.globs = [path[:-1] for _, name, path in imports if name == "*"]
        code = USE.sub("", code)
        self.items = set(re.findall(r"\b(?:fn|struct|enum|trait|type|const|static|macro_rules!) (\w+)", code))
        # A re-export only passes a name on, so it counts for the file that uses the name.
        self.paths = [path for is_public, _, path in imports if not is_public]
        self.paths += [path.split("::") for path in re.findall(r"(?<![\w.])(?:\w+(?:::\w+)+|[A-Z]\w*|\w+(?=\())", code)]
        folder = file.parent if file.stem in ("lib", "main", "mod") else file.with_suffix("")
        self.children: dict[str, Module] = {}
        for name in re.findall(r"\bmod (\w+);", code):
            plain = folder / f"{name}.rs"
            self.children[name] = Module(plain if plain.exists() else folder / name / "mod.rs", self)

    def all(self) -> Iterator["Module"]:
        yield self
        for child in self.children.values():
            yield from child.all()

    def resolve(self, path: list[str], seen: frozenset[tuple[Path, str]] = frozenset()) -> "Module | None":
        """Finds the module that defines an item. There is none for another crate's item, or for a module."""
        if not path:
            return None
        first, *rest = path
        if module := {"crate": self.root, "super": self.parent, "self": self}.get(first):
            return module.resolve(rest, seen)
        if rest and first in self.children:
            return self.children[first].resolve(rest, seen)
        if (self.file, first) in seen:
            return None
        seen |= {(self.file, first)}
        if first in self.items:
            return self
        if first in self.bindings:
            return self.resolve(self.bindings[first] + rest, seen) or self.made_by_macro(first)
        return next(filter(None, (self.resolve(glob + path, seen) for glob in self.globs)), None)

    def made_by_macro(self, name: str) -> "Module | None":
        """An item that a child passes up without a definition that we can see is still that child's."""
        path = self.bindings[name]
        child = self.children.get(path[0])
        return child if child and len(path) == 2 and not child.children and name not in child.bindings else None


def circles(root: Path) -> list[str]:
    """Gives the shortest circle through each import that leaves its folder and is part of one."""
    uses = {
        module.file: sorted({used.file for path in module.paths if (used := module.resolve(path))} - {module.file})
        for module in Module(root).all()
    }
    found: dict[frozenset[Path], str] = {}
    for start, used in uses.items():
        ways = [[start, file] for file in used if file.parent != start.parent]
        reached = set()
        for way in ways:
            if way[-1] == start:
                found.setdefault(frozenset(way), " -> ".join(str(file.relative_to(root.parent)) for file in way))
            elif way[-1] not in reached:
                reached.add(way[-1])
                ways.extend([*way, file] for file in uses[way[-1]])
    return sorted(found.values())


@pytest.mark.parametrize("root", CRATE_ROOTS, ids=lambda root: str(root.relative_to(PROJECT)))
def test_no_circle_between_folders(root):
    assert circles(root) == []


def test_the_parts_of_the_core_use_only_what_the_manual_allows():
    section = (PROJECT / "docs/architecture.md").read_text().split("## The parts of the core")[1].split("\n## ")[0]
    allowed = {}
    for part, others in re.findall(r"^\| `(\w+)` \|.*\| (.+) \|$", section, re.MULTILINE):
        named = set(allowed) if others == "All above" else set(re.findall(r"`(\w+)`", others))
        assert named <= set(allowed), f"{part} may use a part that is not above it"
        allowed[part] = named

    core = Module(PROJECT / "engine/core/src/lib.rs")
    part_of = {module: name for name, part in core.children.items() for module in part.all()}
    assert set(allowed) == set(core.children)
    for module, part in part_of.items():
        used = {part_of.get(module.resolve(path), part) for path in module.paths}
        assert used <= allowed[part] | {part}, module.file


@pytest.mark.parametrize(
    ("back", "is_circle"),
    [
        ("use crate::a::A;", True),
        ("use crate::{Unknown, A};", True),
        ("use crate::Renamed as R;", True),
        ("use crate::a; fn f(_: a::A) {}", True),
        ("fn f(_: super::super::A) {}", True),
        ("// use crate::A;\nuse other::A;", False),
    ],
)
def test_a_circle_is_found_however_it_is_written(tmp_path, back, is_circle):
    for name, text in {
        "lib.rs": "mod a; mod b; pub use a::{A, A as Renamed}; pub use b::*;",
        "a.rs": "use crate::B; pub struct A(B);",
        "b/mod.rs": "mod inner; pub use inner::B;",
        "b/inner.rs": f"{back}\npub struct B;",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert circles(tmp_path / "lib.rs") == (["a.rs -> b/inner.rs -> a.rs"] if is_circle else [])
