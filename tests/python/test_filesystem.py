"""The filesystem and the assistant, from Python."""

import shutil

import tickwell
from small_apps import ROOT, Case

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: "
VALVE = "# Inlet valve\n\nTighten the bolts of the inlet valve to 35 Nm. See [the pump](pump.md).\n"


class Filesystem(Case):
    def setUp(self):
        super().setUp()
        (self.folder / "manuals").mkdir()
        (self.folder / "manuals/valve.md").write_text(VALVE)
        (self.folder / "manuals/pump.md").write_text("# Pump\n\nIt runs at 1450 rpm.\n")
        self.fs = tickwell.Filesystem(self.folder / "app.store")
        self.assertEqual(self.fs.import_(self.folder / "manuals", "/manuals")["added"], 2)

    def test_documents_are_listed_searched_linked_and_removed(self):
        fs = self.fs
        fs.write("/code.py", "def prime(): ...\n")
        fs.link("/code.py", "/manuals/pump.md")
        paths = lambda results: sorted(result["path"] for result in results)  # noqa: E731
        self.assertEqual(paths(fs.ls("/manuals")), ["/manuals/pump.md", "/manuals/valve.md"])
        self.assertEqual(paths(fs.find(name="v*")), ["/manuals/valve.md"])
        self.assertEqual(paths(fs.links("/manuals/valve.md")), ["/manuals/pump.md"])
        self.assertEqual(paths(fs.backlinks("/manuals/pump.md")), ["/code.py", "/manuals/valve.md"])
        self.assertEqual(paths(fs.refs("prime")), ["/code.py"])
        self.assertEqual(paths(fs.context("/manuals")["sections"]), paths(fs.ls("/manuals")))
        self.assertEqual(fs.grep("RPM", ignore_case=True), ["/manuals/pump.md:It runs at 1450 rpm."])
        self.assertEqual(fs.grep("RPM"), [])
        self.assertRaises(tickwell.Error, fs.grep, "(")
        fs.export("/manuals", self.folder / "copy")
        self.assertEqual((self.folder / "copy/valve.md").read_text(), VALVE)
        fs.rm("/manuals", recursive=True)
        self.assertEqual(fs.status()["files"], 1)
        self.assertRaisesRegex(tickwell.Error, "/manuals/pump.md", fs.cat, "/manuals/pump.md")

    def test_bytes_are_kept_and_no_text_becomes_a_flag(self):
        self.fs.write("--help", bytes(range(256)))
        self.fs.write("--help", "\n--count é", append=True)
        self.assertEqual(self.fs.cat("/--help"), bytes(range(256)) + "\n--count é".encode())
        self.assertEqual(self.fs.grep("--count", "/--help", text=True), ["--count é"])
        self.assertIsNone(self.fs.ask("--help", quote_only=True)["quote"])

    def test_the_assistant_quotes_and_answers(self):
        question = "How tight should the valve bolts be?"
        self.assertIn("35 Nm", self.fs.ask(question, quote_only=True)["quote"]["text"])
        model = shutil.copytree(ROOT / "runtime/decoder/tests/fixtures/llama", self.folder / "model")
        (model / "chat_template.jinja").write_text(TEMPLATE)
        with self.fs.serve() as fs:
            self.assertEqual(fs.prepare(model)["documents"], 2)
            answer = fs.ask(question, session="ada", max_tokens=2)
            self.assertEqual(answer["sources"][0]["path"], "/manuals/valve.md")
            self.assertGreater(answer["cached_tokens"], 0)
            fs.forget("ada")
            self.assertRaisesRegex(tickwell.Error, "ada", fs.forget, "ada")
        self.assertFalse(self.fs.status()["server"])
