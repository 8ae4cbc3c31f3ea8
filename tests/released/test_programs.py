"""The programs, job files and commands that the released manual shows, on today's code.

The manual is its pages and the docstrings of which the API reference is made.
"""

import ast
import json
import re
import subprocess
import sys
from datetime import datetime

import pytest
import yaml
from typer.main import get_command

from flink_memory import Fact, InputEvent, action
from flink_memory.cli.main import app
from flink_memory.config.job_file import JobFile
from flink_memory.testing import AgentHarness, ScriptedChatModel, facts_reply
from tests.conftest import values
from tests.released.program import JOB
from tests.support.manual import assert_the_pages_tests_pass, blocks

#: What a chat model would find in the manual's sentences.
STATED = {
    "I moved to Berlin": [Fact("city", "Berlin")],
    "I have moved to Oslo": [Fact("city", "Oslo")],
    "I am vegetarian": [Fact("diet", "vegetarian")],
    "I live in Graz, and": [Fact("city", "Graz"), Fact("allergy", "sesame")],
}
#: An example with one of these starts Flink, or loads a real model.
HEAVY = re.compile(r"execute\(\)|SentenceTransformerEmbedder\(|LocalChatModel\(")
#: Flink Agents cannot be installed beside the newest Flink. `tests/integrations` runs its resource.
FLINK_AGENTS = re.compile(r"\bflink_agents\b")


@pytest.fixture(scope="module")
def root(releases):
    return releases(2)


@pytest.fixture(autouse=True)
def a_users_folder(own_folder, tmp_path, monkeypatch):
    (tmp_path / "job.yaml").write_text(JOB)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    for name in ("QDRANT_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "never-sent")


def pages(root):
    return [root / "README.md", *sorted(root.glob("docs/**/*.md"))]


def shown(root, page, language="python"):
    return blocks((root / page).read_text(), language)


def in_docstrings(root):
    return [(file, code) for file in sorted(root.glob("flink_memory/**/*.py")) for code in shown(root, file)]


def run(code, names=None):
    """Where a comment gives an expression's value as a literal, that is checked. Returns the globals."""
    names = {"__name__": "example"} if names is None else names
    for statement in ast.parse(code).body:
        line = code.splitlines()[statement.end_lineno - 1]
        said = re.search(r"  # (?:returns )?(\[.*\]|'.*')$", line)
        if said and isinstance(statement, ast.Expr):
            found = eval(compile(ast.Expression(statement.value), "manual", "eval"), names)
            assert found == ast.literal_eval(said[1]), line
        else:
            exec(compile(ast.Module([statement], []), "manual", "exec"), names)
    return names


def extractor():
    """A prompt repeats earlier sentences, so each gives its facts once."""
    unsaid = dict(STATED)

    def extract(messages):
        said = [text for text in unsaid if text in messages[-1].content]
        return facts_reply(*(fact for text in said for fact in unsaid.pop(text)))

    return ScriptedChatModel(extract)


@action(InputEvent)
def follow(event, ctx):
    """Runs a page's fragments, one after the other, with the names that its text takes for granted."""
    profile = ctx.long_term_memory.get_memory_set("profile")
    names = {"__name__": "example", "ctx": ctx, "profile": profile, "Fact": Fact}
    names["next_november"] = datetime(2025, 11, 1)
    for code in event.input:
        if "fact_id" in code and "[fact_id] =" not in code:
            (names["fact_id"],) = profile.add(Fact("pet", "Miso"))
        run(code, names)


def test_every_import_resolves(root):
    codes = [code for page in pages(root) for code in shown(root, page)]
    nodes = (n for code in [*codes, *(c for _, c in in_docstrings(root))] for n in ast.walk(ast.parse(code)))
    ours = {ast.unparse(n) for n in nodes if isinstance(n, ast.ImportFrom) and "flink_memory" in n.module}
    assert len(ours) > 50
    run("\n".join(ours))


def test_the_examples_of_the_api_reference_run(root, tmp_path, monkeypatch):
    examples = [(f, c) for f, c in in_docstrings(root) if not HEAVY.search(c) and not FLINK_AGENTS.search(c)]
    assert len(examples) > 50
    for number, (file, code) in enumerate(examples):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "job.yaml").write_text(JOB)
        monkeypatch.chdir(folder)
        try:
            run(code)
        except Exception as error:
            raise AssertionError(f"An example in {file.relative_to(root)} fails:\n{code}") from error


@pytest.mark.parametrize(
    ("page", "chosen", "left"),
    [
        ("explanation/concepts", slice(None), {"notes": ["Call back on Friday"], "profile": ["city: Oslo"]}),
        ("explanation/search", slice(1), {"turns": ["Which instrument do you play?", "The oboe, badly."]}),
        ("how-to/chat", slice(None), {}),
        ("how-to/erase", slice(None), {"profile": []}),
        ("how-to/serve", slice(None), {}),
        ("how-to/use-memory", slice(None), {"notes": ["The boiler is quiet again"]}),
        ("reference/metrics", slice(None), {}),
        ("reference/models", slice(None), {}),
        ("reference/stores", slice(None), {}),
    ],
)
def test_a_pages_fragments_run_in_an_action(root, page, chosen, left):
    codes, model = shown(root, f"docs/{page}.md")[chosen], extractor()
    assert codes
    with AgentHarness(follow, chat_model=model, models={"chat": model}, config={"max-retries": 0}) as job:
        job.send("priya", codes)
        assert job.failures == []
        assert {name: values(job.memory("priya").get_memory_set(name).get()) for name in left} == left


@pytest.mark.parametrize(
    ("page", "place", "name", "last"),
    [
        ("README.md", 0, "reply", {"user": "ada", "known": ["city: Oslo"]}),
        ("docs/index.md", 0, "remember", None),
        ("docs/tutorial.md", 1, "note_order", {"customer": "ada", "number": 2, "remembered": 2}),
        ("docs/how-to/chat.md", 0, "reply", facts_reply()),
        (
            "docs/tutorial.md",
            0,
            "remember",
            {"user": "ada", "said": "My city?", "recalled": ["- city: Oslo (2025-01-01)"], "learned": []},
        ),
    ],
)
def test_an_action_gives_its_outputs(root, page, place, name, last):
    function = run(shown(root, page)[place])[name]
    with AgentHarness(action(InputEvent)(function), chat_model=extractor()) as job:
        for number, text in enumerate(["I have moved to Oslo.", "My city?"], 1):
            job.send("ada", {"text": text, "session": "monday", "number": number})
        assert job.outputs[-1:] == ([] if last is None else [last])


def test_the_agents_with_events_and_columns_run(root):
    notebook, helpdesk, *_ = shown(root, "docs/how-to/write-an-agent.md")
    with AgentHarness(run(helpdesk, run(notebook))["Helpdesk"]) as job:
        assert job.send("ada", {"text": "Any honey?"}) == ["Question 1: Any honey?"]
    with AgentHarness(run(shown(root, "docs/how-to/streams.md")[1])["learn"]) as job:
        job.send("ada", {"city": "Graz", "plan": "basic"})
        assert sorted(values(job.memory("ada").get_memory_set("profile").get())) == [
            "city: Graz",
            "plan: basic",
        ]


def test_the_manuals_tests_pass(root, tmp_path):
    (folder := tmp_path / "tests").mkdir()
    assert_the_pages_tests_pass(root, folder)


@pytest.mark.flink
def test_the_whole_program_runs_on_flink(root, tmp_path):
    (tmp_path / "notebook.py").write_text(shown(root, "docs/how-to/write-an-agent.md")[0])
    done = subprocess.run([sys.executable, "notebook.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "'related': ['I keep bees']" in done.stdout


def test_every_job_file_and_section_is_accepted(root, tmp_path, monkeypatch):
    monkeypatch.setenv("QDRANT_URL", "http://127.0.0.1:6333")
    monkeypatch.setenv("API_KEY", "never-sent")
    monkeypatch.setenv("BROKERS", "127.0.0.1:9092")
    whole = yaml.safe_load(shown(root, "docs/reference/job-file.md", "yaml")[0])
    whole |= {
        key: whole["agents"][0].pop(key) for key in [*whole["agents"][0]] if key.endswith(("ups", "res"))
    }
    sections = [yaml.safe_load(code) for page in pages(root) for code in shown(root, page, "yaml")]
    assert len(sections) > 20
    for section in sections:
        if "facts" in section:
            section = {"source": whole["source"] | section}
        if "sets" in section:
            section = {"agent": {"long-term-memory": whole["agent"]["long-term-memory"] | section}}
        if "backend" in section:
            section = {"embedding_model_setups": [whole["embedding_model_setups"][0] | section]}
        if "vector_stores" in section and section["vector_stores"][0]["name"] != "store":
            section["vector_stores"] += whole["vector_stores"]
        job = section if "agents" in section else whole | section
        if "sources" in section:
            job.pop("source", None)
        for source in job["sources"].values() if "sources" in job else [job["source"]]:
            if "path" in source:
                (tmp_path / source["path"]).touch()
        (tmp_path / "job.yaml").write_text(json.dumps(job))
        loaded = JobFile.load(tmp_path / "job.yaml", import_actions=False)
        _ = loaded.plan(), loaded.flink, loaded.sources, loaded.all_sinks


@pytest.mark.parametrize("path", ["conf/assistant.yaml", "jobs/profiles/job.yaml"])
def test_an_example_job_is_checked(root, path):
    done = subprocess.run([sys.executable, "-m", "flink_memory", "check", root / path], capture_output=True)
    assert done.returncode == 0, done.stderr


def test_every_command_and_flag_that_is_shown_exists(root):
    commands = get_command(app).commands
    flags = {
        name: {"--help", *(flag for each in command.params for flag in (*each.opts, *each.secondary_opts))}
        for name, command in commands.items()
    }
    text = "".join(page.read_text() for page in pages(root)).replace("\\\n", " ")
    scripts = "".join(blocks(text, "(?:sh|console)"))
    lines = re.findall(r"^(?:\$ )?flink-memory ([a-z][a-z-]*)([^|>&#\n]*)", scripts, re.MULTILINE)
    assert len(lines) > 40
    for name, words in lines:
        assert set(re.findall(r" (--[a-z-]+)", words)) <= flags[name], (name, words)
    reference = (root / "docs/reference/commands.md").read_text()
    assert set(re.findall(r"`(--[a-z-]+)", reference)) - set().union(*flags.values(), ["--version"]) == set()
