"""The type hints that are installed describe the native class that is."""

import ast
import inspect
import unittest
from pathlib import Path

import tickwell

PACKAGE = Path(tickwell.__file__).parent


class Types(unittest.TestCase):
    def test_the_stub_has_every_member_with_its_parameters(self):
        self.assertTrue((PACKAGE / "py.typed").exists())
        stub = ast.parse((PACKAGE / "_native.pyi").read_text())
        members = [
            node for node in ast.walk(stub) if isinstance(node, ast.FunctionDef) and node.name[0] != "_"
        ]
        self.assertEqual({node.name for node in members}, {it for it in dir(tickwell.App) if it[0] != "_"})
        for node in members:
            member = getattr(tickwell.App, node.name)
            self.assertEqual(bool(node.decorator_list), inspect.isgetsetdescriptor(member), node.name)
            if not node.decorator_list:
                self.assertEqual(
                    [it.arg for it in node.args.args], list(inspect.signature(member).parameters)
                )

    def test_the_source_is_python_3_9(self):
        for path in PACKAGE.glob("*.py"):
            ast.parse(path.read_text(), feature_version=(3, 9))
